"""The `Trace`, which holds one viewer's head directions as they were logged, at any rate."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fovjax import sphere
from fovjax.data.viewing import MAX_SECONDS, Track, resample
from fovjax.errors import InputError
from fovjax.traces import conventions, passes
from fovjax.traces.options import Convention, checked

_STRAY_SHARE = 0.25  # A trace with a larger share of latitudes past the poles has been misread.


class Trace:
    """Records where one viewer looked during one pass through one video.

    Samples may come in any order and at any rate. Samples with the same time are averaged. A
    latitude past a pole is folded over to the far side.

    Args:
        time: The time of each sample, in seconds since the video began.
        lon: The longitude of each sample, in degrees right of the picture's centre.
        lat: The latitude of each sample, in degrees above the horizon.
        viewer: The person's id, which is converted to a string.

    Attributes:
        time: The times in seconds, strictly increasing.
        lon: The longitudes in degrees, in [-180, 180).
        lat: The latitudes in degrees.
        viewer: The person's id or None. The id keeps a person out of their own audience.

    Raises:
        InputError: If the arrays differ in length or hold anything but finite numbers, a time is
            beyond 24 hours, the latitudes are implausible, or the samples hold two passes over one
            stretch of video.
    """

    def __init__(self, time: ArrayLike, lon: ArrayLike, lat: ArrayLike, viewer: Any = None) -> None:
        time, lon, lat = _columns(time=time, lon=lon, lat=lat)
        if len(time) and np.abs(time).max() > MAX_SECONDS:
            raise InputError(
                f"A time of {np.abs(time).max():g} is past the limit of {MAX_SECONDS} s. "
                "Times are seconds since the video began."
            )
        conventions.check_angles(lat)
        check_latitudes(lat, _STRAY_SHARE)
        if (np.diff(time) <= 0).any():
            time, lon, lat = _sort_and_average(time, lon, lat)
        lat = np.where(np.abs(lat) > 180, sphere.wrap(lat), lat)
        over = np.abs(lat) > 90
        if over.any():  # The head has tipped over the pole and looks down the far side.
            lon, lat = lon + 180 * over, np.where(over, sphere.wrap(180 - lat), lat)
        self.time, self.lon, self.lat = time, sphere.wrap(lon), lat
        self.viewer = None if viewer is None else str(viewer)

    @classmethod
    def from_angles(
        cls, time: ArrayLike, yaw: ArrayLike, pitch: ArrayLike, viewer: Any = None, **options: Any
    ) -> "Trace":
        """Make a trace from yaw and pitch, or from fractions of the picture's width and height.

        Args:
            time: The time of each sample, in seconds unless `time_unit` is given.
            yaw: The horizontal angle of each sample.
            pitch: The vertical angle of each sample.
            viewer: The person's id.
            **options: Fields of `Convention`. They must settle `unit`, `positive_yaw`,
                `positive_pitch` and `center`, either directly or through a `preset`.

        Returns:
            The trace, in fovjax's coordinates.

        Raises:
            InputError: If an option is missing or wrong, or `Trace` refuses the samples.
        """
        angles = np.stack(_columns(yaw=yaw, pitch=pitch), axis=-1)
        return cls._converted("angles", time, angles, viewer, options)

    @classmethod
    def from_quaternions(
        cls, time: ArrayLike, quaternions: ArrayLike, viewer: Any = None, **options: Any
    ) -> "Trace":
        """Make a trace from the head's rotations.

        Args:
            time: The time of each sample, in seconds unless `time_unit` is given.
            quaternions: One row of x, y, z, w for each sample.
            viewer: The person's id.
            **options: Fields of `Convention`, which must include `preset` or `axes`.

        Returns:
            The trace, in fovjax's coordinates.

        Raises:
            InputError: If an option is missing or wrong, a row is zero or not four numbers, or
                `Trace` refuses the samples.
        """
        return cls._converted("quaternion", time, _rows(quaternions, 4), viewer, options)

    @classmethod
    def from_vectors(
        cls, time: ArrayLike, vectors: ArrayLike, viewer: Any = None, **options: Any
    ) -> "Trace":
        """Make a trace from view directions.

        Args:
            time: The time of each sample, in seconds unless `time_unit` is given.
            vectors: One row of x, y, z for each sample. It need not have unit length.
            viewer: The person's id.
            **options: Fields of `Convention`, which must include `preset` or `axes`.

        Returns:
            The trace, in fovjax's coordinates.

        Raises:
            InputError: If an option is missing or wrong, a row is zero or not three numbers, or
                `Trace` refuses the samples.
        """
        return cls._converted("vector", time, _rows(vectors, 3), viewer, options)

    @classmethod
    def _converted(
        cls, form: str, time: ArrayLike, values: np.ndarray, viewer: Any, options: dict[str, Any]
    ) -> "Trace":
        convention = checked(Convention, options)
        seconds = _numbers("time", time) / convention.ticks
        return cls(seconds, *conventions.to_lonlat(form, values, convention), viewer)

    def track(self, first: int = 0, samples: slice = slice(None)) -> Track:
        """Resample the trace to 30 frames a second.

        Args:
            first: The frame of the video with which the track begins.
            samples: The samples to use, of which there must be at least one.

        Returns:
            The frames from `first` up to the last of those samples.
        """
        directions = sphere.from_lonlat(self.lon[samples], self.lat[samples])
        return resample(self.time[samples], directions, first)

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        span = f" from {self.time[0]:g} to {self.time[-1]:g} s" if len(self) else ""
        return f"<Trace of viewer {self.viewer!r}: {len(self)} samples{span}>"


def check_latitudes(lat: Float[np.ndarray, " samples"], share: float) -> None:
    """Check that few of some latitudes, in degrees, lie past the poles.

    A head may tip over a pole now and then, but many such values mean that the log was misread.

    Raises:
        InputError: If more than two latitudes, and more than `share` of them, lie past a pole.
    """
    count = np.count_nonzero(np.abs(lat) > 90.5)
    if count > max(share * len(lat), 2):
        raise InputError(
            f"{count:,} of {len(lat):,} latitudes lie past the poles. Are the two angles swapped? "
            "If they count down from the top, give horizon=90 and positive_pitch=down."
        )


def check_one_pass(time: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> None:
    """Check that samples, in the order they were logged, come from a single pass.

    Times are in seconds, and angles in degrees.

    Raises:
        InputError: If sorting them by time would interleave two passes over one stretch of video.
    """
    when = passes.second_pass(time, sphere.from_lonlat(lon, lat))
    if when is not None:
        raise InputError(
            f"There are two passes over the stretch at {when:g} s. Keep them apart: as two traces "
            "or, in a table, with a `viewing` column."
        )


def _sort_and_average(time: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, ...]:
    check_one_pass(time, lon, lat)
    order = np.lexsort([lat, lon, time])  # The result must not depend on the samples' order.
    time, lon, lat = time[order], lon[order], lat[order]
    first = np.flatnonzero(np.diff(time, prepend=-np.inf))
    last = np.append(first[1:], len(time)) - 1
    same = (lon[first] == lon[last]) & (lat[first] == lat[last])
    mean_lon, mean_lat = sphere.to_lonlat(np.add.reduceat(sphere.from_lonlat(lon, lat), first))
    return time[first], np.where(same, lon[first], mean_lon), np.where(same, lat[first], mean_lat)


def _columns(**columns: ArrayLike) -> list[np.ndarray]:
    arrays = [np.atleast_1d(_numbers(name, values)) for name, values in columns.items()]
    if arrays[0].ndim > 1 or len({x.shape for x in arrays}) > 1:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in zip(columns, arrays, strict=True))
        raise InputError(f"Each sample needs one value of each, but the shapes are {shapes}.")
    return arrays


def _rows(values: ArrayLike, width: int) -> np.ndarray:
    rows = np.atleast_2d(_numbers("the rows", values))
    rows = rows if rows.size else rows.reshape(0, width)
    if rows.shape[1:] != (width,):
        raise InputError(f"Each sample needs a row of {width} numbers, not the shape {rows.shape}.")
    return rows


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.array(values, np.float64)  # Copy, because a player reuses its buffers.
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from None
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0][0]
        raise InputError(f"Sample {index} of {name} is not a finite number. Leave it out.")
    return array
