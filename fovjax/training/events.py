"""Logs a sweep's losses in TensorBoard's event files.

TensorBoard's own writers are not used, because they import TensorFlow wherever it is installed.
"""

import re
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from fovjax.training.recipe import Member
from fovjax.training.run import RunState


def new_file(folder: Path) -> Path:
    """Begin an event file in a folder, and return its path. Later files sort after it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{time.time():.6f}"
    _append(path, Event(wall_time=time.time(), file_version="brain.Event:2"))
    return path


def append_round(
    path: Path, members: Sequence[Member], state: RunState, step: int, rate: float
) -> None:
    """Add each member's losses in the last round to a file, and the `rate` in windows a second."""
    event = Event(wall_time=time.time(), step=step)
    event.summary.value.add(tag="windows_per_second", simple_value=rate)
    for kind in ("train_loss", "validation_loss"):
        losses = getattr(state, kind)[:, state.round[0] - 1]
        for member, loss in zip(members, losses, strict=True):
            if np.isfinite(loss):
                seed, learning_rate, horizon, settings = member.cells().values()
                tag = f"{kind}/seed_{seed}_lr_{learning_rate:g}_horizon_{horizon}"
                tag += re.sub(r"[^\w.-]", "_", f"_{settings}") if settings else ""
                event.summary.value.add(tag=tag, simple_value=loss)
    _append(path, event)


def _append(path: Path, event: Event) -> None:
    with path.open("ab") as file:
        RecordWriter(file).write(event.SerializeToString())
