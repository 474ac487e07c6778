"""The shipped configs. Each has a `get_config` that changes what differs from `defaults`."""

from ml_collections import ConfigDict

from experiments._config.schema import Config


def defaults(*models: str) -> ConfigDict:
    """Every key at its default. `Config` checks keys and types once all changes are made.

    Models that are given become `config.models`, and each gets its keys under `per_model`.
    """
    values = Config.defaults(models)
    return ConfigDict(values | {"models": models or values["models"]}, type_safe=False)
