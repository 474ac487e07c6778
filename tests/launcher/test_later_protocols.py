"""The configs of the later papers, on generated downloads."""

import jax
import numpy as np
import pytest

import fovjax
from experiments._config.flags import load_config
from experiments._run.data_set import DataSet
from experiments._run.experiment_data import ExperimentData
from fovjax import InputError, models
from fovjax.data.origins import by_set, origins_of
from fovjax.data.windows import audience_at, gather_window
from tests.arrays import assert_allclose, assert_array_equal
from tests.builders import raw
from tests.launcher.tiny import again, as_flags, page, rows, values
from tfds_builders import David, Jin2022, Shanghai

TESTED, VALIDATED, TRAINED = ("3", "4"), ("5",), ("1", "2")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """In Jin 2022, each viewer turns right by as many degrees a sample as their number says."""
    root = tmp_path_factory.mktemp("raw")
    for video in (*Jin2022.test_videos, "03", "01"):
        for viewer in (*TESTED, *VALIDATED, *TRAINED):
            samples = np.arange(106 if viewer == "3" else 105)
            yaw = (13 * int(video) + int(viewer) * samples) % 360
            raw.write(
                raw.jin2022_path(root / "jin2022", viewer, video), raw.jin2022_rows(0, 0, yaw)
            )
    rests = raw.david_rows(*[[(200 * k, 0.5, 0.5) for k in range(100)]] * 4)
    for video in David.test_videos:
        raw.write(root / f"david/H/Scanpaths/{int(video)}_Lake_fixations.csv", rests)
    return {"data.raw_dir": root, "data.cache_dir": root / "cache"}


def people(data_set, split):
    """The targets of a split's windows, and everyone who is in one of their audiences."""
    windows = data_set.windows(split)
    slots, used = map(np.array, jax.vmap(audience_at, (None, 0))(windows.corpus, windows.addresses))
    indices = windows.addresses.viewing.tolist(), slots[used]
    return [tuple(sorted({windows.ids[k][1] for k in own})) for own in indices]


def test_two_data_sets_with_the_same_video_ids_need_a_folder_of_maps_each(settings, tmp_path):
    both = settings | {"eval.test_sets": ("jin2022", "david"), "data.saliency_dir": tmp_path}
    with pytest.raises(InputError, match="cannot share one folder of maps"):
        ExperimentData(load_config("jin2022", both)).prepare(["saliency"])
    (tmp_path / "jin2022").mkdir()
    with pytest.raises(InputError, match=r"jin2022.\d+\.npz is missing"):
        ExperimentData(load_config("jin2022", both)).prepare(["saliency"])


def test_a_builders_traces_keep_the_name_of_their_data_set(settings):
    config = load_config("jin2022", settings)
    david, jin2022 = (DataSet(name, config).builder.traces("test") for name in ("david", "jin2022"))
    assert by_set(origins_of(david), origins_of(jin2022)) == {
        "david": set(david),
        "jin2022": set(jin2022),
    }


def test_held_out_viewers_are_the_only_targets_and_in_no_audience(settings):
    data_set = DataSet("jin2022", load_config("jin2022", settings))
    assert people(data_set, "train") == [TRAINED, TRAINED]
    assert people(data_set, "validation") == [VALIDATED, TRAINED]
    assert people(data_set, "test") == [TESTED, TRAINED + VALIDATED]
    for split, shown in {"train": TRAINED, "validation": TRAINED + VALIDATED}.items():
        assert all(set(x) == set(shown) for x in data_set.builder.traces(split).values())


def test_a_protocol_can_name_its_own_viewers(settings):
    config = load_config("jin2022", settings | {"protocol.test_viewers.jin2022": "1"})
    assert config.protocol.name.startswith("1.8s_to_4s_stride_3_viewers_")
    assert people(DataSet("jin2022", config), "train")[0] == ("2", *TESTED)
    for viewers, message in (("1,007", "viewer of the test videos"), ("5", "both for validation")):
        config = load_config("jin2022", settings | {"protocol.test_viewers.jin2022": viewers})
        with pytest.raises(InputError, match=message):
            DataSet("jin2022", config).windows("test")


