"""Makes the stream of forecasts that is scored, from a model or from arrays that a file held.

Gathering windows and forecasting are two programs. The first depends only on the corpus, and the
second only on the model, so each is compiled as seldom as can be. Named inputs are gathered in the
second, where XLA copies only the steps that the model uses.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import devices, groups, sharded
from fovjax._runtime.compilation import Effort
from fovjax.data.corpus import Corpus, with_one_shape
from fovjax.data.inputs import PackedInput
from fovjax.data.model_input import AUDIENCE_FIELDS, EVERY_SECOND, Window, within_history
from fovjax.data.protocol import WindowSet
from fovjax.data.windows import Address, Subset, gather_inputs, gather_truth, gather_window
from fovjax.evaluation.batches import Batch, batches
from fovjax.forecasts.situation import Situation
from fovjax.geometry.frames import Frames
from fovjax.models.base import Model, Params, forecast
from fovjax.models.tracing import convolves, revision, side_by_side

Forecasts = Any  # A `Forecast` whose arrays have more leading axes.
Members = Mapping[int, Params]  # Members' parameters by their index in the sweep, the best first.

_EVERYONE = 2**30  # The size of an audience that is not cut.
_FEW_WINDOWS = 16  # Sets that have no more than this for each device get smaller batches.
_ACCELERATED = 8  # An accelerator takes up to this many times a CPU's windows at once.
_CPU_MEMBERS = 8  # A CPU scores this many members at once, whose forecasts fit in its cache.
_MOST_FORECASTS = 2**16  # Windows times members at once. More would not keep a GPU any busier.
_BRIEF_FORECASTS = 100_000  # On fewer, a thorough compilation costs a CPU more time than it saves.


class Load(NamedTuple):
    """How many windows and members a device forecasts at once, and the compiler's effort for it."""

    model: Model
    windows: int
    members: int
    effort: Effort

    @property
    def size(self) -> int:
        """The windows times the members."""
        return self.windows * self.members


class Step(NamedTuple):
    """One item of a stream: a batch of windows with some members' forecasts, on the devices.

    Attributes:
        batch: The windows and the members. The arrays below may be padded with more members.
        truths: The windows' true futures.
        presents: Each window's `Window.present`.
        whole: The forecasts with the whole audience, as [windows, 1, members].
        smaller: The forecasts with each smaller audience, as [windows, audiences, members], or
            None.
        of_best: The best member's forecasts and their `Situation`s. The key is None for the whole
            audience, and 0 for no audience. It is empty if the step lacks that member.
        effort: How hard the compiler should optimise the programs that score these forecasts.
    """

    batch: Batch
    truths: Frames
    presents: Any
    whole: Forecasts
    smaller: Forecasts | None
    of_best: Mapping[int | None, tuple[Forecasts, Situation]]
    effort: Effort = Effort.QUICK


class _Audiences(NamedTuple):
    """For each size of audience, the slots of others that are kept, and their average heatmap."""

    present: Bool[Array, "*batch sizes slots"]
    heatmap: Float[Array, "*batch sizes seconds 18 36"]


