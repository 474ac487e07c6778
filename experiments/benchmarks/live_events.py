"""Plays a simulated live event, in which every session shares its samples with the audience."""

import itertools
from collections.abc import Iterator

import numpy as np
import psutil

import fovjax
from experiments.benchmarks import workload
from experiments.benchmarks.bench import Row
from experiments.benchmarks.timing import summary, timed
from fovjax import Prediction, Session, sphere

VIEWERS, GROUP = 1000, 40  # The sessions, and how many of them ask for a plan at the same moment.
RATE, SEGMENT, BUFFER = 30, 2, 3  # Samples a second, and the seconds of a segment and before it.
MOST_DELAY, STAY = 10, 300  # The longest delay behind the event, and the mean stay, in seconds.

_LOOP = 60 * RATE  # Each viewer repeats a trace of so many samples.


class Event:
    """The sessions of a live event. Each has a delay, and is sooner or later replaced by another.

    Args:
        most_delay: The most seconds by which a viewer is behind the event.
        by_sample: Whether players report each sample as it is taken, and not a segment's at once.
    """

    def __init__(self, most_delay: int = MOST_DELAY, by_sample: bool = False) -> None:
        self._model, self._audience, self._rng = (
            fovjax.load(),
            fovjax.Audience(),
            np.random.default_rng(0),
        )
        directions = [x.track.directions for x in workload.viewings(0, 50, _LOOP // RATE)]
        self._angles = np.array(sphere.to_lonlat(np.stack(directions)), float)
        self._sizes = (1e4 * self._rng.lognormal(0, 0.5, (6, 12, 1)) * 2 ** np.arange(5)).round()
        self._delays = self._rng.integers(0, most_delay * RATE + 1, VIEWERS).tolist()
        self._frame, self._by_sample, self._ids = MOST_DELAY * RATE, by_sample, itertools.count()
        self._sessions = [self._joined() for _ in range(VIEWERS)]
        self._sent = [self._frame - delay for delay in self._delays]

    def segment(self, batched: bool = True) -> None:
        """Play one segment, during which each viewer asks once for the plan of a later one."""
        start, groups = self._frame, VIEWERS // GROUP
        for group in range(groups):
            self._frame = start + (group + 1) * SEGMENT * RATE // groups
            asking = range(group * GROUP, (group + 1) * GROUP)
            if self._by_sample:
                for viewer in range(VIEWERS):
                    self._report(viewer)
            if batched:
                forecasts = self._model.predict_batch(map(self._report, asking))
                fovjax.plan_batch(map(_next_segment, forecasts), self._sizes, self._budget)
            else:
                for session in map(self._report, asking):
                    _next_segment(session.predict()).plan(self._sizes, self._budget)
        for viewer in np.flatnonzero(self._rng.uniform(size=VIEWERS) < SEGMENT / STAY).tolist():
            self._sessions[viewer] = self._joined()

    @property
    def _budget(self) -> float:
        return float(self._sizes[..., 0].sum() * np.exp(self._rng.uniform(0.4, 2)))

    def _joined(self) -> Session:
        return self._model.session(self._audience, next(self._ids), share=True)

    def _report(self, viewer: int) -> Session:
        """Give a viewer's session the samples that they have taken since their last report."""
        session, start = self._sessions[viewer], self._sent[viewer]
        end = self._sent[viewer] = self._frame - self._delays[viewer]
        lon, lat = self._angles[:, viewer % self._angles.shape[1]]
        if self._by_sample:
            for frame in range(start, end):
                session.add(frame / RATE, lon.item(frame % _LOOP), lat.item(frame % _LOOP))
        else:
            frames = np.arange(start, end)
            session.add(frames / RATE, lon[frames % _LOOP], lat[frames % _LOOP])
        return session


def requests() -> Iterator[Row]:
    """Time the plans of an event's second minute, in several ways of reporting and asking."""
    ways = {
        "in batches": (Event, True),
        "in batches, all with the same delay": (lambda: Event(0), True),
        "in batches, each sample reported alone": (lambda: Event(by_sample=True), True),
        "one at a time": (Event, False),
    }
    for work, (make, batched) in ways.items():
        event = make()
        for _ in range(60 // SEGMENT):
            event.segment()
        rates = [VIEWERS / timed(event.segment, batched)[1] for _ in range(10)]
        yield {"work": work, "unit": "viewers/s"} | summary(rates)


def memory(minutes: tuple[int, ...] = (1, 2, 10, 30, 60)) -> Iterator[Row]:
    """Yield the memory that the process holds after some minutes of an event."""
    event = Event()
    for minute in range(1, max(minutes) + 1):
        for _ in range(60 // SEGMENT):
            event.segment()
        if minute in minutes:
            held = psutil.Process().memory_info().rss / 1e6
            yield {"work": f"memory after {minute} min", "unit": "MB", "median": held}


def _next_segment(forecast: Prediction) -> Prediction:
    start = int(forecast.times[0]) + BUFFER
    return forecast.during(start, start + SEGMENT)