@pytest.mark.parametrize(
    ("name", "newest", "count", "frames"),
    [("david", range(30, 75), 5 * 2 * 45, 31), ("jin2022", (29, 44), 6 * (2 + 1), 55)],
)
def test_the_windows_end_on_the_published_samples(settings, name, newest, count, frames):
    windows = DataSet(name, load_config(name, settings)).windows("test")
    assert np.unique(windows.addresses.now - 1).tolist() == [6 * k for k in newest]
    assert windows.size == count
    first = jax.tree.map(lambda x: x[0], windows.addresses)
    assert gather_window(windows.corpus, first, ()).past.valid.sum() == frames


def test_shanghai_is_trained_on_at_its_true_rates_and_tested_at_30_rows(tmp_path):
    raw.smallest(Shanghai, tmp_path / "shanghai")
    for video in ("002", "003"):
        raw.write(
            raw.shanghai_path(tmp_path / "shanghai", "p001", video), raw.shanghai_rows([0.5] * 26)
        )
    settings = {"data.raw_dir": tmp_path, "data.cache_dir": tmp_path / "cache"}
    settings |= {"eval.test_sets": "shanghai", "data.true_rates": True}
    sets = ExperimentData(load_config("crowd", settings))
    (trained,) = sets.sources[0].split("train").viewings
    assert len(trained.track.valid) == 31  # Video 002 has 25 frames a second.
    assert {len(x.track.valid) for x in sets.every["shanghai"].split("test").viewings} == {31}
    assert sets.fingerprint()["true_rates"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_the_report_has_models_alone_and_with_the_audience(settings, tmp_path, capsys):
    small = {"train.steps": 2, "sweep.seeds": 0, "per_model.dvms_5.width": 4, "eval.alphas": 1}
    small["per_model.dvms_5.depth"] = 1
    flags = as_flags(settings | small | {"models": "persistence,dvms_5", "pretrained": "average"})
    again(tmp_path, flags, config="jin2022")
    held = values(tmp_path, model="persistence", metric="instant_error", second="0.4")
    assert_allclose(held, 2 * (3 + 3 + 4) / 3, atol=1e-2)
    assert len(rows(tmp_path, model="dvms_5", metric="instant_error_best_of_5")) == 1 + 20
    shipped = rows(tmp_path, model="shipped_average", metric="instant_error", second="")
    assert [row["audience"] for row in shipped] == ["all", "0"]

    printed = capsys.readouterr().out
    assert printed.index("Instants. Jin 2022: 18 test windows") < printed.index("Scores. Jin 2022")
    assert printed.index("compare with the published") < printed.index("Scores. Jin 2022")
    for text in (printed, page(tmp_path)):
        assert "compare with the published figures" in text
        assert "with the audience" in text


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_builders_splits_give_the_launchers_model_and_rows(settings, tmp_path):
    changes = {"models": "knn,track", "pretrained": "()", "sweep.seeds": 0, "train.steps": 4}
    changes |= {"per_model.track.width": 4, "eval.audiences": "0,1,2,5,10"}
    again(tmp_path, as_flags(settings | changes), config="jin2022")
    builder = DataSet("jin2022", load_config("jin2022", settings)).builder
    train, validation, test = map(builder.split, ("train", "validation", "test"))
    assert (test.targets, test.held_out, train.held_out) == (list(TESTED), list(TESTED), [])

    model = models.build("track", {"width": 4, "samples": 10, "seconds": 4})
    run = fovjax.fit(model, train, validation, steps=4, optimizer="muon")
    export = fovjax.load(tmp_path / "export/track").export
    jax.tree.map(assert_array_equal, run.predictor.export.params, export.params)
    assert run.predictor.export.description.data == export.description.data
    scores = fovjax.evaluate({"knn": fovjax.load("knn"), "track": run}, test)
    assert_allclose(
        scores.query("model == 'track'")["value"], values(tmp_path, model="track"), 1e-5
    )
    for column in ("test_set", "protocol", "windows"):
        assert scores[column].astype(str).tolist() == [row[column] for row in rows(tmp_path)]
    with pytest.warns(UserWarning, match="plain traces of jin2022"):
        fovjax.evaluate({"track": run}, dict(test), history=1.8, ahead=4)
