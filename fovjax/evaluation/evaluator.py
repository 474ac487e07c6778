"""Measures everything that a report shows of a model, on some test sets."""

import concurrent.futures
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np

from fovjax._runtime import devices, memory
from fovjax._runtime.compilation import awaited
from fovjax.data.protocol import PAPER, WindowSet
from fovjax.errors import DeviceMemoryError
from fovjax.evaluation import at_instants, scorers
from fovjax.evaluation.extras import NO_EXTRAS, Extras
from fovjax.evaluation.fetching import TiledWindows, TileScorer
from fovjax.evaluation.forecasting import Forecaster, Forecasts, Load
from fovjax.evaluation.results import Kind, Result, ScoreKey, TestSet
from fovjax.evaluation.scorers import MetricScorer, Progress, SpreadScorer
from fovjax.evaluation.scores import Example, Scores, columns_for
from fovjax.forecasts.base import has, optional
from fovjax.forecasts.spread import UNINFORMED, Spread
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.views import ALPHA
from fovjax.models.base import Model, Params, forecast_shapes, param_shapes
from fovjax.models.kernels import choice
from fovjax.models.kernels.trial import Sample

ALPHAS = (1.0, ALPHA)
AUDIENCES = (0, 1, 2, 5, 10)
SPREAD_WINDOWS = 2048

# Test windows times members. At an H100's rates, the fused kernels would save 3 s on so many.
_BRIEF_WINDOWS = 10_000_000
_SPARE_BATCHES = 128  # Forecasting so many batches takes about as long as compiling does.

_log = logging.getLogger(__name__)
T = TypeVar("T")


