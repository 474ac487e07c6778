import concurrent.futures
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from numpy.testing import assert_allclose

from fovjax.errors import InputError
from tests.builders import raw
from tfds_builders import RECORDED, Nasrabadi, Shanghai, Simulated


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


def test_no_example_is_lost_in_a_large_split(tmp_path):
    builder = Simulated(videos=12, viewers=50, seconds=1, data_dir=tmp_path)
    viewings = builder.viewings("train")
    assert len({viewing[:3] for viewing in viewings}) == 9 * 50
    first = min(viewings, key=lambda viewing: viewing[:3])
    assert np.array_equal(first.track.directions, builder.read(first.video)[0].track.directions)


def test_changed_files_are_never_served_from_the_old_cache(tmp_path):
    def lons():
        viewings = Shanghai(raw_dir=tmp_path / "raw", data_dir=tmp_path / "cache").viewings("test")
        return {round(float(viewing.track.directions[0, 1])) for viewing in viewings}

    path = raw.smallest(Shanghai, tmp_path / "raw")
    assert lons() == {1}
    raw.write(path, raw.shanghai_rows([0.25] * 31))
    assert lons() == {1, -1}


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
    raw.smallest(Shanghai, tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    with pytest.raises(InputError, match="Remove one copy"):
        Shanghai(raw_dir=tmp_path)


def test_a_damaged_cache_is_named(tmp_path):
    builder = Simulated(videos=12, viewers=2, seconds=1, data_dir=tmp_path)
    builder.download_and_prepare()
    next(Path(builder.data_dir).glob("*-train.*")).write_bytes(b"PAR1")
    next(Path(builder.data_dir).glob("*-test.*")).unlink()
    for split in ("train", "test"):
        with pytest.raises(InputError, match="Delete it"):
            builder.viewings(split)
