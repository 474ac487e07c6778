"""All that a model's parameters depend on, which decides whether a command may resume it."""

import json
from pathlib import Path
from typing import Any, Self

import pydantic

from experiments._config import catalogue
from experiments._config.schema import Config, Protocol, flatten
from fovjax._runtime import files
from fovjax._runtime.settings import Settings
from fovjax.errors import InputError
from fovjax.training.recipe import Recipe, Sweep

FORMAT_VERSION = 2  # Of a fingerprint and the checkpoints beside it.


class Fingerprint(Settings, frozen=True):
    """A baseline has no recipe and no sweep. The defaults are what format version 1 implies."""

    model: str
    settings: dict[str, Any]
    recipe: Recipe | None
    sweep: Sweep | None
    data: dict[str, Any]
    protocol: Protocol = Protocol()
    init_from: str | None = None  # The digest of the parameters that training began with.
    code: str | None = None  # See `catalogue.code_of`.

    @classmethod
    def of(cls, name: str, config: Config, data: dict[str, Any], init_from: str | None) -> Self:
        """What a config asks for."""
        learned = config.class_of(name).learned
        return cls(
            model=config.source_of(name),
            settings=config.arguments(name),
            recipe=config.recipe(name) if learned else None,
            sweep=config.trained_sweep if learned else None,
            data=data,
            protocol=trained_under(config),
            init_from=init_from,
            code=catalogue.code_of(config.source_of(name)),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        """From `fingerprint.json`."""
        try:
            return cls(**files.read_versioned(path, FORMAT_VERSION))
        except pydantic.ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}.") from error

    def write(self, path: Path) -> None:
        """To `fingerprint.json`."""
        fields = {"format_version": FORMAT_VERSION, **self.model_dump()}
        files.write_text(path, json.dumps(fields, indent=1))

    @property
    def name(self) -> str:
        """Of the model's folders and results."""
        return catalogue.name_of(self.model)

    def change_to(self, wanted: "Fingerprint") -> str | None:
        """How this differs from what is wanted, in the config's terms. None if it does not."""
        old, new = self._by_config_key(), wanted._by_config_key()
        for key in (key for key in old if old[key] != new.get(key)):
            also = " (or train.steps)" if key.endswith(".steps") else ""
            return {
                "data.digest": "from other files than data.raw_dir has now",
                "data.saliency_digest": "from other maps than data.saliency_dir has now",
                "init_from": "from another start than init_from names now",
                "code": "with other code than its module has now",
            }.get(key, f"with {key}{also} = {old[key]!r}, not {new.get(key)!r}")
        return None

    def _by_config_key(self) -> dict[str, Any]:
        own = self.settings | (self.recipe.model_dump() if self.recipe else {})
        shared = self.model_dump(include={"data", "protocol", "sweep", "init_from", "code"})
        return flatten({"models": self.model, **shared, "per_model": {self.name: own}})


def trained_under(config: Config) -> Protocol:
    """A config's protocol, less what only scoring depends on."""
    videos = config.protocol.model_dump()["test_videos"]
    return Protocol.model_validate(
        config.protocol.model_dump(include={"history", "ahead"})
        | {"test_videos": {name: videos[name] for name in config.data.train_sets}}
    )
