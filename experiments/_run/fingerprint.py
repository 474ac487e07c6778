"""Records all that a model's parameters depend on, to decide whether a command may resume it."""

import json
from pathlib import Path
from typing import Any

from experiments._config import catalogue
from experiments._config.schema import ProtocolSettings, flatten
from fovjax._runtime import files
from fovjax._runtime.settings import Settings
from fovjax.training.recipe import BASELINE, Member, Recipe, Sweep

FORMAT_VERSION = 2  # Of a fingerprint and the checkpoints beside it.


class Fingerprint(Settings, frozen=True):
    """Everything that a model's trained parameters depend on.

    It is stored beside the checkpoints, and a command may resume them only if its own fingerprint
    of the model is the same.

    Attributes:
        model: The model as a config lists it.
        settings: The arguments of its Flax module.
        recipe: How it is trained. A baseline has None.
        sweep: Its seeds, learning rates and horizons. A baseline has None.
        data: The settings and digests of its training data.
        protocol: The history and lead time of its windows, and the videos held out for testing.
        init_from: The digest of the parameters that training began with, if it was fine-tuned.
        code: For a model from another package, the digest of its module's code.
    """

    model: str
    settings: dict[str, Any]
    recipe: Recipe | None
    sweep: Sweep | None
    data: dict[str, Any]
    protocol: ProtocolSettings
    init_from: str | None
    code: str | None

    @classmethod
    def read(cls, path: Path) -> "Fingerprint":
        """Read a `fingerprint.json` of any released format."""
        return files.read_record(path, cls, FORMAT_VERSION, {1: _from_version_1})

    def write(self, path: Path) -> None:
        """Write this fingerprint as JSON, with the version of its format."""
        fields = {"format_version": FORMAT_VERSION, **self.model_dump()}
        files.write_text(path, json.dumps(fields, indent=1))

    @property
    def name(self) -> str:
        """The name of the model's folders and results."""
        return catalogue.name_of(self.model)

    @property
    def members(self) -> list[Member]:
        """The runs of its sweep, or the one member that a baseline has."""
        return self.sweep.members if self.sweep else [BASELINE]

    @property
    def reads_maps(self) -> bool:
        """Whether the model is trained and scored with saliency maps."""
        return "saliency_digest" in self.data

    def change_to(self, wanted: "Fingerprint") -> str | None:
        """Describe the first difference between this fingerprint and `wanted`, or return None.

        The words complete the phrase "it was made", as in "with protocol.history = 10, not 1".
        """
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


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew only the paper's protocol, no fine-tuning and no outside models."""
    return fields | {"protocol": {}, "init_from": None, "code": None}
