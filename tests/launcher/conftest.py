import functools
import shutil

import jax
import numpy as np
import pytest

from fovjax.fitting import fingerprint
from fovjax.models.identity import code_digest
from fovjax.report import page
from fovjax.training.sweep import CompiledSweep
from tests.launcher.tiny import launch, tiny_flags
from tests.own_models import Noisy

_known_digest = functools.cache(code_digest)


@pytest.fixture(scope="session")
def programs():
    return {}


@pytest.fixture(scope="module", autouse=True)
def shared_programs(programs):
    """Have a launch reuse the programs and digests of earlier ones, which take long to trace."""
    compile_anew = CompiledSweep._compile

    def compile_once(sweep):
        shapes = str(jax.tree.map(np.shape, sweep._data))
        key = sweep._run, sweep._mesh, sweep._padded, sweep.group, shapes
        if key not in programs:
            programs[key] = compile_anew(sweep)
        return programs[key]

    def digest_once(model):  # Other tests edit their models, but nothing edits this one.
        return (_known_digest if isinstance(model, Noisy) else code_digest)(model)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledSweep, "_compile", compile_once)
        patch.setattr(fingerprint, "code_digest", digest_once)
        yield


@pytest.fixture(scope="module", autouse=True)
def without_pdf():
    """Draw each figure once. The report's own tests cover the second format."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "_FORMATS", ("png",))
        yield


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
