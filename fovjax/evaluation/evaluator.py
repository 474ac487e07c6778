"""Measures everything that a report shows of a model, on some test sets."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fovjax._runtime import devices
from fovjax._runtime.compilation import awaited
from fovjax.data.protocol import PAPER, WindowSet, evenly
from fovjax.evaluation import at_instants, bitrates, fetching, scoring
from fovjax.evaluation.batches import Sums, Tally
from fovjax.evaluation.extras import NO_EXTRAS, Extras
from fovjax.evaluation.forecasting import Forecasted, Forecaster, Forecasts
from fovjax.evaluation.results import Result, ScoreKey, TestSet
from fovjax.evaluation.scores import Column, Example, Scores, columns_for
from fovjax.forecasts.base import has, optional
from fovjax.forecasts.spread import UNINFORMED, Spread
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.views import ALPHA
from fovjax.models.base import Model, Params, forecast_shapes, param_shapes
from fovjax.models.kernels import choice

ALPHAS = (1.0, ALPHA)
AUDIENCES = (0, 1, 2, 5, 10)

# Test windows times members. At an H100's rates, the fused kernels would save 3 s on so many.
_BRIEF_WINDOWS = 10_000_000
_EACH_SIZE = -1  # Stands for all the smaller audiences, which are measured together.
_SPARE_BATCHES = 128  # Forecasting so many for one member takes about as long as compiling does.


Progress = Callable[[int], Any]  # It is told how many more windows have been scored.


class _Trained(NamedTuple):
    """A model, its members' parameters, the best member's index, and that one's spread.

    `horizons` has the seconds that each member was trained for, or one value for them all.
    """

    model: Model
    members: Sequence[Params]
    best: int
    spread: Spread | None = None
    horizons: Sequence[int] = (FUTURE,)


class Evaluator:
    """Scores any number of models on the same test sets, with programs that they share.

    Each forecast is made once, and every metric is taken from it on the device.
    """

    def __init__(
        self,
        tests: Mapping[TestSet, WindowSet],
        alphas: Sequence[float] = ALPHAS,
        audiences: Sequence[int] = AUDIENCES,
        validation: WindowSet | None = None,
        kernels: choice.Setting = "xla",
        protocol: str = PAPER,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        """Put the windows on the devices.

        Args:
            tests: The windows of each test set.
            alphas: The spanning factors.
            audiences: The sizes to cut the audience to.
            validation: The windows that `fit_spread` uses.
            kernels: Whether to use the fused GPU kernels. Building them takes longer than they can
                save on a single member, so that is not the default.
            protocol: What results call the way that the windows were taken.
            extras: The user's own metrics, and whether to keep the values of single windows.
        """
        self.extras = extras
        self.tests, self.protocol, self._audiences = tests, protocol, audiences
        self._validation = validation and validation.thinned(scoring.SPREAD_WINDOWS)
        self._columns = columns_for(alphas)
        self._few_columns = columns_for(alphas, ("mse", "hit_rate"))
        sets = [*tests.values(), *filter(None, [self._validation])]
        self._forecaster = Forecaster(sets, audiences)
        self._kernels, self._chosen = kernels, dict[Model, Model]()
        self._warming: dict[Model, concurrent.futures.Future[None]] = {}
        self._in_view: dict[tuple[TestSet, bytes], jax.Array] = {}
        self._oracles: dict[TestSet, dict[bytes, np.ndarray]] = {name: {} for name in tests}

    def compile_in(self, pool: concurrent.futures.Executor, model: Model, members: int) -> None:
        """Start compiling, in `pool`, the programs that score a model with `members` members.

        Scoring that model will wait for them.
        """
        self._warming[model] = pool.submit(self._warm_up_candidates, model, members)

    def warm_up(self, model: Model, members: int) -> None:
        """Compile every program that scoring a model needs, without running any of them.

        `members` is the number of members that will be scored together.
        """
        zeros = [jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), param_shapes(model))] * members
        trained = _Trained(model, zeros, 0, Spread(UNINFORMED))
        with devices.only_compiling():
            if self._validation:
                forecasts, member = self._of_best(trained, self._validation)
                scoring.misses(next(forecasts), member)
            for test_set in self.tests:
                self._tallies(test_set, trained, most=1)

    def fit_spread(self, model: Model, members: Sequence[Params], best: int) -> Spread:
        """Return the spread of the member at index `best`, fitted on the validation windows.

        `members` holds each member's parameters.
        """
        assert self._validation is not None
        trained = _Trained(self._ready(model, members), members, best)
        return scoring.fit_spread(*self._of_best(trained, self._validation))

    def scored(
        self,
        result: Result,
        model: Model,
        members: Sequence[Params],
        fitted: Spread | None,
        progress: Progress | None = None,
    ) -> Result:
        """Return a result with a model's scores on every test set filled in.

        Args:
            result: The model's name, members and learning curves.
            model: The model.
            members: The parameters of each of the result's members.
            fitted: The best member's spread. Without one, no tiles are scored.
            progress: It is called with the number of windows in each batch that is done.
        """
        horizons = [member.horizon or FUTURE for member in result.members]
        trained = _Trained(self._ready(model, members), members, result.best(), fitted, horizons)
        parts = dict[ScoreKey, Scores]()
        for test_set in self.tests:
            if test_set.swapped_maps and "saliency" not in model.reads:
                for key in (ScoreKey(test_set), ScoreKey(test_set, instants=True)):
                    parts[key] = parts[key._replace(test_set=test_set._replace(swapped_maps=False))]
                if progress:
                    progress(self.tests[test_set].size)
            else:
                parts |= self._parts(test_set, trained, progress)
        result = dataclasses.replace(result, parts=parts, example=self._example(trained))
        return self.extras.stamped(result, model)

    def scored_forecasts(self, result: Result, forecasts: Mapping[TestSet, Forecasts]) -> Result:
        """Return a result with the scores of forecasts that have a row for each window of a set."""
        parts = {}
        for test_set, made in forecasts.items():
            codes = self.extras.metrics.codes(jax.tree.map(lambda x: x[0], made))
            windows = self.tests[test_set]
            seconds, instants = scoring.score_forecasts(made, windows, self._columns, self.extras)
            parts[ScoreKey(test_set)] = seconds._replace(codes=codes)
            parts[ScoreKey(test_set, instants=True)] = instants
        return dataclasses.replace(result, parts=parts)

    def _is_brief(self, members: int) -> bool:
        return members * sum(windows.size for windows in self.tests.values()) < _BRIEF_WINDOWS

    def _warm_up_candidates(self, model: Model, members: int) -> None:
        *on_trial, last = choice.candidates(model, self._kernels, self._is_brief(members))
        self.warm_up(last, members)
        for candidate in on_trial:
            with contextlib.suppress(Exception):  # Its trial meets the same error, and reports it.
                self.warm_up(candidate, members)

    def _ready(self, model: Model, members: Sequence[Params]) -> Model:
        """Wait for a model's programs, and return it set to run on the fused kernels or on XLA."""
        if warming := self._warming.pop(model, None):
            awaited(warming)

        def prepare(candidate: Model) -> choice.Trial:
            windows = next(iter(self.tests.values()))
            run_through = functools.partial(self._forecaster.forecasts, candidate, members)
            passes = map(run_through, itertools.repeat(windows))
            batches = itertools.chain.from_iterable(passes)
            return (choice.Outcome((x.whole, x.smaller)) for x in batches).__next__

        if model not in self._chosen:
            job, brief = f"{model.label}: scoring", self._is_brief(len(members))
            self._chosen[model] = choice.choose(job, model, self._kernels, prepare, brief)
        return self._chosen[model]

    def _parts(
        self, test_set: TestSet, trained: _Trained, progress: Progress | None
    ) -> dict[ScoreKey, Scores]:
        """Score one test set. With swapped maps, only the whole audience's metrics are taken."""
        parts, sizes = {}, self._sizes(test_set, trained.model)
        for key, tally in self._tallies(test_set, trained, progress=progress).items():
            every = tally.scores()
            if key.audience != _EACH_SIZE:
                parts[key] = every
                continue
            for size, sums in zip(sizes, np.split(every.sums, len(sizes)), strict=True):
                parts[key._replace(audience=size)] = every._replace(sums=sums)
        return parts

    def _sizes(self, test_set: TestSet, model: Model) -> Sequence[int]:
        return self._audiences if model.reads_audience and not test_set.swapped_maps else ()

    def _tallies(
        self,
        test_set: TestSet,
        trained: _Trained,
        most: int | None = None,
        progress: Progress | None = None,
    ) -> dict[ScoreKey, Tally | bitrates.PlanTally]:
        """Run through a test set, or through its first `most` batches.

        Returns:
            The tallies of seconds, of instants, and of the best member's tiles and plans. Among the
            first two, all smaller audiences share one, under the size `_EACH_SIZE`.
        """
        model, members, best, fitted, horizons = trained
        windows, sizes = self.tests[test_set], self._sizes(test_set, model)
        shapes, timed = fitted and fitted.shapes(), at_instants.columns_of(forecast_shapes(model))
        at_most = len(members) * max(len(self._audiences), 1)
        tiled: list[int | None] = [] if fitted is None or test_set.swapped_maps else [None]
        tiled += [0] if tiled and 0 in sizes and "audience" in model.can_lack else []
        tallies: dict[ScoreKey, Any] = {}

        def add(made: Forecasted, key: ScoreKey, columns: tuple[Column, ...], *sums: Sums) -> None:
            new = Tally(windows.videos, columns, windows.viewings)
            tallies.setdefault(key, new).add(made.batch, *sums)

        def add_metrics(made: Forecasted, size: int | None) -> None:
            forecasts, columns, extras = made.whole, self._columns, self.extras
            if size is not None:
                forecasts, columns, extras = made.smaller, self._few_columns, NO_EXTRAS
            batch = forecasts, made.truths, made.batch.of_video
            sums = scoring.measure_all(batch, columns, at_most, extras)
            add(made, ScoreKey(test_set, size), columns + extras.metrics.columns, *sums)
            arguments = forecasts, made.truths, made.situations.present, made.batch.of_video
            each = np.resize(
                np.array(horizons, np.int32), len(members) * (1 if size is None else len(sizes))
            )
            sums = [at_instants.measure(each, arguments, at_most, extras.per_window)]
            add(made, ScoreKey(test_set, size, instants=True), timed, *sums)

        def add_tiles(made: Forecasted, size: int | None) -> None:
            index = best if size is None else sizes.index(size) * len(members) + best
            seen = (made.whole, made.situations) if size is None else (made.smaller, made.alone)
            mixtures = fetching.distributions((np.int32(index), shapes), seen)
            batch = mixtures, self._truly_in_view(test_set, made), made.truths, made.batch.of_video
            sums, views = fetching.measure(None, batch)
            add(made, ScoreKey(test_set, size, tiles=True), fetching.HELD + fetching.FETCHED, sums)
            if size is None:
                key = ScoreKey(test_set, tiles=True, plans=True)
                tallies.setdefault(key, plans).add(made.batch, views)

        # Tiles are scored on some windows only. Those go first, in batches of their own.
        first = evenly(windows.size, fetching.MOST_WINDOWS)
        planned = first[evenly(len(first), bitrates.MOST_WINDOWS)]
        plans = bitrates.PlanTally(windows.videos, planned, self._oracles[test_set])
        for index in filter(len, (first, np.setdiff1d(np.arange(windows.size), first))):
            stream = self._forecaster.forecasts(model, members, windows.only(index), bool(sizes))
            for made in itertools.islice(stream, most):
                for size in (None, _EACH_SIZE) if sizes else (None,):
                    add_metrics(made, size)
                for size in tiled if index is first else ():
                    add_tiles(made, size)
                if progress:
                    progress(int(made.batch.real.sum()))
        return dict(sorted(tallies.items(), key=lambda item: (item[0].instants, item[0].tiles)))

    def _truly_in_view(self, test_set: TestSet, made: Forecasted) -> Any:
        """Return the share of each tile that was in view in a batch, cached for all models."""
        key = test_set, made.batch.windows.tobytes()
        if (found := self._in_view.get(key)) is None:
            found = fetching.in_view(None, made.truths)
        if isinstance(found, jax.Array):  # And not its shape, from `warm_up`.
            self._in_view[key] = found
        return found

    def _of_best(self, trained: _Trained, windows: WindowSet) -> tuple[Iterator[Forecasted], int]:
        """Return forecasts that have the best member's among them, and its index there.

        Where that wastes little, they come from the program for all members, which exists already.
        """
        model, members, best, *_ = trained
        sizes = 1 + len(self._audiences) * model.reads_audience
        batches = -(-windows.size // self._forecaster.batch_size(model))
        if (len(members) * sizes - 1) * batches <= _SPARE_BATCHES:
            return self._forecaster.forecasts(model, members, windows), best
        return self._forecaster.forecasts(model, [members[best]], windows, smaller=False), 0

    def _example(self, trained: _Trained) -> Example | None:
        """Return the true and predicted heatmaps of the first test set's middle window.

        The result is None if the model forecasts no heatmaps.
        """
        if not has(type(forecast_shapes(trained.model)), "heatmaps"):
            return None
        windows = next(iter(self.tests.values()))
        middle = windows.only(np.array([windows.size // 2]))
        stream, member = self._of_best(trained, middle)
        _, truths, forecasts, *_ = jax.device_get(next(stream))
        own = jax.tree.map(lambda x: jnp.asarray(x[0, member]), forecasts)
        true = jax.jit(heatmaps.draw)(jax.tree.map(lambda x: x[0], truths))
        return Example(np.asarray(true), np.asarray(optional(own, "heatmaps")))
