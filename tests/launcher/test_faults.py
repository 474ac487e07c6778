"""Whatever stops the launcher, the same command again gives the results of an unbroken run."""

import concurrent.futures
import errno
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

from fovjax import InputError, exports
from tests.arrays import assert_allclose
from tests.launcher.tiny import (
    again,
    contents,
    launch_process,
    python,
    rows,
    tiny_flags,
    values,
)

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]

# Runs the launcher, and sends it a signal when a function has returned for the nth time.
SIGNALLED = """
import itertools, os, pkgutil, runpy, sys, time
from fovjax.training import loop
from fovjax.report import page

page._save = lambda *_: []
_, owner, name, nth, number, loop.CHECKPOINT_SECONDS = *sys.argv[:5], float(sys.argv[5])
del sys.argv[1:6]
owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
original = getattr(owner, name)

def signalled(*arguments):
    result = original(*arguments)
    if next(calls) == int(nth):
        os.kill(os.getpid(), int(number))
        time.sleep(60)  # A round that never ends.
        os._exit(99)
    return result

setattr(owner, name, signalled)
runpy.run_module("experiments.launch", run_name="__main__")
"""
ADVANCE = "fovjax.training.sweep:CompiledSweep", "advance"


def signalled(function, nth, number, workdir, flags, every=0, **env):
    command = ["--config=quickstart", f"--workdir={workdir}", *flags]
    return python("-c", SIGNALLED, *function, nth, int(number), every, *command, **env)


def test_killed_while_preparing_training_saving_and_exporting(first, flags, tmp_path):
    flags, workdir = [*flags, f"--config.data.cache_dir={tmp_path / 'cache'}"], tmp_path / "out"
    for function, nth, left_behind in [
        (("tfds_builders.trace_builder", "_example"), 20, "cache/*/*/incomplete.*"),
        (ADVANCE, 3, "out/checkpoints/seq2seq/2"),
        (("fovjax._runtime.arrays", "save"), 2, "out/checkpoints/seq2seq/.4.partial*"),
        (("fovjax._runtime.arrays", "save"), 5, "out/export/.seq2seq.partial*"),
    ]:
        done = signalled(function, nth, signal.SIGKILL, workdir, flags)
        assert done.returncode == -signal.SIGKILL, done.stderr
        assert list(tmp_path.glob(left_behind))
    again(workdir, flags)
    assert rows(workdir) == rows(first[0])
    digests = [
        exports.load(x / "export/seq2seq").description["digest"] for x in (workdir, first[0])
    ]
    assert digests[0] == digests[1]
    assert not [*tmp_path.rglob("*.partial*"), *tmp_path.rglob("incomplete.*")]


def test_sigterm_and_ctrl_c_save_and_another_device_count_resumes(first, flags, tmp_path, capsys):
    for number, saved in ((signal.SIGTERM, "2"), (signal.SIGINT, "4")):
        done = signalled(ADVANCE, 3, number, tmp_path, flags, every=1e9, JAX_NUM_CPU_DEVICES="2")
        assert done.returncode == 128 + number
        assert done.stderr.endswith("Stopped. The same command resumes.\n"), done.stderr
        assert (tmp_path / "checkpoints/seq2seq" / saved).exists()
    again(tmp_path, flags)  # On four devices.
    assert "resume at step 4" in capsys.readouterr().err
    assert_allclose(values(tmp_path, metric="mse"), values(first[0], metric="mse"), atol=1e-4)


def in_two_processes(flags, tmp_path):
    """Each has a workdir and a cache of its own, as on hosts with no shared disk."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"]

    def process(index):
        own = [
            f"--workdir={tmp_path / str(index)}",
            f"--config.data.cache_dir={tmp_path / f'cache{index}'}",
        ]
        return launch_process(
            "--config=quickstart", *flags, *own, *cluster, f"--process_id={index}"
        )

    with concurrent.futures.ThreadPoolExecutor() as pool:
        done = list(pool.map(process, range(2)))
    assert [x.returncode for x in done] == [0, 0], [x.stderr for x in done]
    return done


def test_the_host_with_the_checkpoints_leads(first, flags, tmp_path, capsys):
    signalled(ADVANCE, 3, signal.SIGTERM, tmp_path / "1", flags)
    follower, leader = in_two_processes(flags, tmp_path)
    assert "in 2 processes" in leader.stderr
    assert "resume at step 2" in leader.stderr
    assert "Running on" not in follower.stderr
    assert not (tmp_path / "0").exists()
    params = [exports.load(x / "export/seq2seq").params for x in (tmp_path / "1", first[0])]
    assert_allclose(*(x["projection_kernel"] for x in params), atol=1e-5)
    again(tmp_path / "1", flags)
    assert "compiling" not in capsys.readouterr().err  # The last checkpoint is whole too.
    assert_allclose(values(tmp_path / "1", metric="mse"), values(first[0], metric="mse"), atol=1e-5)


def test_two_processes_get_the_results_of_one(first, flags, tmp_path):
    in_two_processes(flags, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "cache0"]
    assert_allclose(values(tmp_path / "0", metric="mse"), values(first[0], metric="mse"), atol=1e-5)


def test_a_full_disk_leaves_earlier_results_whole(workdir, flags, monkeypatch):
    before, write = contents(workdir), Path.write_text

    def failing(path, text, **options):
        write(path, text[: len(text) // 2], **options)
        if path.name in failing.names:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text, **options)

    monkeypatch.setattr(Path, "write_text", failing)
    for failing.names, kept in ((["export.json"], "export"), (["results.csv"], "results.csv")):
        with pytest.raises(OSError, match="No space"):
            again(workdir, flags, "--config.eval.alphas=1")
        now = contents(workdir)
        assert all(
            now[path] == x for path, x in before.items() if kept in path.relative_to(workdir).parts
        )


def test_a_damaged_export_is_written_again(workdir, flags):
    shutil.rmtree(workdir / "export/seq2seq/arrays")
    again(workdir, flags)
    assert exports.load(workdir / "export/seq2seq").params


def test_changed_tables_are_neither_served_from_the_cache_nor_resumed_over(cache, tmp_path):
    def write(turn, videos=3):
        lines = (
            f"v{v},p{p},{t},{20 + turn * (t > 10)},0\n" for v, p, t in np.ndindex(videos, 2, 22)
        )
        (tmp_path / "t.csv").write_text("video,viewer,time,lon,lat\n" + "".join(lines))

    flags = tiny_flags(cache, **{"models": "persistence", "data.raw_dir": tmp_path / "t.csv"})
    for turn, mse in ((60, 1), (180, 4)):
        write(turn)
        again(tmp_path / str(turn), flags, config="custom")
        assert_allclose(values(tmp_path / str(turn), metric="mse", second="5"), mse, 1e-5)
    with pytest.raises(InputError, match="from other files"):
        again(tmp_path / "60", flags, config="custom")
    write(60, videos=2)
    with pytest.raises(InputError, match="too few videos to train on: 2"):
        again(tmp_path / "few", flags, config="custom")
