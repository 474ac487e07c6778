"""Heatmap models through the launcher: video, flow, saliency, training, scores."""

import pytest

from experiments._config.flags import load_config
from experiments._run import scenes
from experiments._run.pipeline import run_experiment
from experiments._run.workdir import Workdir
from fovjax import exports
from fovjax.errors import InputError, OptionError
from fovjax.evaluation.scores import Column
from tfds_builders import Simulated

pytestmark = pytest.mark.slow


def test_a_table_waits_for_maps_but_a_model_asked_for_by_name_does_not():
    names, waiting = load_config("table2:small").model_names()
    assert names[2:] == ["convlstm", "convlstm_others", "convlstm_mixing"]
    assert len(waiting) == 3
    assert not load_config("table2", ["--config.data.saliency_dir=maps"]).model_names()[1]
    with pytest.raises(InputError, match=r"convlstm_saliency needs.*fovjax saliency VIDEO"):
        load_config("table2", ["--config.models=convlstm_saliency"]).model_names()


def test_the_full_size_is_refused_on_a_cpu_before_any_data_is_needed(tmp_path):
    with pytest.raises(InputError, match=r"would take at least .* --config=table2:small"):
        run_experiment(load_config("table2"), Workdir(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_from_rendered_videos_to_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments._run.scenes._EVERY", 30)  # Optical flow is most of the time.
    settings = {
        "models": "last_heatmap,convlstm_saliency",
        "data.cache_dir": tmp_path / "cache",
        "data.simulated.videos": 12,
        "data.simulated.viewers": 2,
        "data.simulated.seconds": 20,
        "per_model.convlstm_saliency.channels": "2,2",
        "per_model.convlstm_saliency.fcn": 2,
        "sweep.seeds": 0,
        "train.steps": 2,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    workdir = Workdir(tmp_path / "out")
    _, learned = run_experiment(load_config("table2:simulated", flags), workdir)

    assert len(list(tmp_path.glob("cache/simulated/*/videos/*.mp4"))) == 12
    own, swapped = (scores.overall(Column("mse"), 10) for scores in learned.scores.values())
    assert own != swapped
    page = (workdir.path / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Table II", "Figure 5", "Figure 6", "another video"))
    assert exports.load(workdir.export("convlstm_saliency")).model.channels == (2, 2)

    elsewhere = load_config("table2:simulated", [*flags, f"--config.data.saliency_dir={tmp_path}"])
    with pytest.raises(InputError, match="scene000 has no saliency maps"):
        run_experiment(elsewhere, workdir)

    without_maps = ["--config.data.simulated.saliency=False", "--config.models=last_heatmap"]
    with pytest.raises(InputError, match=r"other maps than data\.saliency_dir"):
        run_experiment(load_config("table2:simulated", [*flags, *without_maps]), workdir)


def test_a_video_that_needs_an_option_names_the_command_that_has_it(tmp_path, monkeypatch):
    def refuse(path):
        raise OptionError("Its halves look alike. Pass", "stereo", "top-bottom")

    monkeypatch.setattr("fovjax.saliency.extract.extract", refuse)
    builder = Simulated(videos=5, viewers=2, seconds=1, data_dir=tmp_path)
    with pytest.raises(InputError, match=r"stereo=top-bottom.*`fovjax saliency`") as raised:
        scenes.saliency_dir(builder)
    assert not isinstance(raised.value, OptionError)  # The launcher would spell it as an eval key.
