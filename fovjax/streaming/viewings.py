"""Joins the samples of a client's requests into a viewing, which may be added to an audience."""

import collections
import contextlib
import dataclasses
import logging
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from fovjax._runtime import files
from fovjax.errors import InputError
from fovjax.serving.audience import Audience
from fovjax.serving.predictor import Predictor
from fovjax.serving.session import Session
from fovjax.traces.trace import Trace

FOLDER = "viewings"
UNITS: Any = {"unit": "degrees", "time_unit": "s"}  # Those of a request, so that none is doubted.
IDLE_SECONDS = 60  # A viewing ends when its client has sent nothing for so long.

_MOST_OPEN, _MOST_ROWS = 10_000, 10_000_000  # Beyond either, the longest idle viewing ends.
_COLUMNS = ["time", "lon", "lat"]

_log = logging.getLogger(__name__)

Samples = Float[np.ndarray, "_ 3"]


@dataclasses.dataclass
class _Viewing:
    session: Session | None  # The sharing session of a live audience.
    pieces: list[Samples]  # The samples to record.
    last: Samples  # The newest sample, as a single row.
    heard: float = 0.0


class Viewings:
    """The viewings of one video that are under way.

    Args:
        predictor: The model.
        audience: The video's audience.
        live: Whether a viewing joins the audience while it is under way.
        folder: Where to save each viewing, which then joins the audience for good. None keeps none.
    """

    def __init__(
        self, predictor: Predictor, audience: Audience, live: bool, folder: Path | None
    ) -> None:
        self._predictor, self._audience = predictor, audience
        self._live, self._folder = live, folder
        self._open, self._rows = collections.OrderedDict[str, _Viewing](), 0

    def add(self, viewer: str, samples: Samples) -> None:
        """Take in the samples of a request that come after those of the viewer's last request."""
        if viewer not in self._open:
            shared = None
            if self._live:
                shared = self._predictor.session(self._audience, viewer, share=True, **UNITS)
            self._open[viewer] = _Viewing(shared, [], np.full((1, 3), np.inf))
        self._open.move_to_end(viewer)
        viewing = self._open[viewer]
        known = np.isclose(samples, viewing.last, 0, 0, equal_nan=True).all(axis=1).nonzero()[0]
        new = samples[known.max(initial=-1) + 1 :].copy()
        viewing.last, viewing.heard = samples[-1:].copy(), time.monotonic()
        if self._folder and len(new):
            viewing.pieces.append(new)
            self._rows += len(new)
        if viewing.session:
            with contextlib.suppress(InputError):  # Samples that are refused are not shared.
                viewing.session.add(*new.T)
        if len(self._open) > _MOST_OPEN or self._rows > _MOST_ROWS:
            self.end_one(idle=0)

    def end_one(self, idle: int | float) -> bool:
        """End the longest idle viewing if it has been so for `idle` seconds, and say if it has."""
        if not self._open or next(iter(self._open.values())).heard > time.monotonic() - idle:
            return False
        viewer, viewing = self._open.popitem(last=False)
        if self._folder and viewing.pieces:
            self._rows -= len(samples := np.concatenate(viewing.pieces))
            try:
                self._audience.add(_trace(samples, viewer))
                _save(self._folder, viewer, samples)
            except (InputError, OSError) as error:
                _log.warning("A viewing was not saved in %s: %s", self._folder, error)
        return True


def recorded(folder: Path) -> Iterator[Trace]:
    """Yield the viewings that have been saved in a folder, or raise an `InputError`."""
    for path in sorted(folder.glob("*.parquet")):
        import pandas as pd  # A server without recordings starts sooner without it.

        try:
            table = pd.read_parquet(path)
            yield _trace(table[_COLUMNS].to_numpy(), table["viewer"][0])
        except (ValueError, KeyError) as error:
            raise InputError(f"{path} is not a recorded viewing: {error}") from None


def _trace(samples: Samples, viewer: str) -> Trace:
    return Trace(samples[:, 0], samples[:, 1], samples[:, 2], viewer)


def _save(folder: Path, viewer: str, samples: Samples) -> None:
    """Write a viewing as a trace table of its own, so that several servers may share the folder."""
    import pandas as pd

    table = pd.DataFrame(samples, columns=_COLUMNS).assign(video=folder.parent.name, viewer=viewer)
    with files.replacing(folder / f"{secrets.token_hex(12)}.parquet") as partial:
        partial.touch(0o600)  # Where people looked is personal data.
        table.to_parquet(partial)
