"""Cuts the traces that `fovjax.fit` is given into windows, and adds their named inputs."""

import functools
import os
import warnings
from typing import Any

from fovjax.data import protocol, provenance
from fovjax.data.inputs import GivenInput, check_room
from fovjax.data.origins import by_set
from fovjax.data.protocol import WindowSet
from fovjax.data.series import InputSpec
from fovjax.errors import InputError
from fovjax.models.base import Model, input_names
from fovjax.traces.split import Traces, inputs_of, viewings_of
from fovjax.training.run import Run, TrainingData


class TrainingSet:
    """A user's training and validation traces. The arguments are those of `fovjax.fit`.

    Attributes:
        rule: How windows are taken from the training traces.
        train_sets: The names of the data sets that those are from.
    """

    def __init__(self, train: Traces, validation: Traces, max_others: Any, **seconds: Any) -> None:
        if not isinstance(max_others, int) or max_others < 1:
            raise InputError(f"`max_others` must be a whole number above 0, not {max_others!r}.")
        first = viewings_of(train, protocol.TRAIN).with_rule(**seconds)
        self.rule, self.train_sets = first.rule, sorted(by_set(first.origins))
        second = viewings_of(validation, protocol.VALIDATION)
        self._splits = first, second.with_rule(**{key: getattr(self.rule, key) for key in seconds})
        self._max_others, self._inputs = max_others, [dict[str, GivenInput]() for _ in range(2)]

        shared = {video for video, _ in first.origins.items() & second.origins.items()}
        people = {x.viewer for x in first.viewings}
        if known := [
            x.video for x in second.target_viewings if x.video in shared and x.viewer in people
        ]:
            warnings.warn(
                f"The video {min(known)!r} is in both `train` and `validation`, so the validation "
                "loss flatters a model that learns it by heart. Split the traces by video.",
                stacklevel=3,
            )

    def find_inputs(
        self, name: str, model: Model, given: Any, saliency: str | os.PathLike[str] | None
    ) -> list[InputSpec]:
        """Find and check the inputs that the model called `name` reads, and return their forms.

        Raises:
            InputError: If one is missing, too short or misshapen, or they will not fit in memory.
        """
        readers = dict.fromkeys(input_names(model), name)
        train, validation = self._inputs = inputs_of(self._splits, readers, given, saliency)
        for key, (spec, _) in train.items():
            spec.check_same(
                validation[key].spec, f"In validation, the input {key!r}", "in training it is"
            )
        check_room([*train.values(), *validation.values()])
        return [x.spec for x in train.values()]

    @functools.cached_property
    def validation(self) -> WindowSet:
        """The windows to validate on."""
        return self._splits[1].windows(self._max_others).with_inputs(self._inputs[1])

    @functools.cached_property
    def seen(self) -> provenance.Seen:
        """The record by which the videos and people of both splits are recognised in a test set."""
        credits = {
            name: x.record
            for x in self._splits[::-1]
            if x.record.digest
            for name in by_set(x.origins)
        }
        return provenance.recorded(credits, *((x.viewings, x.origins) for x in self._splits))

    def for_run(self, run: Run) -> TrainingData:
        """Return the windows in the batches that a run trains and validates on."""
        return TrainingData.of(self._train, self.validation, run, self._splits[0].viewings)

    def digests(self) -> dict[str, Any]:
        """Return the windows' spans and the digests of the traces and inputs, as JSON."""
        inputs = {key: "+".join(x[key].digest() for x in self._inputs) for key in self._inputs[0]}
        span: dict[str, Any] = {"history": self.rule.history, "ahead": self.rule.ahead}
        span["audience_lead"] = self.rule.audience_lead
        return span | {"digest": "+".join(x.digest() for x in self._splits), "inputs": inputs}

    @functools.cached_property
    def _train(self) -> WindowSet:
        return self._splits[0].windows(self._max_others).with_inputs(self._inputs[0])
