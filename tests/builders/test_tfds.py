import concurrent.futures
import functools
import json
import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from experiments._config.flags import load_config
from experiments._run.data_set import DataSet
from experiments._run.experiment_data import data_rank
from fovjax import read_traces, sphere
from fovjax._runtime import helpers
from fovjax._runtime.files import digest
from fovjax.data.origins import Origin
from fovjax.data.viewing import resample
from fovjax.errors import InputError
from fovjax.traces.resampled import ResampledTrace
from fovjax.traces.trace import Trace, as_viewings
from tests import docs
from tests.arrays import assert_allclose, assert_array_equal
from tests.builders import raw
from tfds_builders import RECORDED, Custom, Nasrabadi, Simulated, storage

SMALL = {"videos": 12, "viewers": 2, "seconds": 1}
FORMATS = [
    "parquet",
    pytest.param(
        "array_record",
        marks=pytest.mark.skipif(not storage.has_array_record(), reason="needs array-record"),
    ),
]


@pytest.fixture(autouse=True)
def default_cache(tmp_path, monkeypatch):
    """Keeps the developer's own prepared data out of these tests."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "default"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "default"))


@pytest.fixture(autouse=True)
def few_buckets(monkeypatch):
    """TFDS names 1,000 files for each split, which it needs only to shuffle over 1 GB."""
    monkeypatch.setattr("tensorflow_datasets.core.shuffle.BUCKETS_NUMBER", 2)


def ids(examples):
    return [(x["video"], x["viewer"], x["viewing"]) for x in examples]


def assert_same_viewings(found, expected):
    found, expected = ({x[:3]: x.track for x in side} for side in (found, expected))
    assert found.keys() == expected.keys()
    for key, track in found.items():
        for a, b in zip(track, expected[key], strict=True):
            assert_array_equal(a, b)


def prepare_nasrabadi(root, vector=(0, 0, 1)):
    """Prepares a download in root/cache, and then deletes the download."""
    first = raw.smallest(Nasrabadi, root / "nasrabadi")
    raw.write(first, raw.nasrabadi_rows([0, 1], vector))
    builder = Nasrabadi(raw_dir=root / "nasrabadi", data_dir=root / "cache")
    builder.download_and_prepare()
    shutil.rmtree(root / "nasrabadi")
    return builder


@pytest.mark.parametrize("name", RECORDED)
def test_a_users_own_code_reads_it_through_tfds(name, tmp_path):
    raw.smallest(RECORDED[name], tmp_path / "raw")
    builder = tfds.builder(name, raw_dir=tmp_path / "raw", data_dir=tmp_path / "cache")
    builder.download_and_prepare()
    example = builder.as_data_source("test")[0]
    assert example["frames"]["direction"].shape == (31, 3)
    assert example["seconds"]["valid"].tolist() == [True, False]
    assert_allclose(example["seconds"]["mean"][0], example["frames"]["direction"][0], atol=1e-6)
    assert_allclose(example["seconds"]["std"], 0, atol=1e-6)
    assert "author=" in builder.info.citation
    assert builder.info.homepage == builder.HOMEPAGE
    assert builder.info.redistribution_info.license == builder.TERMS
    assert pickle.loads(pickle.dumps(builder)).data_dir == builder.data_dir
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize("file_format", FORMATS)
def test_no_example_is_lost_in_a_large_split(file_format):
    builder = Simulated(videos=3, viewers=52, seconds=1, file_format=file_format)
    viewings = builder.viewings("train")
    assert len({viewing[:3] for viewing in viewings}) == 2 * 52  # TFDS loses those past 100.
    first = min(viewings, key=lambda viewing: viewing[:3])
    assert np.array_equal(first.track.directions, builder.read(first.video)[0].track.directions)


def test_changed_files_are_never_served_from_the_old_cache(tmp_path):
    def directions():
        viewings = Nasrabadi(raw_dir=tmp_path).viewings("test")
        return {tuple(viewing.track.directions[0]) for viewing in viewings}

    path = raw.smallest(Nasrabadi, tmp_path)
    assert directions() == {(1, 0, 0)}
    raw.write(path, raw.nasrabadi_rows([0, 1], (1, 0, 0)))
    assert directions() == {(1, 0, 0), (0, 1, 0)}


def test_a_cache_that_other_code_prepared_is_refused(tmp_path, monkeypatch):
    raw.smallest(Nasrabadi, tmp_path)
    builder, read = Nasrabadi(raw_dir=tmp_path), Nasrabadi.read_track
    assert builder.viewings("test")

    def reversed_track(*arguments):
        track = read(*arguments)
        return track._replace(directions=-track.directions)

    monkeypatch.setattr(Nasrabadi, "read_track", reversed_track)
    with pytest.raises(InputError, match="Raise its `VERSION`"):
        builder.viewings("test")


def test_several_threads_prepare_the_same_viewings_as_one(tmp_path, monkeypatch):
    raw.smallest(Nasrabadi, tmp_path)
    found = []
    for readers in (1, 2):
        monkeypatch.setattr(Nasrabadi, "READERS", readers)
        found.append(Nasrabadi(raw_dir=tmp_path, data_dir=tmp_path / str(readers)).viewings("test"))
    assert_same_viewings(*found)


def test_a_killed_build_and_two_at_once_are_harmless(tmp_path):
    builders = [Simulated(videos=12, viewers=2, seconds=1, data_dir=tmp_path) for _ in range(2)]
    killed = Path(builders[0].data_dir).with_name("incomplete.ABC_1.0.0")
    killed.mkdir(parents=True)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda builder: len(builder.viewings("test")), builders)) == [4, 4]
    assert not killed.exists()


def test_missing_data_says_where_to_get_it_and_where_to_put_it(tmp_path):
    with pytest.raises(InputError, match=r"missing.*github.com/afshin-aero.*Traces/"):
        Nasrabadi(raw_dir=tmp_path / "nowhere")
    raw.smallest(Nasrabadi, tmp_path).unlink()
    with pytest.raises(InputError, match=r"incomplete.*video 03"):
        Nasrabadi(raw_dir=tmp_path)


def test_a_download_unpacked_twice_is_refused(tmp_path):
    raw.smallest(Nasrabadi, tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    with pytest.raises(InputError, match="Remove one copy"):
        Nasrabadi(raw_dir=tmp_path)


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_damaged_cache_is_named(file_format):
    builder = Simulated(**SMALL, file_format=file_format)
    builder.download_and_prepare()
    next(Path(builder.data_dir).glob("*-train.*")).write_bytes(b"PAR1")
    next(Path(builder.data_dir).glob("*-test.*")).unlink()
    for split in ("train", "test"):
        with pytest.raises(InputError, match="Delete it"):
            builder.viewings(split)
    Path(builder.data_dir, "dataset_info.json").write_text("{")
    with pytest.raises(InputError, match="Delete it"):
        Simulated(**SMALL)


@pytest.mark.parametrize("file_format", FORMATS)
def test_slices_select_the_same_examples_by_every_route(file_format):
    builder = Simulated(**SMALL)
    shards = tfds.download.DownloadConfig(num_shards=2)
    builder.download_and_prepare(file_format=file_format, download_config=shards)
    assert list(Path(builder.data_dir).glob(f"*-train.{file_format}-*"))
    train, validation, test = map(ids, builder.as_data_source(["train", "validation", "test"]))
    assert len(set(train)) == 18
    thirds = tfds.even_splits("train", 3)
    expected = {
        "train[:80%]": train[:14],
        "train[80%:]": train[14:],
        "train[7:11]": train[7:11],
        "train[-1:]": train[-1:],
        "test[1:]+train[:2]+train[1:3]": test[1:] + train[:2] + train[1:3],
        "train+test": train + test,
        "all": train + validation + test,
        **{part: train[6 * k : 6 * k + 6] for k, part in enumerate(thirds)},
    }
    splits = list(expected)
    for sources in (
        builder.as_data_source(splits),
        tfds.data_source("simulated:1.0.0", split=splits, builder_kwargs=dict(SMALL)),
        tfds.data_source(
            f"simulated/{builder.builder_config.name}", split=splits, data_dir=builder.data_dir_root
        ),
        tfds.builder_from_directory(builder.data_dir).as_data_source(splits),
    ):
        assert list(map(ids, sources)) == list(expected.values())
    assert ids(pickle.loads(pickle.dumps(builder.as_data_source("train[80%:]")))) == train[14:]
    with pytest.raises(InputError, match="Unknown split"):
        builder.viewings("train[:80%]")


def test_a_format_or_a_part_that_would_be_misread_is_refused():
    with pytest.raises(InputError, match="without TensorFlow"):
        Simulated(**SMALL, file_format=tfds.core.FileFormat.TFRECORD)
    builder = Simulated(**SMALL)
    with pytest.raises(InputError, match="without TensorFlow"):
        builder.download_and_prepare(file_format="riegeli")
    with pytest.raises(InputError, match="a part of the data"):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(max_examples_per_split=1)
        )
    assert not builder.is_prepared()


@pytest.mark.skipif(not storage.has_array_record(), reason="needs array-record")
def test_a_machine_without_array_record_uses_parquet(tmp_path, monkeypatch):
    expected = Simulated(**SMALL, data_dir=tmp_path / "linux").viewings("test")
    with pytest.raises(InputError, match="already prepared as 'array_record'"):
        Simulated(**SMALL, data_dir=tmp_path / "linux", file_format="parquet")
    monkeypatch.setattr(storage, "has_array_record", lambda: False)
    with pytest.raises(InputError, match=r"only for Linux.*delete"):
        Simulated(**SMALL, data_dir=tmp_path / "linux")
    with pytest.raises(InputError, match=r"only for Linux.*builder_kwargs"):
        tfds.data_source("simulated")
    builder = Simulated(**SMALL)
    assert_same_viewings(builder.viewings("test"), expected)
    assert builder.info.file_format.value == "parquet"


def test_tfds_own_arguments_are_taken_and_checked():
    own = Simulated(**SMALL)
    arguments = {"config": own.builder_config, "file_format": "parquet", **SMALL}
    assert tfds.builder("simulated:1.*.*", **arguments).data_dir == own.data_dir
    with pytest.raises(AssertionError, match=r"cannot be loaded at version 2\.0\.0"):
        tfds.builder("simulated:2.0.0")
    with pytest.raises(InputError, match="prepared under the config"):
        Simulated(config=own.builder_config.name)


def test_digests_stay_as_workdirs_hold_them(tmp_path):
    builder = Simulated(**SMALL, data_dir=tmp_path)
    assert builder.digest == "7521c7dbef46dd8d"
    builder.download_and_prepare()
    assert (
        json.loads(Path(builder.data_dir, "metadata.json").read_text())["digest"] == builder.digest
    )


def test_prepared_data_opens_without_the_raw_files(tmp_path, caplog):
    first, cache = prepare_nasrabadi(tmp_path), tmp_path / "cache"
    for builder in (
        Nasrabadi(data_dir=cache),
        Nasrabadi(raw_dir=tmp_path / "nasrabadi", data_dir=cache),
        tfds.builder("nasrabadi:1.0.0", data_dir=cache),
        pickle.loads(pickle.dumps(first)),
    ):
        assert builder.digest == first.digest
        assert sorted(builder.videos()) == sorted(first.videos())
        assert_same_viewings(builder.viewings("test"), first.viewings("test"))
    assert f"has no traces, so Nasrabadi is read from {first.data_dir}" in caplog.text
    assert len(tfds.data_source("nasrabadi", split="test[2:]", data_dir=cache)) == 4

    anew = tfds.download.DownloadConfig(download_mode=tfds.GenerateMode.REUSE_CACHE_IF_EXISTS)
    with pytest.raises(InputError, match="needs the raw files"):
        builder.download_and_prepare(download_config=anew)
    assert builder.is_prepared()


def test_the_launcher_has_another_process_prepare_what_is_not_in_the_cache(tmp_path, monkeypatch):
    raw.smallest(Nasrabadi, tmp_path / "nasrabadi")
    settings = {"data.raw_dir": tmp_path, "data.cache_dir": tmp_path / "cache"}
    data_set, sent = DataSet("nasrabadi", load_config("table1", settings)), []
    monkeypatch.setattr(helpers, "begin", lambda job: sent.append(pickle.dumps(job)))
    data_set.prepare_ahead()
    pickle.loads(sent.pop())()
    data_set.prepare_ahead()
    assert not sent
    shutil.rmtree(tmp_path / "nasrabadi")
    assert len(data_set.split("test").viewings) == len(Nasrabadi.test_videos)


def test_the_launcher_reads_a_prepared_copy(tmp_path):
    names = ["data.train_set=nasrabadi", "eval.test_sets=nasrabadi", f"data.raw_dir={tmp_path}"]
    flags = [f"--config.{x}" for x in (*names, f"data.cache_dir={tmp_path / 'cache'}")]
    config = load_config("table1", flags)
    with_nothing = data_rank(config)
    first = prepare_nasrabadi(tmp_path)
    assert_same_viewings(
        DataSet("nasrabadi", config).split("test").viewings, first.viewings("test")
    )
    with_a_copy = data_rank(config)
    raw.smallest(Nasrabadi, tmp_path / "nasrabadi")
    assert with_nothing < with_a_copy < data_rank(config)


def test_a_copy_is_never_chosen_by_guessing(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    with pytest.raises(InputError, match=r"missing.*github.com/afshin-aero.*no prepared copy"):
        Nasrabadi(data_dir=cache)
    first = prepare_nasrabadi(tmp_path, (1, 0, 0))
    path = raw.smallest(Nasrabadi, tmp_path / "new")
    assert Nasrabadi(raw_dir=tmp_path / "new", data_dir=cache).digest != first.digest
    path.unlink()
    with pytest.raises(InputError, match="incomplete"):
        Nasrabadi(raw_dir=tmp_path / "new", data_dir=cache)

    second = prepare_nasrabadi(tmp_path)
    with pytest.raises(InputError, match="2 different copies") as several:
        tfds.builder("nasrabadi", data_dir=cache)
    for copy in (first, second):
        assert copy.builder_config.name in str(several.value)
        assert Nasrabadi(data_dir=cache, config=copy.builder_config.name).digest == copy.digest
    with pytest.raises(InputError, match="Unknown config"):
        Nasrabadi(data_dir=cache, config="mine")
    monkeypatch.setattr(Nasrabadi, "test_videos", ("03",))
    with pytest.raises(InputError, match="no prepared copy"):
        Nasrabadi(data_dir=cache)


def test_an_earlier_releases_copy_opens_until_raw_files_replace_it(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(Nasrabadi, "revision", "")
        old = prepare_nasrabadi(tmp_path)
    metadata = Path(old.data_dir, "metadata.json")
    fields = {key: json.loads(metadata.read_text())[key] for key in ("digest", "splits")}
    metadata.write_text(json.dumps(fields))
    assert old.builder_config.name == digest([json.dumps(fields, sort_keys=True).encode()])
    assert Nasrabadi(data_dir=tmp_path / "cache").data_dir == old.data_dir

    new = prepare_nasrabadi(tmp_path)
    assert new.digest == old.digest
    metadata.touch()  # As when the cache is copied to another machine.
    assert Nasrabadi(data_dir=tmp_path / "cache").data_dir == new.data_dir != old.data_dir


def test_a_table_that_gains_only_a_pause_is_prepared_again(tmp_path):
    def viewings(times):
        rows = (f"{v},ann,{t / 10},{t},5\n" for v in "abc" for t in times)
        table = raw.write(tmp_path / "t.csv", "video,viewer,time,lon,lat\n" + "".join(rows))
        assert len(read_traces(table)["c"]["ann"]) == 60
        return Custom(raw_dir=table).viewings("test")

    assert viewings(range(60))[0].track.valid.all()
    assert not viewings([*range(30), *[30] * 40, *range(30, 60)])[0].track.valid.all()


def test_custom_gives_its_own_traces_and_opens_without_its_tables(tmp_path):
    rows = (f"{v},ann,{t / 7},{20 * t},5\n" for v in "abc" for t in range(9))
    table = raw.write(tmp_path / "t.csv", "video,viewer,time,lon,lat\n" + "".join(rows))
    builder = tfds.builder("custom:1.0.0", raw_dir=table, file_format="parquet")
    assert list(builder.traces("test")) == ["c"]
    assert_array_equal(builder.traces("test")["c"]["ann"].time, read_traces(table)["c"]["ann"].time)
    viewings = builder.viewings("test")
    table.unlink()
    assert Custom().test_videos == ("c",)
    assert_same_viewings(as_viewings(Custom().traces("test")), viewings)
    with pytest.raises(InputError, match=r"t\.csv"):
        Custom(raw_dir=table)


def test_traces_resample_to_the_builders_viewings(tmp_path):
    first = raw.smallest(Nasrabadi, tmp_path)
    raw.write(first, raw.nasrabadi_rows([0.21, 0.4, 0.61, 0.8, 3.01, 3.2, 3.41]))
    raw.write(first.with_stem("AB12_03"), raw.nasrabadi_rows([0, 1], (1, 0, 0)))
    builder = Nasrabadi(raw_dir=tmp_path)
    traces, viewings = builder.traces("test"), builder.viewings("test")
    assert {key: x.viewer for key, x in traces["03"].items()} == {"AB12": "AB12", "AB12#1": "AB12"}
    assert not all(x.track.valid.all() for x in viewings)
    assert_same_viewings(as_viewings(traces), viewings)
    assert builder.traces("train") == {}


@pytest.mark.parametrize("rate", [2, 9, 30, 72])
def test_the_samples_of_a_trace_keep_the_logs_gaps_and_delays(rate):
    time = 0.11 + np.arange(8 * rate) / rate
    time = time[(time < 3) | (time > 5)]
    track = resample(time, sphere.from_lonlat(40 * np.sin(time), 10 * np.cos(time)))
    trace = ResampledTrace(track, "ann", Origin())
    again = Trace(trace.time, trace.lon, trace.lat).track()
    assert_array_equal(again.valid, track.valid)
    begins = np.diff(track.valid, prepend=False) & track.valid
    assert begins.sum() == 2
    assert_array_equal(again.delay[~begins], track.delay[~begins])
    assert_allclose(again.directions, track.directions, atol=0.01)


def test_the_docs_give_the_real_features_and_their_code_runs(monkeypatch):
    monkeypatch.setattr(Simulated, "__init__", functools.partialmethod(Simulated.__init__, **SMALL))
    names = {}
    for block in docs.blocks("docs/data.md"):
        exec(block, names)
    assert (len(names["most"]), len(names["rest"]), len(names["train"])) == (14, 4, 9)

    def described(value, key=""):
        if isinstance(value, dict):
            return {x for k, v in value.items() for x in described(v, f'{key}["{k}"]')}
        kind = value.dtype.name if isinstance(value, np.ndarray) else type(value).__name__
        axes = ({30: "frames", 1: "seconds"}.get(n, str(n)) for n in np.shape(value))
        return {(key, kind, ", ".join(axes))}

    page = (docs.ROOT / "docs/data.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\[.*?\])` \| (\w+) \| \[(.*?)\] \|", page, re.M)
    assert set(rows) == described(names["example"])
