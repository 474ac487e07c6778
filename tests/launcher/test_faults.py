"""Whatever stops the launcher, the same command again gives the results of an unbroken run."""

import concurrent.futures
import errno
import itertools
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import psutil
import pytest

from fovjax import InputError, exports
from fovjax._runtime import arrays, stopping
from fovjax.training import events, loop
from fovjax.training.sweep import CompiledSweep
from tests.arrays import assert_allclose
from tests.launcher.tiny import (
    again,
    contents,
    launch_process,
    python,
    rows,
    tiny_flags,
    train_only,
    values,
)
from tfds_builders import trace_builder

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]

# Runs the launcher, which gets SIGTERM during a third round that never ends.
TERMINATED = """
import itertools, os, runpy, signal, time
from fovjax.evaluation.evaluator import Evaluator
from fovjax.training import loop, sweep

advance, rounds = sweep.CompiledSweep.advance, itertools.count(1)

def signalled(*arguments):
    if next(rounds) == 3:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
        os._exit(99)
    return advance(*arguments)

sweep.CompiledSweep.advance, loop.CHECKPOINT_SECONDS = signalled, 1e9
Evaluator.compile_in = lambda *_: None  # It would only slow this down.
runpy.run_module("experiments.launch", run_name="__main__")
"""
ONE_SEED = "--config.models=seq2seq", "--config.sweep.seeds=0"


def after_call(patch, owner, name, nth, action):
    """Run an action when a function has returned for the nth time."""
    original, calls = getattr(owner, name), itertools.count(1)

    def counted(*arguments, **options):
        result = original(*arguments, **options)
        if next(calls) == nth:
            action()
        return result

    patch.setattr(owner, name, counted)


def test_killed_while_preparing_training_saving_and_exporting(first, flags, tmp_path, monkeypatch):
    """A kill is simulated by copying the disk, as nothing that is written later would be there."""
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    flags = [*flags, f"--config.data.cache_dir={disk / 'cache'}"]

    def kill():
        shutil.copytree(disk, copy)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(psutil, "pid_exists", lambda pid: False)
    for function, nth, left_behind in [
        ((trace_builder, "_example"), 20, "cache/*/*/incomplete.*"),
        ((CompiledSweep, "advance"), 3, "out/checkpoints/seq2seq/2"),
        ((arrays, "save"), 2, "out/checkpoints/seq2seq/.4.partial*"),
        ((arrays, "save"), 5, "out/export/.seq2seq.partial*"),
    ]:
        with monkeypatch.context() as patch:
            after_call(patch, *function, nth, kill)
            with pytest.raises(KeyboardInterrupt):
                again(disk / "out", flags)
        shutil.rmtree(disk)
        assert list(copy.rename(disk).glob(left_behind))
    again(disk / "out", flags)
    assert rows(disk / "out") == rows(first[0])
    exported = [exports.describe(x / "export/seq2seq") for x in (disk / "out", first[0])]
    assert exported[0].digest == exported[1].digest
    assert not [*disk.rglob("*.partial*"), *disk.rglob("incomplete.*")]


@pytest.fixture(scope="module")
def terminated(flags, tmp_path_factory):
    """The workdir of a launch with one seed on one device, which SIGTERM has stopped."""
    path = tmp_path_factory.mktemp("terminated")
    command = "--config=quickstart", f"--workdir={path}", *flags, *ONE_SEED
    done = python("-c", TERMINATED, *command, JAX_NUM_CPU_DEVICES="1")
    assert done.returncode == 128 + signal.SIGTERM
    assert done.stderr.endswith("Stopped. The same command resumes.\n"), done.stderr
    assert (path / "checkpoints/seq2seq/2").exists()
    return path


def test_ctrl_c_saves_and_another_device_count_resumes(
    terminated, first, flags, tmp_path, monkeypatch, capsys
):
    workdir, handlers = shutil.copytree(terminated, tmp_path / "out"), {}
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 1e9)
        patch.setattr(signal, "signal", handlers.__setitem__)
        stopping.on_signals()
        after_call(patch, events, "append_round", 2, lambda: handlers[signal.SIGINT](2, None))
        with pytest.raises(KeyboardInterrupt):
            train_only(workdir, flags, *ONE_SEED)
    again(workdir, flags)
    assert "resume at step 4" in capsys.readouterr().err
    assert_allclose(values(workdir, metric="mse"), values(first[0], metric="mse"), atol=1e-4)


def test_two_hosts_get_the_results_of_one_led_by_the_one_with_the_checkpoints(
    terminated, first, flags, tmp_path, capsys
):
    """Each has a workdir and a cache of its own. One seed resumes, and the other is new."""
    workdir = shutil.copytree(terminated, tmp_path / "1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"]

    def process(index):
        own = f"--workdir={tmp_path / str(index)}", f"--process_id={index}"
        cache = f"--config.data.cache_dir={tmp_path / f'cache{index}'}"
        return launch_process("--config=quickstart", *flags, ONE_SEED[0], *own, cache, *cluster)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        follower, leader = pool.map(process, range(2))
    assert (follower.returncode, leader.returncode) == (0, 0), follower.stderr + leader.stderr
    assert "in 2 processes" in leader.stderr
    assert "resume at step 2" in leader.stderr
    assert "Running on" not in follower.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "cache1"]
    params = [exports.load(x / "export/seq2seq").params for x in (workdir, first[0])]
    assert_allclose(*(x["projection_kernel"] for x in params), atol=1e-5)
    both = (values(x, model="seq2seq", metric="mse") for x in (workdir, first[0]))
    assert_allclose(*both, atol=1e-5)
    train_only(workdir, flags)
    assert "compiling" not in capsys.readouterr().err  # The last checkpoints are whole too.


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
