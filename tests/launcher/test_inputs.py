"""Named inputs, a user's own training functions and a split by viewer, through the launcher."""

import shutil

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import fovjax
import tfds_builders
from fovjax import InputError
from tests.arrays import assert_allclose
from tests.launcher.tiny import again, contents, page, planned, rows, tiny_flags, values

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]


class Reader(fovjax.Model):
    reads = ("flow", "eyes", "habits")

    @nn.compact
    def __call__(self, window):
        flat = jnp.concatenate([x.values.ravel() for x in window.inputs.values()])
        return fovjax.Moments(window.past_moments + 0.1 * nn.Dense(6)(flat)[None])


def distance(forecast, truth):
    return jnp.abs(forecast.mean - truth.mean).sum(axis=-1)


@pytest.fixture(scope="module")
def builder(cache):
    return tfds_builders.Simulated(videos=12, viewers=3, seconds=20, data_dir=cache)


@pytest.fixture(scope="module")
def folder(builder, tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    (root / "flow").mkdir()
    for video, own in builder.split("test", split_by="viewer").items():
        np.save(root / f"flow/{video}.npy", rng.normal(size=(100, 2)).astype(">f8"))
        (root / "eyes" / video).mkdir(parents=True)
        for viewer in own:
            np.save(root / f"eyes/{video}/{viewer}.npy", rng.normal(size=3))
    return root


def flags_for(cache, folder, **changes):
    settings = {
        "models": f"persistence,{__name__}:Reader",
        "sweep.seeds": 0,
        "per_model.Reader.optimizer": "lion",
        "per_model.Reader.loss": f"{__name__}:distance",
        "eval.swap_saliency": True,
    }
    for name, rate in (("flow", 5), ("eyes", 0)):
        settings |= {f"data.inputs.{name}": folder / name, f"data.input_rates.{name}": rate}
    return tiny_flags(cache, **{k: x for k, x in (settings | changes).items() if x is not None})


@pytest.fixture(scope="module")
def finished(cache, folder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fovjax.report.page._save", lambda *_: [])
        again(workdir := tmp_path_factory.mktemp("run"), flags_for(cache, folder))
    return workdir


def test_the_launcher_and_python_give_the_same_model_and_scores(builder, folder, finished):
    inputs = {
        "flow": {x.stem: fovjax.Series(np.load(x), 5) for x in folder.glob("flow/*")},
        "eyes": {(x.parent.name, x.stem): np.load(x) for x in folder.glob("eyes/*/*")},
    }
    export = fovjax.load(finished / "export/Reader", model=Reader).export
    recipe = export.description.config["recipe"] | {"loss": distance}
    train, validation, test = map(builder.split, ("train", "validation", "test"))
    options = {"learning_rates": export.description.learning_rate, "inputs": inputs}
    run = fovjax.fit(Reader, train, validation, **options, **recipe)
    assert_allclose(run.scored.params[0]["Dense_0"]["kernel"], export.params["Dense_0"]["kernel"])
    scores = fovjax.evaluate({"Reader": run}, test, inputs=inputs)
    assert_allclose(scores["value"], values(finished, model="Reader", test_set="simulated"), 1e-5)


def test_the_report_has_the_control_of_swapped_inputs(finished):
    own, swapped = (
        values(finished, model="Reader", metric="mse", second="", test_set=name)[0]
        for name in ("simulated", "simulated_swapped_maps")
    )
    assert own != swapped
    control = page(finished).partition("minus on the right ones")[2].partition("</table>")[0]
    assert f"{swapped - own:+.4f} [" in control
    assert "persistence" not in control


def test_a_moved_folder_resumes_and_other_values_are_refused(cache, folder, finished, tmp_path):
    moved, before = shutil.copytree(folder, tmp_path / "moved"), contents(finished)
    assert all(entry.job for entry in planned(finished, flags_for(cache, moved))[0])
    for changes in ({"data.input_rates.flow": 4.9}, {"data.input_kinds.flow": "directions"}):
        with pytest.raises(InputError, match="flow"):
            planned(finished, flags_for(cache, moved, **changes))
    for path in moved.glob("flow/*"):
        np.save(path, 2 * np.load(path))
    with pytest.raises(InputError, match="made from other values of the input 'flow'"):
        planned(finished, flags_for(cache, moved))
    assert contents(finished) == before


def test_a_loss_that_only_a_stored_file_names_is_not_imported(cache, tmp_path):
    named = {"models": "seq2seq", "per_model.seq2seq.loss": f"{__name__}:distance"}
    again(tmp_path, tiny_flags(cache, **named))
    scores = values(tmp_path, model="seq2seq")
    later = tiny_flags(cache, models="persistence")
    assert [x.name for x in planned(tmp_path, later)[0] if x.job is None] == ["seq2seq"]
    again(tmp_path, later)
    assert values(tmp_path, model="seq2seq") == scores


@pytest.mark.parametrize(
    ("changes", "content", "message"),
    [
        ({"data.inputs.flow": None}, None, "--config.data.inputs.flow=DIR"),
        ({"data.inputs.flow": "nowhere"}, None, "nowhere, which is no folder"),
        ({"data.input_rates.flow": None}, None, "--config.data.input_rates.flow=5"),
        ({"data.input_rates.flow": 30}, None, "'flow' of video .* runs from 0 to 3.3"),
        ({"data.input_rates.flow": 1}, None, "lasts far longer than its traces"),
        ({}, np.zeros((100, 3)), r"'flow' .*\[steps, 3\]"),
        ({}, np.array([{"a": 1}]), "npy is damaged, or is not an array of numbers"),
        ({}, np.array(["a"]), "npy: .* must be real numbers"),
        ({}, b"", "npy is damaged"),
        ({}, b"\x93NUMPY\x01\x00\x04\x00{'a\n", "npy is damaged"),
    ],
)
def test_a_faulty_input_is_refused(cache, folder, tmp_path, changes, content, message):
    copy = shutil.copytree(folder, tmp_path / "inputs")
    path = min(copy.glob("flow/*"))
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(InputError, match=message):
        planned(tmp_path / "run", flags_for(cache, copy, **changes))


def test_a_split_by_viewer_is_labelled_and_is_not_contamination(builder, cache, tmp_path):
    again(tmp_path, tiny_flags(cache, **{"protocol.split_by": "viewer"}))
    assert {(x["protocol"], x["contaminated"]) for x in rows(tmp_path)} == {
        ("paper_known_videos", "")
    }
    assert "new viewers on known videos" in page(tmp_path)
    splits = [builder.split(name, split_by="viewer") for name in ("train", "validation", "test")]
    assert sorted(x for split in splits for x in split.targets) == sorted(
        next(iter(splits[2].values()))
    )
    model = {"seq2seq": fovjax.load(tmp_path / "export/seq2seq")}
    assert set(fovjax.evaluate(model, splits[2])["protocol"]) == {"paper_known_videos"}
    with pytest.raises(InputError, match="That would flatter it"):
        fovjax.evaluate(model, builder.split("test"))
