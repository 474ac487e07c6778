"""Defines the evaluator, which computes all the scores that a report shows."""

import concurrent.futures
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from fovjax._runtime import compilation, devices, memory, progress, sharded
from fovjax.data.protocol import WindowSet, checked_lead
from fovjax.errors import DeviceMemoryError
from fovjax.evaluation import scorers
from fovjax.evaluation.extras import NO_EXTRAS, Extras
from fovjax.evaluation.fetching import TiledWindows
from fovjax.evaluation.forecasting import Forecaster, Forecasts, Load, Members, Step
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.results import Result, ScoreKey, TestSet
from fovjax.evaluation.scorers import Progress, Scorer
from fovjax.evaluation.scores import Example, Scores, columns_for
from fovjax.evaluation.tally import Tally, joined
from fovjax.forecasts.base import has, optional
from fovjax.forecasts.spread import UNINFORMED, Errors, Spread
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.views import ALPHA
from fovjax.models.base import Model, specs_of
from fovjax.models.kernels import choice
from fovjax.models.kernels.trial import Sample
from fovjax.models.tracing import forecast_shapes, param_shapes

ALPHAS = (1.0, ALPHA)
AUDIENCES = (0, 1, 2, 5, 10)

_SPREAD_WINDOWS = 2048  # The most validation windows that a spread is fitted on.
# A job with fewer test windows times members is brief: fused kernels save an H100 under 3 s on it.
_BRIEF_WINDOWS = 10_000_000
_SPARE_BATCHES = 128  # Forecasting this many batches takes about as long as compiling does.

_log = logging.getLogger(__name__)
T = TypeVar("T")


def at_leads(tests: Mapping[TestSet, WindowSet], leads: Iterable[Any]) -> dict[TestSet, WindowSet]:
    """Return some test sets, followed by their copies with each audience's lead that hides more.

    Raises:
        InputError: If a lead is negative or not a multiple of 0.1 s.
    """
    found, leads = dict(tests), sorted({x for x in map(checked_lead, leads) if x is not None})
    for (name, windows), lead in itertools.product(tests.items(), leads):
        own = windows.corpus.audience_lead
        if not name.swapped_maps and (own is None or np.float32(lead) < own):
            found[name.at_lead(lead)] = windows.with_lead(lead)
    return found


