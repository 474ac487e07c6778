from pathlib import Path
from unittest import mock

import pytest

from fovjax._runtime import compilation
from tests.launcher.tiny import python

COMPILE = """
import jax
from fovjax._runtime import compilation
compilation.tune_process()
jax.config.update("jax_compilation_cache_max_size", 2**30)
print(jax.jit(lambda x: x + 1)(1.0))
"""


@pytest.mark.slow
def test_a_cache_entry_that_a_full_disk_cut_short_is_written_again(tmp_path):
    assert python("-c", COMPILE, JAX_COMPILATION_CACHE_DIR=str(tmp_path)).stdout == "2.0\n"
    (entry,) = tmp_path.glob("jit__lambda*-cache")
    size = entry.stat().st_size
    entry.write_bytes(entry.read_bytes()[: size // 2])
    (tmp_path / "jit_other-0-cache").write_bytes(b"")  # Its time of last use was never written.
    done = python("-c", COMPILE, JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    assert (done.stdout, done.stderr) == ("2.0\n", "")
    assert entry.stat().st_size > 0.9 * size
    assert not (tmp_path / "jit_other-0-cache").exists()


def test_a_cache_that_cannot_be_mended_gives_a_warning_and_no_error(tmp_path, monkeypatch):
    (tmp_path / "jit_f-0-cache").write_bytes(b"")
    monkeypatch.setattr(Path, "glob", lambda *_: [tmp_path / "jit_f-0-cache"])
    monkeypatch.setattr(Path, "unlink", mock.Mock(side_effect=PermissionError))
    show, warning = mock.Mock(), "Error reading persistent compilation cache entry for 'jit_f'"
    compilation._mend_cache(show, warning)
    show.assert_called_once_with(warning)
