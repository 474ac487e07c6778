import importlib.metadata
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

# Most tests run their programs for a moment. XLA still applies all of its own optimisations to
# them, but LLVM applies none, which takes a fifth of the time. See also `fully_optimised`.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0" + (
    " --xla_cpu_use_fusion_emitters=false"  # Later versions have no such option.
    * importlib.metadata.version("jaxlib").startswith("0.10.")
)
os.environ["XLA_FLAGS"] += " --xla_backend_extra_options=xla_cpu_disable_loop_unrolling"

import jax
from jax._src import compiler

from fovjax._runtime import compilation, devices, logs
from fovjax.evaluation import fetching, forecasting, scorers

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
def fully_optimised():
    """Compile as a user's process does. It is for the tests of models, metrics and serving."""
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
    # Later tests compare scores to the last digit with those of other processes.
    for module in (fetching, forecasting, scorers):
        for program in vars(module).values():
            if isinstance(program, devices.WindowProgram):
                program._jitted.cache_clear()