class Forecaster:
    """Forecasts some sets of windows, in batches whose shapes are the same for all sets.

    Attributes:
        slots: The number of slots for other viewers in every window.
        is_stopped: Once another thread sets it, every stream raises a `CancelledError`.
    """

    def __init__(self, sets: Sequence[WindowSet], audiences: Sequence[int] = ()) -> None:
        """Put the corpora of `sets` on the devices. `audiences` are the smaller audience sizes."""
        self._sizes = np.array([_EVERYONE, *np.minimum(audiences, _EVERYONE)], np.int32)
        self.slots = max(windows.corpus.rosters.shape[1] for windows in sets)
        self.is_stopped = False
        self._windows = sum(windows.size for windows in sets)
        self._largest = max(windows.size for windows in sets) / sharded.local_count()
        # The corpora are kept, so that no other object takes the id of a part of one.
        self._corpora = {_identity(x.corpus): x.corpus.with_lead(None) for x in sets}
        placed = sharded.on_every_device(with_one_shape(list(self._corpora.values())))
        self._placed = dict(zip(self._corpora, placed, strict=True))

    def load(self, model: Model, members: int, most: int = _MOST_FORECASTS) -> Load:
        """Return the load for a sweep, with no more than `most` windows times members.

        The members are reduced before the windows, so that models can share a size of batch.
        """
        platform, usual = devices.platform(), model.windows_at_once
        sizes = [min(usual, _FEW_WINDOWS), usual] + [_ACCELERATED * usual] * (platform != "cpu")
        windows = next((size for size in sizes if size >= self._largest), sizes[-1])
        windows = min(windows, 1 << most.bit_length() - 1)
        forecasts = self._windows * members * (len(self._sizes) if model.reads_audience else 1)
        group, effort = most // windows, Effort.QUICK  # On an accelerator, tuning never pays off.
        if convolves(model):
            group, effort = 1, Effort.CONVOLUTIONS
        elif platform == "cpu" and forecasts >= _BRIEF_FORECASTS:
            group, effort = min(group, _CPU_MEMBERS), Effort.FULL
        elif platform == "cpu":
            group = 1  # All models then share the programs of the metrics.
        return Load(model, windows, groups.evened(members, group), effort)

    def of_model(
        self,
        load: Load,
        members: Members,
        windows: WindowSet,
        only: np.ndarray | None = None,
        smaller: bool = True,
    ) -> Iterator[Step]:
        """Yield a model's forecasts of each batch, for `load.members` of its members at a time.

        Args:
            load: The model, and the size of a step.
            members: The members to forecast with.
            windows: One of the forecaster's sets.
            only: The increasing indices of the windows to take. By default all are taken.
            smaller: Whether a model that reads the audience also forecasts with each smaller size
                of audience. Every model is given the same random other viewers in a window.
        """
        model, indices, stacks = load.model, tuple(members), {}
        for own in (indices[k : k + load.members] for k in range(0, len(indices), load.members)):
            padded = (members[k] for k in np.resize(own, load.members))
            stacks[own] = sharded.on_every_device(jax.tree.map(lambda *x: np.stack(x), *padded))
        sizes = self._sizes if smaller and model.reads_audience else self._sizes[:1]
        # The others' moments are cheap to gather, so most models can share one program for it.
        reads = tuple(x for x in AUDIENCE_FIELDS if x in ("others", *model.reads))
        gathered_sizes = sizes if "others_heatmap" in reads else self._sizes
        corpus, drawn = self._corpus_of(windows), model.heatmap_seconds
        shared, named = (corpus.reading(()), gathered_sizes), corpus.reading(model.reads).inputs
        measuring = Effort.FULL if load.effort is Effort.FULL else Effort.QUICK
        for batch in batches(windows, load.windows, model.shares_audience, only):
            *gathered, truths, with_others, alone = _gather(shared, batch.addresses, reads, drawn)
            situation = with_others if "others" in model.reads else alone
            static = model, revision(model), load.members, tuple(sizes.tolist()), batch.targets
            for own, stacked in stacks.items():
                if self.is_stopped:
                    raise CancelledError
                arrays = (stacked, named, corpus.history), (*gathered, batch.addresses)
                whole, cut, best, lone = _forecast(*arrays, *static, effort=load.effort)
                of_best = {None: (best, situation), 0: (lone, alone)} if indices[0] in own else {}
                batch = batch._replace(members=own)
                yield Step(batch, truths, alone.present, whole, cut, of_best, measuring)

    def of_arrays(self, forecasts: Forecasts, windows: WindowSet) -> Iterator[Step]:
        """Yield forecasts that are on the host, with one for each window along their first axis."""
        shared = self._corpus_of(windows).reading(()), self._sizes
        for batch in batches(windows):
            _, _, truths, _, alone = _gather(shared, batch.addresses, ("others",), EVERY_SECOND)
            own = jax.tree.map(lambda x, k=batch.indices: np.asarray(x)[k, None, None], forecasts)
            yield Step(batch, truths, alone.present, own, None, {})

    def _corpus_of(self, windows: WindowSet) -> Corpus:
        placed = self._placed[_identity(windows.corpus)]
        return placed._replace(audience_lead=windows.corpus.audience_lead)


def _identity(corpus: Corpus) -> tuple[int, int]:
    """Return a key that corpora share if they differ only in their `audience_lead`."""
    return id(corpus.directions), id(corpus.inputs)


