"""Holds the shipped configs. Each has a `get_config` that changes what differs from `defaults`."""

from ml_collections import ConfigDict

from experiments._config.schema import Config


def defaults(*models: str) -> ConfigDict:
    """Return a config with every key at its default.

    Keys and types are not checked until all changes have been made.

    Args:
        *models: If given, these become `config.models`, and each gets its keys under `per_model`.
    """
    values = Config.defaults(models)
    return ConfigDict(values | {"models": models or values["models"]}, type_safe=False)
