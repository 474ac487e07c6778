import pytest

from fovjax.cli import main
from tests.streaming import clip


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return clip.write(tmp_path_factory.mktemp("source") / "clip.mkv")


@pytest.fixture(scope="session")
def site(source, tmp_path_factory):
    """A site with one video, in a folder whose name would trouble a template or a pattern."""
    site = tmp_path_factory.mktemp("site") / "50% [a] $Number$"
    flags = ["--tiles=1,5,5,1", "--segment=1", "--crf", "18", "36", "23"]
    main(["tile", str(source), f"--out={site / clip.NAME}", *flags])
    return site
