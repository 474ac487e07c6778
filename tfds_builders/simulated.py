"""Provides the simulated audience, which is the default data set because it needs no download."""

from collections.abc import Iterable
from typing import Any

from fovjax.data import simulation
from fovjax.data.origins import Origin
from fovjax.data.viewing import Viewing
from tfds_builders.trace_builder import TraceBuilder

_SECONDS_AT_ONCE = 16_000  # Simulating this many seconds of viewing takes about 100 MB.


class Simulated(TraceBuilder):
    """Simulated viewers of scenes that are drawn from a random seed. Nothing is downloaded.

    The last fifth of the videos is for testing.

    Args:
        seed: The seed of the scenes and the viewers.
        videos: The number of videos.
        viewers: The number of viewers of each video.
        seconds: The length of each video, in seconds.
        **kwargs: The arguments of `TraceBuilder`, such as `data_dir`.
    """

    LABEL = "Simulated"
    CITATION = "@misc{fovjax, title={fovjax: simulated audience}}"
    TERMS = "MIT licence, as fovjax."

    def __init__(
        self,
        *,
        seed: int = 0,
        videos: int = 50,
        viewers: int = 20,
        seconds: int = 40,
        **kwargs: Any,
    ) -> None:
        self.seed, self.viewers, self.seconds = seed, viewers, seconds
        self._ahead: dict[str, list[Viewing]] = {}
        self.numbers = {simulation.video_name(video): video for video in range(videos)}
        self.test_videos = tuple(self.numbers)[videos - videos // 5 :]
        settings = {"seed": seed, "videos": videos, "viewers": viewers, "seconds": seconds}
        super().__init__(source=repr(settings), **kwargs)
        self._original_state |= settings

    @property
    def origin(self) -> Origin:
        """The data set's name, with a nonzero seed appended, as all seeds share video ids."""
        return Origin(f"{self.name}_{self.seed}" if self.seed else self.name)

    def videos(self) -> Iterable[str]:
        """Return the id of each simulated scene."""
        return self.numbers

    def read(self, video: str) -> list[Viewing]:
        """Simulate a video's viewings.

        The next videos of its split are simulated with it and kept, because that is faster.
        """
        if video not in self._ahead:
            count = max(_SECONDS_AT_ONCE // (self.viewers * self.seconds), 1)
            names = next(x[x.index(video) :][:count] for x in self._splits.values() if video in x)
            numbers = [self.numbers[name] for name in names]
            made = simulation.simulate_many(self.seed, numbers, self.viewers, self.seconds)
            self._ahead = dict(zip(names, made, strict=True))
        return self._ahead.pop(video)
