"""Writes windows and reads predictions as NumPy files, for models that are not written in JAX."""

import functools
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fovjax import sphere
from fovjax._runtime import files
from fovjax.data.corpus import Corpus
from fovjax.data.protocol import WindowSet
from fovjax.data.windows import Address, gather_truth, gather_window
from fovjax.errors import InputError
from fovjax.evaluation.batches import batches
from fovjax.evaluation.forecasting import Forecasts
from fovjax.forecasts.maps import Heatmaps
from fovjax.forecasts.paths import Trajectories
from fovjax.forecasts.points import Moments
from fovjax.geometry import instants
from fovjax.geometry.frames import FPS, FUTURE
from fovjax.geometry.heatmaps import COLUMNS, ROWS

KEYS = ("video", "viewer", "viewing", "start")
_KINDS = ("mean", "heatmap", "directions")
_READS = ("others",)

Key = tuple[str, str, int, int]  # A window's values of `KEYS`, with `start` counted in frames.


def write_windows(path: Path, windows: WindowSet, protocol: str, with_future: bool) -> None:
    """Write an `.npz` file with all that a model may see of each window, and the window's keys.

    Args:
        path: The file to write.
        windows: The windows.
        protocol: The name of their protocol, which is stored with them.
        with_future: Whether to add each target's true future, to train on.
    """
    video, viewer, viewing, frame = map(np.array, zip(*_keys(windows), strict=True))
    content: dict[str, Any] = {"video": video, "viewer": viewer, "viewing": viewing}
    content |= {"start": frame / FPS, "protocol": np.array(protocol)}
    for batch in batches(windows):
        arrays = jax.device_get(_arrays(windows.corpus, batch.addresses, with_future))
        for name, x in arrays.items():
            if name not in content:
                content[name] = np.empty((windows.size, *x.shape[1:]), x.dtype)
            content[name][batch.indices] = x
    with files.replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **content)


def read_predictions(path: Path, windows: WindowSet) -> Forecasts:
    """Read the forecasts in an `.npz` file, and return them in the order of `windows`.

    The file's rows may be in any order. The result is `Moments`, `Heatmaps` or `Trajectories`, with
    one forecast for each window along the first axis.

    Raises:
        InputError: If a window is missing, repeated or unknown, or an array has a wrong shape or
            a value that no forecast can have.
    """
    content = _load(path)
    kinds = [kind for kind in _KINDS if kind in content]
    if missing := [key for key in KEYS if key not in content]:
        raise InputError(f"{path} has no array {missing[0]!r}. Copy it from the file of windows.")
    if len(kinds) != 1:
        raise InputError(
            f"{path} must have exactly one of the arrays 'mean', 'heatmap' and 'directions'."
        )
    keys, ahead = _keys_in(path, content), int(windows.corpus.ahead)
    rows = _rows(path, keys, _keys(windows))

    def checked(name: str, values: np.ndarray, *shape: int) -> np.ndarray:
        """Return an array in the windows' order, with its last lead time repeated up to 10 s."""
        rate = instants.PER_SECOND if name == "directions" else 1
        shapes = [(len(keys), rate * seconds, *shape) for seconds in (ahead, FUTURE)]
        if values.shape not in shapes or values.dtype.kind not in "fiub":
            raise InputError(
                f"{path}: {name} must be numbers of shape {shapes[0]}, "
                f"but is {values.dtype} of shape {values.shape}."
            )
        with np.errstate(over="ignore"):
            values = values[:, : rate * ahead].astype(np.float32)
        faults = {"is NaN or infinite": ~np.isfinite(values)}
        if name == "directions":
            faults["is a vector of zeros"] = ~values.any(axis=-1)
        elif name != "mean":
            faults["is negative"] = values < 0
        for fault, bad in faults.items():
            if bad.any():
                row, time = np.unravel_index(bad.argmax(), bad.shape)[:2]
                place = f"{_named(keys[row])}, {(time + 1) / rate:g} s ahead"
                raise InputError(f"{path}: {name} {fault} for {place}.")
        return values[rows][:, np.minimum(np.arange(rate * FUTURE), rate * ahead - 1)]

    if kinds == ["directions"]:
        given = content["directions"]
        several = given.swapaxes(0, 1) if given.ndim == 4 and given.size else [given]
        return _trajectories(np.stack([checked("directions", x, 3) for x in several], 1), windows)
    if kinds == ["heatmap"]:
        values = checked("heatmap", content["heatmap"], ROWS, COLUMNS)
        # Neither the centre nor the order of the bins depends on the scale.
        values *= 0.5 / np.maximum(values.max(axis=(2, 3), keepdims=True), 1e-30)
        return jax.device_get(jax.jit(jax.vmap(Heatmaps.from_values))(values))
    mean = checked("mean", content["mean"], 3)
    std = checked("std", content["std"], 3) if "std" in content else 0 * mean
    return Moments(np.concatenate([mean, std], axis=-1))  # type: ignore[arg-type]


