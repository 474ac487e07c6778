"""Makes every member's forecasts for every size of audience, a batch of windows at a time.

Gathering and forecasting are separate programs. The first depends on the corpus and not on the
model, and the second on the model and not on the corpus, so each is compiled as seldom as can be.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import devices
from fovjax.data.corpus import Corpus
from fovjax.data.protocol import WindowSet
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.windows import Address, Field, Subset, Window, gather_truth, gather_window
from fovjax.evaluation.batches import Batch, batches
from fovjax.forecasts.situation import Situation
from fovjax.geometry.frames import Frames
from fovjax.models.base import Model, Params, convolves, forecast, revision, side_by_side

Forecasts = Any  # A `Forecast` whose arrays have more leading axes.

EVERYONE = 2**30  # The size of an audience that is not cut.
_FEW_WINDOWS = 16  # Sets that have no more than this for each device get smaller batches.
_BRIEF_FORECASTS = 100_000  # On fewer, a thorough compilation costs more time than it saves.
_SLOTS_AT_ONCE = 512  # Members side by side, times the slots of a window. It bounds their memory.


class Audiences(NamedTuple):
    """The parts of a window that depend on the size of its audience.

    For each size, `present` says which slots of other viewers are kept, and `heatmap` is the
    average heatmap of those viewers.
    """

    present: Bool[Array, "*batch sizes slots"]
    heatmap: Float[Array, "*batch sizes seconds 18 36"]


class Forecasted(NamedTuple):
    """A batch with its forecasts.

    Attributes:
        batch: The windows.
        truths: Their true futures.
        whole: The forecasts with the whole audience, as [places, members].
        smaller: Those with each smaller audience, as [places, sizes * members], or None.
        situations: The windows' situations with the whole audience, as far as the model sees them.
        alone: The same with no audience.
    """

    batch: Batch
    truths: Frames
    whole: Forecasts
    smaller: Forecasts | None
    situations: Situation
    alone: Situation


class Forecaster:
    """Runs models on some sets of windows, in batches whose shapes are the same for all sets."""

    def __init__(self, sets: Sequence[WindowSet], audiences: Sequence[int] = ()) -> None:
        """Put the sets' corpora on the devices.

        Args:
            sets: Every set of windows that will be forecast.
            audiences: The sizes to cut the audience to, beside leaving it whole.
        """
        self._sizes = np.array([EVERYONE, *np.minimum(audiences, EVERYONE)], np.int32)
        self._slots = max(windows.corpus.rosters.shape[1] for windows in sets)
        self._windows = sum(windows.size for windows in sets)
        self._few = max(x.size for x in sets) <= _FEW_WINDOWS * devices.local_count()
        self._placed = {id(x.corpus): (x.corpus, devices.on_every_device(x.corpus)) for x in sets}

    def forecasts(
        self, model: Model, members: Sequence[Params], windows: WindowSet, smaller: bool = True
    ) -> Iterator[Forecasted]:
        """Yield each batch's forecasts, which stay on the devices.

        Every model is given the same random others in a window. Without `smaller`, or for a model
        that reads no audience, there are forecasts for the whole audience alone.
        """
        stacked = devices.on_every_device(jax.tree.map(lambda *x: np.stack(x), *members))
        # The others' moments are cheap to gather, so most models can share one program for it.
        reads = tuple(sorted({"others", *model.reads}))
        sizes = len(self._sizes) if smaller and model.reads_audience else 1
        gathered_sizes = self._sizes[:sizes] if "others_heatmap" in reads else self._sizes
        shared = self._placed[id(windows.corpus)][1], gathered_sizes
        brief = self._windows * len(members) * sizes < _BRIEF_FORECASTS and not convolves(model)
        brief |= devices.platform() != "cpu"  # An accelerator scores in less time than it tunes.
        for batch in batches(windows, self.batch_size(model), model.shares_audience):
            *gathered, truths, situations, alone = _gather(
                shared, batch.addresses, reads, self._slots
            )
            static = model, revision(model), len(members), sizes, batch.targets
            whole, cut = _forecast(stacked, gathered, *static, brief=brief)
            seen = situations if "others" in model.reads else alone
            yield Forecasted(batch, truths, whole, cut, seen, alone)

    def batch_size(self, model: Model) -> int:
        """Return how many windows each device takes at once."""
        if self._few:
            return min(model.windows_at_once, _FEW_WINDOWS)
        on_cpu = devices.platform() == "cpu"
        return model.windows_at_once if on_cpu else max(model.windows_at_once, _FEW_WINDOWS)


@devices.WindowProgram
def _gather(
    shared: tuple[Corpus, Int[Array, " sizes"]],
    addresses: Address,
    reads: tuple[Field, ...],
    slots: int,
) -> tuple[Window, Audiences, Frames, Situation, Situation]:
    corpus, sizes = shared

    def one(address: Address) -> tuple[Window, Audiences, Frames, Situation, Situation]:
        key = jax.random.fold_in(jax.random.key(address.now), address.viewing)

        def cut_to(size: Int[Array, ""]) -> tuple[Window, Audiences]:
            window = gather_window(corpus, address, reads, erase=False, subset=Subset(size, key))
            others = jax.tree.map(lambda x: _padded(x, slots), window.others)
            varying = Audiences(others.present, window.others_heatmap)
            window = window._replace(others=others)
            return _with(window, jax.tree.map(lambda x: jnp.zeros(0, x.dtype), varying)), varying

        window, audiences = jax.vmap(cut_to, out_axes=(None, 0))(sizes)
        situation = Situation.of(_with(window, jax.tree.map(lambda x: x[0], audiences)))
        return window, audiences, gather_truth(corpus, address), situation, situation.alone()

    return jax.vmap(one)(addresses)


@devices.WindowProgram
def _forecast(
    stacked: Params,
    gathered: Sequence[Any],
    model: Model,
    _revision: int,
    members: int,
    sizes: int,
    targets: int,
) -> tuple[Forecasts, Forecasts | None]:
    rows = len(gathered[0].time) // targets
    windows, audiences = jax.tree.map(lambda x: x.reshape(rows, targets, *x.shape[1:]), gathered)
    audiences = jax.tree.map(lambda x: x[:, :, :sizes], audiences)
    of_rows = jax.tree.map(lambda x: x[:, 0], windows.others)

    def of_member(params: Params) -> Forecasts:
        def one(others: Any, window: Window, audience: Audiences) -> Forecasts:
            window = _with(window._replace(others=others), audience)
            others = window.others if model.shares_audience else window.others.erased()
            if "others" not in model.reads:
                others = jax.tree.map(lambda x: x[:0], others)
            return forecast(model, params, window._replace(others=others))

        # `vmap` does once what does not depend on its axis: the encoder for all sizes of audience,
        # and the encoding of the others for all targets of a moment.
        over_sizes = jax.vmap(one, in_axes=(None, None, 0))
        return jax.vmap(jax.vmap(over_sizes, in_axes=(None, 0, 0)))(of_rows, windows, audiences)

    slots = max(audiences.present.shape[-1], MAX_OTHERS)
    group = max(_SLOTS_AT_ONCE // slots, 1) if side_by_side(model, devices.platform()) else 1
    every = devices.in_groups(lambda x: of_member(x[0]), (stacked, jnp.arange(members)), group)
    # From [members, rows, targets, sizes] to [places, sizes * members].
    shape = rows * targets, sizes * members
    every = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 3).reshape(*shape, *x.shape[4:]), every)
    whole = jax.tree.map(lambda x: x[:, :members], every)
    return whole, jax.tree.map(lambda x: x[:, members:], every) if sizes > 1 else None


def _with(window: Window, audience: Audiences) -> Window:
    others = window.others._replace(present=audience.present)
    return window._replace(others=others, others_heatmap=audience.heatmap)


def _padded(x: Array, slots: int) -> Array:
    return jnp.pad(x, [(0, slots - len(x))] + [(0, 0)] * (x.ndim - 1))