class Evaluator:
    """Scores any number of models on the same test sets, with compiled programs that they share.

    Each forecast is made once, and every metric is taken from it on the devices.

    Args:
        tests: The windows of each test set.
        alphas: The spanning factors, which are the viewport's width divided by the view's.
        audiences: The audience sizes to score a model with, in addition to the whole audience.
        validation: The windows on which `with_spread` fits a spread.
        kernels: Whether to use the fused GPU kernels. They are off by default, because building
            them takes longer than they save on a single member.
        extras: The user's own metrics, and whether to keep the values of single windows.
    """

    def __init__(
        self,
        tests: Mapping[TestSet, WindowSet],
        alphas: Sequence[float] = ALPHAS,
        audiences: Sequence[int] = AUDIENCES,
        validation: WindowSet | None = None,
        kernels: choice.Setting = "xla",
        extras: Extras = NO_EXTRAS,
    ) -> None:
        self._tests, self._alphas, self._audiences = tests, alphas, audiences
        self._validation = validation and validation.thinned(_SPREAD_WINDOWS)
        self._kernels, self._extras = kernels, extras
        self._size = sum(windows.size for windows in tests.values())
        sets = [*tests.values(), *filter(None, [self._validation])]
        self._forecaster = Forecaster(sets, audiences)
        self._tiled = {name: TiledWindows(windows.size) for name, windows in tests.items()}
        # Both are keyed by a model and its number of members.
        self._compiling: dict[tuple[Model, int], concurrent.futures.Future[Load]] = {}
        self._loads: dict[tuple[Model, int], Load] = {}

    def score(self, models: Sequence[ModelToScore]) -> list[Result]:
        """Return each model's result with its scores on every test set filled in.

        While one model is scored, the programs of the later ones compile in other threads.

        Raises:
            InputError: If one of the user's metrics cannot be compiled.
            DeviceMemoryError: If a device cannot hold even one window for one member.
        """
        for model in filter(None, (x.model for x in models)):
            self._extras.check(model)
        groups = [x.groups() for x in models]
        jobs = [(model, len(members)) for own in groups for model, members in own.items()]
        with compilation.background() as pool:
            for job in jobs[:1] + jobs[:0:-1]:  # Baselines tend to be first, and compile quickest.
                self.compile_in(pool, *job)
            return list(map(self._result, models, groups))

    def with_spread(self, scored: ModelToScore) -> ModelToScore:
        """Return a model with its best member's spread, fitted on the validation windows."""

        def fit(load: Load, members: Members) -> Spread:
            errors: list[Errors] = []
            scorers.run(self._of_best(load, members, self._validation), [scorers.of_errors(errors)])
            return Spread.fit(jax.tree.map(lambda *x: np.concatenate(x), *errors))

        model, members = next(iter(scored.groups().items()))
        return scored._replace(spread=self._within_memory(fit, model, members))

    def compile_in(self, pool: concurrent.futures.Executor, model: Model, members: int) -> None:
        """Start `warm_up` in `pool`, once for each model and size. Scoring waits for it to end."""
        if (model, members) not in self._compiling:
            self._compiling[model, members] = pool.submit(self.warm_up, model, members)

    def warm_up(self, model: Model, members: int, room: int | None = None) -> Load:
        """Compile every program that scoring a sweep needs, for the largest batches that fit.

        Args:
            model: The model.
            members: The number of members to score with it.
            room: The bytes that scoring may use on a device. The default is a quarter of the
                device's memory, because another sweep may be training in half of it.

        Returns:
            How many windows and members a device will take at once.
        """
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), param_shapes(model))
        zeros = dict.fromkeys(range(members), blank)
        limit = room or memory.of_device() // 4

        def bytes_needed(load: Load) -> int:
            with sharded.only_compiling() as programs:
                if self._validation:
                    stream = self._of_best(load, zeros, self._validation)
                    scorers.run(stream, [scorers.of_errors([])])
                for name in self._tests:
                    self._tally(
                        name, [FUTURE] * members, [0], Spread(UNINFORMED), None, load, zeros
                    )
            # A CPU's load is sized for its cache, and asking how many bytes that takes is slow.
            return memory.needed_by(programs) if room or devices.platform() != "cpu" else 0

        @functools.cache
        def largest(chosen: Model) -> Load:
            load = functools.partial(self._forecaster.load, chosen, members)
            needed, rounded = (lambda most: bytes_needed(load(most))), lambda most: load(most).size
            return load(memory.largest_that_fits(load().size, needed, limit, rounded))

        self._loads[model, members] = largest(self._choose_kernels(model, members, largest))
        return self._loads[model, members]

    def stop(self) -> None:
        """Make any scoring in another thread raise a `CancelledError` at its next batch."""
        self._forecaster.is_stopped = True

    def _result(self, scored: ModelToScore, groups: Mapping[Model, Members]) -> Result:
        name, parts, example = scored.result.name, dict[ScoreKey, Scores](), None
        _log.info(f"{name}: scoring {self._size:,} windows")
        if scored.model is None:
            for test_set, forecasts in (scored.forecasts or {}).items():
                parts |= self._scores_of_file(test_set, forecasts)
        else:
            total = self._size * len(scored.params)
            with progress.bar(name, total, "forecast", leave=False) as bar:
                parts = self._scores_of_model(scored, groups, bar.update)
            if has(type(forecast_shapes(scored.model)), "heatmaps"):
                example = self._within_memory(self._example, *next(iter(groups.items())))
        result = dataclasses.replace(scored.result, parts=parts, example=example)
        for metric in self._extras.not_finite(result):
            _log.warning(f"{name}: the metric {metric} is NaN or infinite in a valid second.")
        return result

    def _scores_of_file(self, name: TestSet, forecasts: Forecasts) -> dict[ScoreKey, Scores]:
        tally = Tally(name, self._tests[name])
        stream = self._forecaster.of_arrays(forecasts, self._tests[name])
        scorers.run(stream, self._metric_scorers(tally, [FUTURE]))
        return joined([tally], self._extras.metrics.codes(jax.tree.map(lambda x: x[0], forecasts)))

    def _scores_of_model(
        self, scored: ModelToScore, groups: Mapping[Model, Members], advance: Progress
    ) -> dict[ScoreKey, Scores]:
        """Score each of a sweep's groups of members on each test set, and join their scores."""
        parts, model = dict[ScoreKey, Scores](), next(iter(groups))
        horizons, chosen = scored.result.member_horizons, scored.result.chosen()
        for name, windows in self._tests.items():
            ignores_swap = name.swapped_maps and all(x.of_viewing for x in specs_of(model))
            if ignores_swap or (name.audience_lead is not None and not model.reads_audience):
                for key in (ScoreKey(name), ScoreKey(name, kind="instants")):
                    parts[key] = parts[key._replace(test_set=TestSet(name.data_set, name.split))]
                advance(windows.size * len(horizons))
                continue
            tallies: list[Tally] = []
            for group in groups.items():
                spread = None if tallies else scored.spread  # The first group has the best member.
                work = functools.partial(self._tally, name, horizons, chosen, spread, advance)
                tallies.append(self._within_memory(work, *group))
            parts |= joined(tallies, self._extras.metrics.codes(forecast_shapes(model)))
        return parts

    def _tally(
        self,
        name: TestSet,
        horizons: Sequence[int],
        chosen: Sequence[int],
        spread: Spread | None,
        advance: Progress | None,
        load: Load,
        members: Members,
    ) -> Tally:
        """Score one group of members on one test set.

        A test set with swapped inputs is not scored on tiles or with smaller audiences.
        """
        windows, tiled, model = self._tests[name], self._tiled[name], load.model
        tally = Tally(name, windows, chosen)
        sizes = self._audiences if model.reads_audience and not name.swapped_maps else ()
        of_all, of_tiles = self._metric_scorers(tally, horizons, sizes), []
        if spread and not name.swapped_maps:
            audiences = (None, 0) if 0 in sizes and "audience" in model.can_lack else (None,)
            parts = spread.part_weights()
            of_tiles = [tiled.scorer(tally, parts, audience) for audience in audiences]
        # Tiles are scored on some windows only, which therefore have batches of their own.
        rest = np.setdiff1d(np.arange(windows.size), tiled.indices)
        for only, own in ((tiled.indices, of_all + of_tiles), (rest, of_all)):
            if len(only):
                stream = self._forecaster.of_model(load, members, windows, only, bool(sizes))
                scorers.run(stream, own, advance)
        return tally

    def _metric_scorers(
        self, tally: Tally, horizons: Sequence[int], audiences: Sequence[int] = ()
    ) -> list[Scorer]:
        """Return scorers of all metrics, and of MSE and hit rate with the smaller `audiences`."""
        scorer = functools.partial(scorers.of_metrics, tally, horizons)
        own, per_window = self._extras.metrics, self._extras.per_window
        found = [scorer(scorers.measure, columns_for(self._alphas), per_window)]
        if audiences:
            few = columns_for(self._alphas, ("mse", "hit_rate"))
            found.append(scorer(scorers.measure, few, audiences=audiences))
        if own.columns:
            found.append(scorer(own.measure, own.columns, per_window))
        return found

    def _choose_kernels(
        self, model: Model, members: int, build: Callable[[Model], Any] = lambda model: None
    ) -> Model:
        """Return the model, set to run on the fused kernels or on XLA.

        `build` compiles the scoring programs, so that `Choice.settled` can fall back if that fails.
        """
        load = self._forecaster.load(model, members)
        sample = Sample(load.members, load.windows, self._forecaster.slots)
        job, brief = f"{model.label}: scoring", members * self._size < _BRIEF_WINDOWS
        return choice.Choice(model, self._kernels, sample, brief).settled(job, build)

    def _within_memory(
        self, work: Callable[[Load, Members], T], model: Model, members: Members
    ) -> T:
        """Do work for a group of members. When memory runs out, begin again with half the load."""
        key = model, len(members)
        if key in self._compiling:
            compilation.awaited(self._compiling[key])
        if key not in self._loads:
            self._loads[key] = self._forecaster.load(self._choose_kernels(*key), len(members))
        while True:
            load = self._loads[key]
            try:
                return work(load, members)
            except jax.errors.JaxRuntimeError as error:
                if not memory.is_exhausted(error):
                    raise
                if not (most := load.size // 2):
                    raise DeviceMemoryError(
                        f"{type(model).__name__} does not fit in a device's memory, even to score "
                        "one window at a time."
                    ) from error
            _log.info(f"Memory ran out, so scoring begins again with {most:,} forecasts at a time.")
            self._loads[key] = self._forecaster.load(load.model, len(members), most)

    def _of_best(self, load: Load, members: Members, windows: WindowSet | None) -> Iterator[Step]:
        """Return a stream in which every step has the best member's forecasts.

        The test sets' program also forecasts for other members and smaller audiences, which are not
        needed here. It is reused anyway, unless compiling a leaner program would be quicker.
        """
        assert windows is not None
        wasted = len(self._audiences) * load.model.reads_audience * windows.size / load.windows
        is_shared = bool(self._tests) and wasted <= _SPARE_BATCHES
        load = load if is_shared else load._replace(members=1)
        first = dict(list(members.items())[: load.members])
        return self._forecaster.of_model(load, first, windows, smaller=is_shared)

    def _example(self, load: Load, members: Members) -> Example:
        """Return the true heatmaps of the first test set's middle window, and the best member's."""
        windows = next(iter(self._tests.values()))
        step = next(self._of_best(load, members, windows.only(np.array([windows.size // 2]))))
        arrays = jax.device_get((step.truths, step.of_best[None][0]))
        truth, forecast = jax.tree.map(lambda x: jnp.asarray(x[0]), arrays)
        true = jax.jit(heatmaps.draw)(truth)
        return Example(np.asarray(true), np.asarray(optional(forecast, "heatmaps")))
