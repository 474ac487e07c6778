"""The embedded default, which needs no download."""

from collections.abc import Iterable

from fovjax.data import simulation
from fovjax.data.viewing import Viewing
from tfds_builders.base import StrPath, TraceBuilder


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
        self.numbers = {simulation.video_name(video): video for video in range(videos)}
        self.test_videos = tuple(self.numbers)[videos - videos // 5 :]
        settings = {"seed": seed, "videos": videos, "viewers": viewers, "seconds": seconds}
        super().__init__(source=repr(settings), data_dir=data_dir)
        self._original_state = {**settings, "data_dir": data_dir}  # What TFDS pickles.

    def videos(self) -> Iterable[str]:
        """One for each scene."""
        return self.numbers

    def read(self, video: str) -> list[Viewing]:
        """Simulate them."""
        return simulation.simulate(self.seed, self.numbers[video], self.viewers, self.seconds)
