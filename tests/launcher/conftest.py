import shutil

import pytest

from fovjax.report import page
from tests.launcher.tiny import launch, tiny_flags


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("tfds")


@pytest.fixture(scope="session")
def flags(cache):
    return tiny_flags(cache, **{"sweep.learning_rates": "0.01,1e30"})


@pytest.fixture(scope="session")
def first(flags, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "my run"
    done = launch("--config=quickstart", f"--workdir={path}", *flags)
    assert done.returncode == 0, done.stderr
    return path, done


@pytest.fixture
def workdir(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "copy")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(page, "_save", lambda plots, folder: [])