@sharded.WindowProgram
def _gather(
    shared: tuple[Corpus, Int[Array, " sizes"]],
    addresses: Address,
    reads: tuple[str, ...],
    drawn: range,
) -> tuple[Window, _Audiences, Frames, Situation, Situation]:
    """Return each window, its `_Audiences`, its truth, and its situation with and without others.

    The fields that depend on the audience's size are left empty. `_with_audience` fills them in.
    """
    corpus, sizes = shared

    def one(address: Address) -> tuple[Window, _Audiences, Frames, Situation, Situation]:
        key = jax.random.fold_in(jax.random.key(address.now), address.viewing)

        def cut_to(size: Int[Array, ""]) -> tuple[Window, _Audiences]:
            window = gather_window(
                corpus, address, reads, erase=False, subset=Subset(size, key), drawn=drawn
            )
            varying = _Audiences(window.others.present, window.others_heatmap)
            return _with_audience(
                window, jax.tree.map(lambda x: jnp.zeros(0, x.dtype), varying)
            ), varying

        window, audiences = jax.vmap(cut_to, out_axes=(None, 0))(sizes)
        situation = Situation.of(_with_audience(window, jax.tree.map(lambda x: x[0], audiences)))
        return window, audiences, gather_truth(corpus, address), situation, situation.alone()

    return jax.vmap(one)(addresses)


@sharded.WindowProgram
def _forecast(
    shared: tuple[Params, Mapping[str, PackedInput], Float[Array, ""]],
    gathered: Sequence[Any],
    model: Model,
    _revision: int,
    members: int,
    sizes: tuple[int, ...],
    targets: int,
) -> tuple[Forecasts, ...]:
    """Forecast a batch with each member and each audience size.

    `shared` has the members' stacked parameters, the corpus's inputs and its `history`. `gathered`
    has the windows, their `_Audiences` and their addresses.

    The results are `Step.whole`, `Step.smaller`, and the first member's forecasts with the whole
    audience and with no audience. The last is None unless `sizes` has 0.
    """
    (stacked, inputs, history), (windows, audiences, addresses) = shared, gathered
    named = jax.vmap(lambda x: within_history(gather_inputs(inputs, x), history))(addresses)
    rows, given = len(windows.time) // targets, (windows._replace(inputs=named), audiences)
    windows, audiences = jax.tree.map(lambda x: x.reshape(rows, targets, *x.shape[1:]), given)
    audiences = jax.tree.map(lambda x: x[:, :, : len(sizes)], audiences)
    of_rows = jax.tree.map(lambda x: x[:, 0], windows.others)

    def of_member(params: Params) -> Forecasts:
        def one(others: Any, window: Window, audience: _Audiences) -> Forecasts:
            window = _with_audience(window._replace(others=others), audience)
            others = window.others if model.shares_audience else window.others.erased()
            if "others" not in model.reads:
                others = jax.tree.map(lambda x: x[:0], others)
            return forecast(model, params, window._replace(others=others))

        # `vmap` does once what does not depend on its axis: the encoder for all sizes of audience,
        # and the encoding of the others for all targets at one time of a video.
        over_sizes = jax.vmap(one, in_axes=(None, None, 0))
        return jax.vmap(jax.vmap(over_sizes, in_axes=(None, 0, 0)))(of_rows, windows, audiences)

    group = members if side_by_side(model, devices.platform()) else 1
    every = groups.in_groups(lambda x: of_member(x[0]), (stacked, jnp.arange(members)), group)
    shape = rows * targets, len(sizes), members  # From [members, rows, targets, sizes].
    every = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 3).reshape(*shape, *x.shape[4:]), every)

    def part(*index: Any) -> Forecasts:
        return jax.tree.map(lambda x: x[:, *index], every)

    smaller = part(slice(1, None)) if len(sizes) > 1 else None
    return part(slice(1)), smaller, part(0, 0), part(sizes.index(0), 0) if 0 in sizes else None


def _with_audience(window: Window, audience: _Audiences) -> Window:
    others = window.others._replace(present=audience.present)
    return window._replace(others=others, others_heatmap=audience.heatmap)
