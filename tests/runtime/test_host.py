"""fovjax keeps to the host's limits, leaves its hooks alone, and stops at a safe point."""

import contextlib
import functools
import os
import signal
import warnings

import pytest

import fovjax
from fovjax import InputError
from fovjax._runtime import compilation, memory, stopping

GIB = 2**30


@pytest.mark.parametrize(
    ("membership", "limits", "most"),
    [
        ("0::/", {"memory.max": 8 * GIB}, 8 * GIB),
        ("0::/job/step", {"job/memory.max": 7 * GIB, "job/step/memory.max": "max"}, 7 * GIB),
        ("5:cpu:/a\n4:memory:/a", {"memory/a/memory.limit_in_bytes": 9 * GIB}, 9 * GIB),
        ("4:memory:/unmounted", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64 * GIB),
    ],
)
def test_a_containers_or_a_schedulers_limit_counts(membership, limits, most, tmp_path, monkeypatch):
    for name, text in {"cgroup": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    host = memory.psutil.virtual_memory()._replace(total=64 * GIB, available=32 * GIB)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: host)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.of_device() == most
    assert memory.of_host()[1] < most


def test_loading_a_model_leaves_the_hook_for_warnings_alone():
    before = warnings.showwarning
    compilation.keep_programs.cache_clear()
    fovjax.load("persistence")
    assert warnings.showwarning is before


def test_a_forked_worker_is_told_how_to_start_workers(monkeypatch):
    predictor, me = fovjax.load("persistence"), fovjax.Trace([0, 1], [10, 20], [0, 5])
    forecast = predictor.predict(me)
    monkeypatch.setattr(os, "getpid", functools.partial(int, os.getpid() + 1))
    for call in (
        fovjax.load,
        lambda: predictor.predict(me),
        lambda: predictor.predict_batch([me]),
        lambda: forecast.tiles(6, 12),
        lambda: forecast.sample(1),
        lambda: forecast.centers(),
    ):
        with pytest.raises(InputError, match="spawn"):
            call()


@pytest.fixture
def handling_signals():
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    stopping.on_signals()
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("handling_signals")
@pytest.mark.parametrize(
    ("signals", "steps"),
    [
        ([signal.SIGTERM], ["written"]),
        ([signal.SIGTERM, signal.SIGTERM], ["written"]),
        ([signal.SIGINT, signal.SIGINT], []),
    ],
)
def test_a_signal_within_a_write_waits_for_its_end_unless_the_user_insists(signals, steps):
    done = []
    with contextlib.suppress(KeyboardInterrupt), stopping.held_back():
        for number in signals:
            signal.raise_signal(number)
        done.append("written")
        stopping.safe_point()
        done.append("went on")
    assert done == steps