def _trajectories(directions: np.ndarray, windows: WindowSet) -> Trajectories:
    """Prepend the target's present direction to each trajectory.

    If that direction is unknown, the trajectory's first direction is repeated instead.
    """
    present = jax.jit(jax.vmap(lambda corpus, x: gather_window(corpus, x, ()).present, (None, 0)))
    start = np.asarray(present(windows.corpus, windows.addresses))[:, None, None]
    directions = sphere.unit(directions / np.abs(directions).max(axis=-1, keepdims=True))
    start = np.where(start.any(axis=-1, keepdims=True), start, directions[:, :, :1])
    return Trajectories(np.concatenate([start, directions], axis=2))  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnums=2)
def _arrays(corpus: Corpus, addresses: Address, with_future: bool) -> dict[str, jax.Array]:
    def one(address: Address) -> dict[str, jax.Array]:
        window, truth = gather_window(corpus, address, _READS), gather_truth(corpus, address)
        future = {"future": truth.directions * truth.valid[..., None], "future_valid": truth.valid}
        return {
            "past": window.past.directions,
            "past_valid": window.past.valid,
            "others": window.others.moments,
            "others_valid": window.others.valid,
            **(future if with_future else {}),
        }

    return jax.vmap(one)(addresses)


def _keys(windows: WindowSet) -> list[Key]:
    columns = (x.tolist() for x in jax.device_get(windows.addresses))
    rows = zip(*columns, strict=True)
    return [(*windows.ids[own], now) for _, now, own in rows]


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as file:  # Without pickles, which would run code.
            return {name: file[name] for name in (*KEYS, *_KINDS, "std") if name in file}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an .npz file of plain arrays. Write it with numpy.savez, with text as "
            "str and not as objects."
        ) from error


def _keys_in(path: Path, content: dict[str, np.ndarray]) -> list[Key]:
    for name in KEYS:
        if content[name].ndim != 1 or len(content[name]) != len(content["video"]):
            raise InputError(
                f"{path}: {name} has the shape {content[name].shape}, and not one value a row."
            )
    for name in ("viewing", "start"):
        if content[name].dtype.kind not in "fiu" or not np.isfinite(content[name]).all():
            raise InputError(f"{path}: {name} must be finite numbers.")
    video, viewer = (content[name].astype(str).tolist() for name in ("video", "viewer"))
    frame = np.rint(content["start"].astype(float) * FPS).astype(int).tolist()
    return list(zip(video, viewer, content["viewing"].astype(int).tolist(), frame, strict=True))


def _rows(path: Path, given: list[Key], wanted: list[Key]) -> list[int]:
    """Return the row of the file that holds each wanted key."""
    known, rows = set(wanted), dict[Key, int]()
    for row, key in enumerate(given):
        if key not in known:
            raise InputError(
                f"{path}: row {row} is for {_named(key)}, which is unknown in this test set under "
                "this protocol."
            )
        if key in rows:
            raise InputError(f"{path}: row {row} is repeated from row {rows[key]}: {_named(key)}.")
        rows[key] = row
    if missing := [key for key in wanted if key not in rows]:
        raise InputError(
            f"{path}: {len(missing):,} of {len(wanted):,} windows are missing. "
            f"The first is {_named(missing[0])}."
        )
    return [rows[key] for key in wanted]


def _named(key: Key) -> str:
    return f"video {key[0]!r}, viewer {key[1]!r}, viewing {key[2]}, start {key[3] / FPS:g}"
