"""NumPy's comparisons of arrays, which here fail on NaN unless a test expects it."""

import functools

import numpy as np

assert_allclose = functools.partial(np.testing.assert_allclose, equal_nan=False)  # noqa: TID251


def assert_array_equal(found, expected, *more, equal_nan=False, **named):
    np.testing.assert_array_equal(found, expected, *more, **named)  # noqa: TID251
    values = np.asarray(found)
    assert equal_nan or (values == values).all(), "Both arrays have NaN."
