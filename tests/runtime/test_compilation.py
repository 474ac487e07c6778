import sys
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


SERVER = """
import os, sys
for name in [name for name in os.environ if "COMPILATION_CACHE" in name or name == "XLA_FLAGS"]:
    del os.environ[name]
import jax, fovjax
jax.numpy.zeros(1)  # The program has used JAX before.
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
session = fovjax.load("persistence").session()
session.add(1, 2, 3)
session.predict().during(2, 4).plan([[[1, 2]]], 2)
print(events.count("cache_hits"), events.count("cache_misses"))
print(*{"optax", "pandas", "scipy", "matplotlib", "pyarrow", "onnx", "cv2"} & set(sys.modules))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder as Linux does")
def test_a_restarted_server_compiles_nothing_and_imports_little(tmp_path):
    first, second = (python("-c", SERVER, XDG_CACHE_HOME=str(tmp_path)) for _ in range(2))
    hits, stored = map(int, first.stdout.split())
    assert (hits, stored >= 2) == (0, True)
    assert (second.stdout, second.stderr) == (f"{stored} 0\n\n", "")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder as Linux does")
def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    script = (
        SERVER.split("events")[0]
        + "fovjax.load('knn'); print(jax.config.jax_compilation_cache_dir)"
    )
    assert python("-c", script, XDG_CACHE_HOME=str(tmp_path / "file")).stdout == "None\n"