class Evaluator:
    """Scores any number of models on the same test sets, with programs that they share.

    Each forecast is made once, and every metric is taken from it on the device. Wherever a method
    takes the parameters of several members, the first member is the best.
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
        self.tests, self.protocol, self.extras = tests, protocol, extras
        self._alphas, self._audiences, self._kernels = alphas, audiences, kernels
        self._validation = validation and validation.thinned(SPREAD_WINDOWS)
        sets = [*tests.values(), *filter(None, [self._validation])]
        self._forecaster = Forecaster(sets, audiences)
        self._tiled = {name: TiledWindows(windows) for name, windows in tests.items()}
        self._compiling: dict[tuple[Model, int], concurrent.futures.Future[Any]] = {}
        self._ready: dict[tuple[Model, int], tuple[Model, Load]] = {}

    def compile_in(self, pool: concurrent.futures.Executor, model: Model, members: int) -> None:
        """Start `warm_up` in `pool`, unless it has been started. Scoring will wait for it."""
        if (model, members) not in self._compiling:
            self._compiling[model, members] = pool.submit(self.warm_up, model, members)

    def warm_up(self, model: Model, members: int, room: int | None = None) -> Load:
        """Compile every program that scoring a sweep needs, for the largest load that fits.

        `room` is the bytes that a device has for it. By default that is a quarter of its memory,
        which leaves a sweep its half to train in at the same time.
        """
        zeros = [jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), param_shapes(model))] * members
        load_of = functools.partial(self._forecaster.load, model, members)
        limit = room or memory.of_device() // 4

        def bytes_needed(chosen: Model, most: int) -> int:
            load, spread = load_of(most), Spread(UNINFORMED)
            with devices.only_compiling() as programs:
                if self._validation:
                    stream = self._of_best(chosen, zeros, self._validation, load)
                    scorers.run(stream, [SpreadScorer()])
                for name in self.tests:
                    self._run(name, chosen, zeros, [FUTURE] * members, spread, load)
            # A CPU's load is sized for its cache, and asking what that takes is slow.
            return memory.needed_by(programs) if room or devices.platform() != "cpu" else 0

        @functools.cache
        def fitting(chosen: Model) -> Load:
            needed, size_of = functools.partial(bytes_needed, chosen), lambda x: load_of(x).size
            return load_of(memory.largest_that_fits(load_of().size, needed, limit, size_of))

        chosen = self._choice(model, members).settled(f"{model.label}: scoring", fitting)
        self._ready[model, members] = chosen, fitting(chosen)
        return fitting(chosen)

    def stop(self) -> None:
        """Make any scoring in another thread raise a `CancelledError` at its next batch."""
        self._forecaster.is_stopped = True

    def fit_spread(self, model: Model, members: Sequence[Params]) -> Spread:
        """Return the first member's spread, fitted on the validation windows."""

        def fitted(chosen: Model, load: Load) -> Spread:
            assert self._validation is not None
            stream = self._of_best(chosen, members, self._validation, load)
            scorers.run(stream, [scorer := SpreadScorer()])
            return scorer.spread()

        return self._within_memory(model, len(members), fitted)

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
            fitted: The first member's spread. Without one, no tiles are scored.
            progress: It is called with the number of windows in each batch that is done.

        Raises:
            DeviceMemoryError: If a device cannot hold even one window for one member.
        """
        horizons = np.resize([x.horizon or FUTURE for x in result.members], len(members)).tolist()

        def filled(chosen: Model, load: Load) -> Result:
            parts = dict[ScoreKey, Scores]()
            for name in self.tests:
                if name.swapped_maps and "saliency" not in model.reads:
                    for key in (ScoreKey(name), ScoreKey(name, kind="instants")):
                        parts[key] = parts[key._replace(test_set=name._replace(swapped_maps=False))]
                    if progress:
                        progress(self.tests[name].size)
                else:
                    done = self._run(name, chosen, members, horizons, fitted, load, progress)
                    parts |= _parts(name, done)
            example = self._example(chosen, members, load)
            return dataclasses.replace(result, parts=parts, example=example)

        return self.extras.stamped(self._within_memory(model, len(members), filled), model)

    def scored_forecasts(self, result: Result, forecasts: Mapping[TestSet, Forecasts]) -> Result:
        """Return a result with the scores of forecasts that have a row for each window of a set."""
        parts = dict[ScoreKey, Scores]()
        for name, made in forecasts.items():
            one = jax.tree.map(lambda x: x[0], made)
            own = self._metric_scorers(name, one, [FUTURE], ())
            scorers.run(self._forecaster.of_arrays(made, self.tests[name]), own)
            parts |= _parts(name, own)
            codes = self.extras.metrics.codes(one)
            parts[ScoreKey(name)] = parts[ScoreKey(name)]._replace(codes=codes)
        return dataclasses.replace(result, parts=parts)

    def _run(
        self,
        name: TestSet,
        model: Model,
        members: Sequence[Params],
        horizons: Sequence[int],
        fitted: Spread | None,
        load: Load,
        progress: Progress | None = None,
    ) -> list[MetricScorer | TileScorer]:
        """Score one test set. With swapped maps, only the whole audience's metrics are taken."""
        windows, shared = self.tests[name], self._tiled[name]
        sizes = self._audiences if model.reads_audience and not name.swapped_maps else ()
        metrics = self._metric_scorers(name, forecast_shapes(model), horizons, sizes)
        tiles = []
        if fitted and not name.swapped_maps:
            shapes, is_tried_alone = fitted.shapes(), 0 in sizes and "audience" in model.can_lack
            tiles = [TileScorer(shared, shapes, n) for n in (None, 0)[: 1 + is_tried_alone]]
        # Tiles are scored on some windows only, which therefore have batches of their own.
        every: list[MetricScorer | TileScorer] = [*metrics, *tiles]
        rest = np.setdiff1d(np.arange(windows.size), shared.tiled)
        for only, own in ((shared.tiled, every), (rest, metrics)):
            if len(only):
                stream = self._forecaster.of_model(model, members, windows, load, only, bool(sizes))
                scorers.run(stream, own, progress)
        return every

    def _metric_scorers(
        self, name: TestSet, forecast: Any, horizons: Sequence[int], sizes: Sequence[int]
    ) -> list[MetricScorer]:
        """Return the scorers of fovjax's metrics, of the smaller audiences' and of the user's."""
        scorer = functools.partial(MetricScorer, self.tests[name], horizons)
        timed = at_instants.columns_of(forecast)
        own, keep = self.extras.metrics, self.extras.per_window
        every, few = columns_for(self._alphas), columns_for(self._alphas, ("mse", "hit_rate"))
        found = [scorer(scorers.measure, {"seconds": every, "instants": timed}, per_window=keep)]
        if sizes:
            found.append(scorer(scorers.measure, {"seconds": few, "instants": timed}, sizes))
        if own.columns:
            found.append(scorer(own.measure, {"seconds": own.columns}, per_window=keep))
        return found

    def _choice(self, model: Model, members: int) -> choice.Choice:
        load = self._forecaster.load(model, members)
        sample = Sample(load.members, load.windows, self._forecaster.slots)
        brief = members * sum(x.size for x in self.tests.values()) < _BRIEF_WINDOWS
        return choice.Choice(model, self._kernels, sample, brief)

    def _within_memory(self, model: Model, members: int, work: Callable[[Model, Load], T]) -> T:
        """Do some work, and begin it again with half the load whenever memory runs out."""
        if compiling := self._compiling.get((model, members)):
            awaited(compiling)
        if (model, members) not in self._ready:
            chosen = self._choice(model, members).settled(f"{model.label}: scoring")
            self._ready[model, members] = chosen, self._forecaster.load(model, members)
        while True:
            chosen, load = self._ready[model, members]
            try:
                return work(chosen, load)
            except jax.errors.JaxRuntimeError as error:
                if not memory.is_exhausted(error):
                    raise
                if not (most := load.size // 2):
                    raise DeviceMemoryError(
                        f"{type(model).__name__} does not fit in a device's memory, even to score "
                        "one window at a time."
                    ) from error
            _log.info(f"Memory ran out, so scoring begins again with {most:,} forecasts at a time.")
            self._ready[model, members] = chosen, self._forecaster.load(model, members, most)

    def _of_best(
        self, model: Model, members: Sequence[Params], windows: WindowSet, load: Load
    ) -> Any:
        """Return a stream of forecasts that begin with the first member's.

        Where that wastes little, they come from the program that scores the test sets.
        """
        spare = len(self._audiences) * model.reads_audience * windows.size / load.windows
        if self.tests and spare <= _SPARE_BATCHES:
            return self._forecaster.of_model(model, members[: load.members], windows, load)
        alone = load._replace(members=1)
        return self._forecaster.of_model(model, members[:1], windows, alone, smaller=False)

    def _example(self, model: Model, members: Sequence[Params], load: Load) -> Example | None:
        """Return the true and predicted heatmaps of the first test set's middle window.

        The result is None if the model forecasts no heatmaps.
        """
        if not has(type(forecast_shapes(model)), "heatmaps"):
            return None
        windows = next(iter(self.tests.values()))
        middle = windows.only(np.array([windows.size // 2]))
        made = next(self._of_best(model, members, middle, load))
        arrays = jax.device_get((made.truths, made.of_first[None][0]))
        truth, forecast = jax.tree.map(lambda x: jnp.asarray(x[0]), arrays)
        true = jax.jit(heatmaps.draw)(truth)
        return Example(np.asarray(true), np.asarray(optional(forecast, "heatmaps")))


def _parts(name: TestSet, done: Sequence[MetricScorer | TileScorer]) -> dict[ScoreKey, Scores]:
    """Gather the scores of some scorers. Those under the same key get their columns joined."""
    parts = dict[ScoreKey, Scores]()
    for own, scores in (item for scorer in done for item in scorer.parts().items()):
        key = ScoreKey(name, *own)
        parts[key] = parts[key].beside(scores) if key in parts else scores
    return dict(sorted(parts.items(), key=lambda item: get_args(Kind).index(item[0].kind)))
