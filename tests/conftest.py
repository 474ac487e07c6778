import os
from pathlib import Path

import jax
import pytest

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def raw_dir():
    if "FOVJAX_RAW_DIR" not in os.environ:
        pytest.skip("needs the real traces: set FOVJAX_RAW_DIR (see docs/data.md)")
    return Path(os.environ["FOVJAX_RAW_DIR"])
