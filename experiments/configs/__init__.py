"""The shipped configs. Each has a `get_config` that changes what differs from `defaults`."""

from ml_collections import ConfigDict

from experiments.config import Config


def defaults() -> ConfigDict:
    """Every key at its default. `Config` checks keys and types once all changes are made."""
    return ConfigDict(Config().model_dump(), type_safe=False)
