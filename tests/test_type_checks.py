"""The tests really do check the source's annotations."""

import dataclasses

import jax
import numpy as np
import pytest
from jaxtyping import Float, TypeCheckError

from fovjax import sphere
from tests.type_checks import checked


def test_a_shape_in_the_source_is_checked_also_while_it_is_traced():
    good, bad = np.ones((2, 3), np.float32), np.ones((2, 4), np.float32)
    for function in (sphere.to_lonlat, jax.jit(sphere.to_lonlat)):
        function(good)
        for _ in range(2):
            with pytest.raises(TypeCheckError, match="to_lonlat"):
                function(bad)


def test_a_wrong_result_is_found_after_a_right_one_for_the_same_shapes():
    @checked
    def positive(x: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        return x[x > 0]

    positive(np.ones(2))
    with pytest.raises(TypeCheckError, match="return value"):
        positive(np.zeros(2))


def test_the_fields_of_a_data_class_and_the_items_of_a_list_are_checked():
    @checked
    @dataclasses.dataclass
    class Record:
        names: list[str]

    Record(["a"])
    with pytest.raises(TypeCheckError, match="names"):
        Record([1.0])
