"""The embedded default, which needs no download."""

from collections.abc import Iterable

from fovjax.data import simulation
from fovjax.data.protocol import split_videos
from fovjax.data.viewing import Viewing
from tfds_builders.base import StrPath, TraceBuilder

_SECONDS_AT_ONCE = 16_000  # Of viewing, which takes about 100 MB to simulate.


class Simulated(TraceBuilder):
    """Simulated viewers of seeded scenes. No person was recorded, and nothing is downloaded."""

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
        data_dir: StrPath | None = None,
    ) -> None:
        """The last fifth of the videos is for testing. `data_dir` is the TFDS cache."""
        self.seed, self.viewers, self.seconds = seed, viewers, seconds
        self._ahead: dict[str, list[Viewing]] = {}
        self.numbers = {simulation.video_name(video): video for video in range(videos)}
        self.test_videos = tuple(self.numbers)[videos - videos // 5 :]
        settings = {"seed": seed, "videos": videos, "viewers": viewers, "seconds": seconds}
        super().__init__(source=repr(settings), data_dir=data_dir)
        self._original_state = {**settings, "data_dir": data_dir}  # What TFDS pickles.

    def videos(self) -> Iterable[str]:
        """One for each scene."""
        return self.numbers

    def read(self, video: str) -> list[Viewing]:
        """Simulate them, along with those of the videos that are likely to be asked for next."""
        if video not in self._ahead:
            count = max(_SECONDS_AT_ONCE // (self.viewers * self.seconds), 1)
            splits = split_videos(self.numbers, self.test_videos).values()
            names = next(x[x.index(video) :][:count] for x in splits if video in x)
            numbers = [self.numbers[name] for name in names]
            made = simulation.simulate_many(self.seed, numbers, self.viewers, self.seconds)
            self._ahead = dict(zip(names, made, strict=True))
        return self._ahead.pop(video)
