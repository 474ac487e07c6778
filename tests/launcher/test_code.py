"""A model from another package is known by what it computes, whichever module that is in."""

import importlib
import json
import sys
import warnings

import numpy as np
import pytest

import fovjax
from experiments._run.entry import finished_states
from experiments._run.workdir import Workdir
from fovjax import exports
from fovjax.forecasts.spread import UNINFORMED
from fovjax.models.identity import code_digest, same_code
from tests.helpers import random_params
from tests.launcher.tiny import planned, tiny_flags, train_only

MODEL = '''
import flax.linen as nn

from lab_helper import GAIN, TABLE, Base, Mine, squash


class Model(Base):
    """It has a docstring."""

    @nn.compact
    def __call__(self, window, training):
        import lab_helper

        x = self.param("x", lambda key: lab_helper.START + 0 * TABLE[None, :6])
        x *= lab_helper.SHRINK if training else 1
        return Mine(GAIN * squash(window.past_moments) + x + TABLE[4000])
'''
HELPER = """
import pathlib

import jax
import jax.numpy as jnp
import numpy as np

import fovjax

GAIN, START, SHRINK = 1.0, 0.1, 0.9
TABLE = np.load(pathlib.Path(__file__).with_name("table.npy"))
TABLE = jnp.asarray(TABLE)


def squash(x):
    return jnp.tanh(x)


class Base(fovjax.Model):
    reads_now = False


class Mine(fovjax.Moments):
    def loss(self, truth):
        return jnp.sum((self.moments[:, :3] - truth.directions[:, 0]) ** 2, axis=1)

    def tile_ranking(self):
        return jnp.zeros((10, 18, 36))
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Return a function that writes both modules with one edit, and imports the model afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("lab_model", "lab_helper"):
            sys.modules.pop(name, None)

    def define(old="", new="", entry=0.0):
        assert old in MODEL + HELPER
        for name, text in {"lab_model": MODEL, "lab_helper": HELPER}.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        np.save(tmp_path / "table.npy", np.where(np.arange(9000) == 4000, entry, 0))
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("lab_model").Model

    yield define
    forget()


def test_the_digest_follows_what_is_computed_and_nothing_else(define):
    first = code_digest(define()())
    edits = [
        ("1.0, 0.1, 0.9", "-1.0, 0.1, 0.9"),  # An imported constant.
        ("1.0, 0.1, 0.9", "1.0, 0.2, 0.9"),  # The initial parameters.
        ("1.0, 0.1, 0.9", "1.0, 0.1, 0.8"),  # Training alone.
        ("jnp.tanh", "jnp.sin"),
        ("reads_now = False", "reads_now = True"),
        ("** 2", "** 4"),
        ("self.moments[:, :3]", "jax.lax.stop_gradient(self.moments[:, :3])"),
        ("jnp.zeros((10,", "jnp.ones((10,"),
        ("", "", 1e-3),  # One entry of a large array from a file.
    ]
    assert [same_code(first, code_digest(define(*x)())) for x in edits] == [False] * len(edits)
    for edit in [("It has a", "It has another"), ("squash", "renamed"), ("GAIN,", "GAIN ,")]:
        assert same_code(first, code_digest(define(*edit)()))


def test_a_model_that_calls_back_into_python_is_not_known_by_its_digest(define):
    kind = define("+ x + TABLE[4000])", "+ x + (lab_helper.jax.debug.print('') or 0))")
    assert same_code(code_digest(kind()), code_digest(kind())) is None


def test_loading_an_export_with_other_code_warns(define, tmp_path):
    model = define()()
    description = exports.Description.of(model, computes=code_digest(model, training=False))
    exports.save(
        exports.Export(description, model, random_params(model), np.float32(UNINFORMED)),
        tmp_path / "e",
    )
    with pytest.warns(UserWarning, match="trained with other code"):
        exports.load(tmp_path / "e", define("1.0, 0.1", "-1.0, 0.1"))
    with warnings.catch_warnings(action="error", category=UserWarning):
        exports.load(tmp_path / "e", define("0.9", "0.8"))  # That is only for training.


@pytest.mark.slow
def test_a_workdir_resumes_only_the_model_that_it_holds(define, cache, tmp_path):
    flags = tiny_flags(cache, **{"models": "lab_model:Model", "sweep.seeds": 0, "train.steps": 1})
    workdir = Workdir(tmp_path / "out")

    def assert_only_another_gain_is_refused(*harmless):
        define("1.0, 0.1", "-1.0, 0.1")
        with pytest.raises(fovjax.InputError, match="other code"):
            planned(workdir.path, flags)
        define(*harmless)
        (entry,), _ = planned(workdir.path, flags)
        assert finished_states(entry.job)

    define()
    train_only(workdir.path, flags)
    assert_only_another_gain_is_refused("It has a", "It has another")

    define()
    module = tmp_path / "lab_model.py"  # A notebook would still have the class as it was.
    module.write_text(MODEL.replace("GAIN * squash", "-GAIN * squash"))
    with pytest.raises(fovjax.InputError, match="other code"):
        planned(workdir.path, flags)

    # Version 4 has no digest of what is computed, so the validation loss must tell.
    path = workdir.checkpoints("Model") / "fingerprint.json"
    fields = json.loads(path.read_text()) | {"format_version": 4}
    path.write_text(json.dumps({key: x for key, x in fields.items() if key != "computes"}))
    assert_only_another_gain_is_refused()
