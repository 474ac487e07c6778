"""Sets up every test process. It imports no JAX at the top, as xdist's controller needs none."""

import gc
import importlib.metadata
import os
from pathlib import Path

import pytest

from tests import type_checks

_TESTS = Path(__file__).parent
_SHARING = dict.fromkeys(("launcher", "evaluation", "stored", "test_fitting.py"), "scoring")
_SHARING |= {"serving": "serving", "streaming": "streaming"}

# Compiling is most of the tests' time. Workers, subprocesses and later runs share one cache, and
# all have the same devices, so that they need the same programs.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_TESTS.parent / ".pytest_cache/jax")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["OMP_NUM_THREADS"] = "1"  # The idle threads of NumPy and PyTorch would spin.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each subprocess takes 10 s to import.

# Most tests run their programs only briefly. XLA still applies all of its own optimisations to
# them, but LLVM applies none, which takes a fifth of the time. See also `fully_optimised`.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0" + (
    " --xla_cpu_use_fusion_emitters=false"  # Later versions have no such option.
    * importlib.metadata.version("jaxlib").startswith("0.10.")
)
os.environ["XLA_FLAGS"] += " --xla_backend_extra_options=xla_cpu_disable_loop_unrolling"
# The workers keep every core busy, so splitting a program among LLVM's threads only adds work.
os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
# What is compiled for a GPU is only counted, and the counts are taken before it is assembled.
os.environ["XLA_FLAGS"] += " --xla_gpu_disable_gpuasm_optimizations=true"

type_checks.install("fovjax", "tfds_builders")


def pytest_collection(session):
    if session.config.pluginmanager.has_plugin("dsession"):  # The controller runs no tests.
        return
    gc.disable()  # Importing makes millions of objects, and next to no garbage.
    import jax

    from fovjax._runtime import logs

    jax.config.update("jax_numpy_rank_promotion", "raise")
    # XLA reads its flags once. That must happen before `fully_optimised` removes them.
    jax.jit(lambda: None).lower().compile()
    logs.show()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put tests into the groups that one of xdist's workers takes whole, and order the groups.

    A worker traces each program once, so the folders that share programs are one group. Any other
    file is its own. The largest group comes first and the quick ones last, so that the workers
    finish together.
    """
    optimised = {item.path for item in items if _is_optimised(item)}
    slow = {item.path for item in items if item.get_closest_marker("slow")}

    def group(item):
        name = item.path.relative_to(_TESTS)
        shared = None if item.path in optimised else _SHARING.get(name.parts[0])
        return shared or name.as_posix()

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
    items.sort(key=lambda x: (group(x) != "scoring", x.path not in optimised, x.path not in slow))


def pytest_collection_finish():
    from fovjax._runtime import compilation

    compilation.tune_process()  # As the commands do once they have imported everything.
    gc.enable()


def pytest_runtest_teardown(item, nextitem):
    gc.freeze()  # What a test leaves is mostly in JAX's caches, which no collection need visit.
    # A test must not find programs in memory that were compiled the other way.
    if nextitem and _is_optimised(item) != _is_optimised(nextitem):
        import jax

        jax.clear_caches()


def _is_optimised(item):
    return "fully_optimised" in item.fixturenames


@pytest.fixture(scope="session")
def raw_dir():
    if "FOVJAX_RAW_DIR" not in os.environ:
        pytest.skip("needs the real traces: set FOVJAX_RAW_DIR (see docs/data.md)")
    return Path(os.environ["FOVJAX_RAW_DIR"])


@pytest.fixture(scope="module")
def fully_optimised():
    """Compile as a user's process does. It is for the tests of models, metrics and serving."""
    from jax._src import compiler

    original, flags = compiler.get_compile_options, os.environ["XLA_FLAGS"]
    usual = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}
    usual = {name: value for name, value in usual.items() if name in flags}

    def options(*arguments, env_options_overrides=None, **more):
        overrides = usual | (env_options_overrides or {})
        return original(*arguments, env_options_overrides=overrides, **more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "get_compile_options", options)
        patch.delenv("XLA_FLAGS")
        yield


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("fovjax.report.page._save", lambda plots, folder: [])
