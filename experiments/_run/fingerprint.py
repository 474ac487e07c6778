"""Extends the library's fingerprint with a config's protocol and keys, and a model's source."""

from collections.abc import Sequence
from typing import Any, Self

from experiments._config import catalogue
from experiments._config.schema import ProtocolSettings
from fovjax._runtime.settings import flatten
from fovjax.data import saliency
from fovjax.fitting import fingerprint
from fovjax.models.base import Model
from fovjax.training.functions import Functions
from fovjax.training.recipe import Member


class Fingerprint(fingerprint.Fingerprint, frozen=True):
    """Everything that the parameters of a model in a config depend on.

    Attributes:
        protocol: The history and lead time of its windows, and the held-out videos and viewers.
        code: For a model from another package, the digest of its module's source.
    """

    protocol: ProtocolSettings = ProtocolSettings()
    code: str | None = None

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs that the model is trained and scored with."""
        return [*self.data.get("inputs", ()), *[saliency.NAME] * ("saliency_digest" in self.data)]

    def with_code(self, model: Model, given: Functions, live: Sequence[Member] = ()) -> Self:
        """Return the fingerprint with its `computes` and its `code`."""
        code = catalogue.code_of(self.model) if catalogue.is_outside(self.model) else None
        return super().with_code(model, given, live).model_copy(update={"code": code})

    def has_code_of(self, now: Any) -> bool | None:
        """Return whether this fingerprint and `now` describe the same computation.

        If `computes` is inconclusive, the result is False if the source differs, and else None.
        """
        known = super().has_code_of(now)
        return False if known is None and now.code not in (None, self.code) else known

    def is_same_baseline(self, other: Self) -> bool:
        """Return whether `other` is a baseline with this fingerprint's settings, grid and code."""
        same = (self.settings, self.sweep, None) == (other.settings, other.sweep, other.recipe)
        return same and other.has_code_of(self) is not False

    def _by_key(self) -> dict[str, Any]:
        shared = self.model_dump(include={"data", "protocol", "init_from"})
        shared["data"] = {"true_rates": False} | shared["data"]  # It is stored only if it is set.
        return flatten({"models": self.model, **shared}) | super()._by_key()

    def _key(self, setting: str) -> str:
        return f"per_model.{self.name}.{setting}"

    def _sweep_key(self, axis: str) -> str:
        return f"sweep.{axis}"

    def _explained(self, key: str, old: Any, new: Any) -> str:
        also = " (or train.steps)" if key == self._key("steps") else ""
        return {
            "data.digest": "from other files than data.raw_dir has now",
            "data.saliency_digest": "from other maps than data.saliency_dir has now",
        }.get(key) or super()._explained(key + also, old, new)
