import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Compiling is most of the tests' time. All workers and subprocesses share one new cache.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="fovjax-tests-")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each subprocess takes 10 s to import.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"

import jax

from fovjax._runtime import logs

logs.show()
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes long or starts processes; not in test-fast")


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        shutil.rmtree(os.environ["JAX_COMPILATION_CACHE_DIR"])


@pytest.fixture(scope="session")
def raw_dir():
    if "FOVJAX_RAW_DIR" not in os.environ:
        pytest.skip("needs the real traces: set FOVJAX_RAW_DIR (see docs/data.md)")
    return Path(os.environ["FOVJAX_RAW_DIR"])


@pytest.fixture
def optimised():
    """For a test that spends longer running its programs than compiling them."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
