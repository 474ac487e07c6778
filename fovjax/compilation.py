"""Compiled programs kept on disk, so that a command that is run again starts at once."""

import os

import jax
import platformdirs


def keep_compiled() -> None:
    """Use a folder among the user's caches, unless `JAX_COMPILATION_CACHE_DIR` names one."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("fovjax")))
        jax.config.update("jax_compilation_cache_max_size", 2**30)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
