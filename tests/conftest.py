import os
from pathlib import Path

import pytest

# Compiling is most of the tests' time. Workers, subprocesses and later runs share one cache, and
# all have the same devices, so that they need the same programs.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache/jax")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each subprocess takes 10 s to import.

import jax
from jax._src import compiler

from fovjax._runtime import compilation, logs

jax.config.update("jax_numpy_rank_promotion", "raise")
logs.show()


def pytest_collection_finish():
    compilation.tune_process()  # As the commands do once they have imported everything.


@pytest.fixture(scope="session")
def raw_dir():
    if "FOVJAX_RAW_DIR" not in os.environ:
        pytest.skip("needs the real traces: set FOVJAX_RAW_DIR (see docs/data.md)")
    return Path(os.environ["FOVJAX_RAW_DIR"])


@pytest.fixture(scope="module")
def compiled_briefly():
    """Compile as the product does for a short run: still optimised, but in half the time.

    It is for tests of bookkeeping. Those of models, metrics and serving get XLA's full effort.
    """
    brief, original = compilation.options("cpu", brief=True), compiler.get_compile_options

    def options(*arguments, env_options_overrides=None, **more):
        overrides = brief | (env_options_overrides or {})
        return original(*arguments, env_options_overrides=overrides, **more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "get_compile_options", options)
        patch.setenv("XLA_FLAGS", " ".join(f"--{k}={v}".lower() for k, v in brief.items()))
        yield
