import importlib
import inspect
import sys

import platformdirs
import pytest

from fovjax._runtime import devices


@pytest.fixture(scope="session")
def interpreter():
    """Import the kernels for Triton's interpreter, which is chosen as they are defined."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        triton = pytest.importorskip("triton", reason="needs Triton, which exists for Linux only")
        # Triton reads a function's source and globals, and not those of the tests' type checker.
        for name in ("jit", "constexpr_function"):
            decorate = getattr(triton, name)
            patch.setattr(triton, name, lambda f, decorate=decorate: decorate(inspect.unwrap(f)))
        stand_in = importlib.import_module("tests.models.kernels.interpreter")
        patch.setitem(sys.modules, "jax_triton", stand_in)
        importlib.import_module("fovjax.models.kernels.fused")
    return stand_in


@pytest.fixture
def launches(interpreter, monkeypatch):
    """Pretend that the devices can run the kernels. Return the launches that the test makes."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setitem(sys.modules, "jax_triton", interpreter)
    monkeypatch.setattr(devices, "compute_capability", lambda: 90)
    interpreter.launches.clear()
    return interpreter.launches


@pytest.fixture(autouse=True)
def no_earlier_trials(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
