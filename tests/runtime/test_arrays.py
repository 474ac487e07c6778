import jax
import numpy as np
import pytest

from fovjax._runtime import arrays
from tests.arrays import assert_array_equal

TREE = {
    "params": {"layer": {"kernel": np.arange(6, dtype=np.float32).reshape(2, 3)}, "none": {}},
    "state": (np.int32(3), np.array([True, False])),
}


@pytest.mark.parametrize(("writer", "reader"), [(0, 1), (1, 0)])
def test_any_process_of_a_cluster_writes_what_any_other_reads(
    writer, reader, tmp_path, monkeypatch
):
    monkeypatch.setattr(jax, "process_index", lambda: writer)
    arrays.save(tmp_path / "saved", TREE)
    monkeypatch.setattr(jax, "process_index", lambda: reader)
    found = arrays.restore(tmp_path / "saved", TREE, arrays.digest(TREE))
    jax.tree.map(assert_array_equal, found, TREE)
