"""The programs and kernels compile for NVIDIA's cards, and stay within their counts."""

import time
from functools import partial

import pytest

from experiments.benchmarks import h100, hlo, kernels
from experiments.benchmarks.bench import Bench
from experiments.benchmarks.workload import Workload
from tests.benchmarks.in_turn import in_turn

HLO = """
%update (p0: f32[10,8], p1: bf16[10,8], p2: s32[]) -> f32[10,8] {
  %p0 = f32[10,8]{1,0} parameter(0)
  %p1 = bf16[10,8]{1,0} parameter(1)
  %p2 = s32[] parameter(2)
  %row = bf16[1,8]{1,0} dynamic-slice(%p1, %p2, %p2)
  %wide = f32[1,8]{1,0} convert(%row)
  ROOT %put = f32[10,8]{1,0} dynamic-update-slice(%p0, %wide, %p2, %p2)
}
%body (state: (f32[10,8], bf16[10,8], s32[])) -> f32[10,8] {
  %fused = f32[10,8]{1,0} fusion(%a, %b, /*index=2*/%i), kind=kLoop, calls=%update
}
ENTRY %main (x: f32[10,8]) -> f32[10,10] {
  %x = f32[10,8]{1,0} parameter(0)
  %loop = f32[10,8]{1,0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"10"}}
  ROOT %product = (f32[10,10]{1,0}, s8[4096]{0}) custom-call(%x, %loop)
}
"""
FUSED = Workload("ame_location", 256, fused=True)
NARROW = Workload("convlstm", 2, {"batch": 2}, {"channels": [8], "kernel": 3})


def test_counting_multiplies_loops_out_and_counts_slices_and_no_scratch():
    assert hlo.kernels(HLO) == [("fused", 10, 16 + 4 + 32), ("product", 1, 400 + 2 * 320)]
    with pytest.raises(ValueError, match="not known"):
        hlo.kernels(HLO.replace("known_trip_count", "other"))


def test_the_rows_keep_their_names_and_get_their_targets(monkeypatch):
    def measure(bench, work, measurement, env, **cells):
        return [{"work": work, "unit": unit} for _, unit in h100.TARGETS]

    monkeypatch.setattr(Bench, "measure", measure)
    monkeypatch.setattr(h100, "is_installed", lambda: True)
    rows = list(h100.h100(Bench("cpu", 0)))
    assert {(x["work"], x["unit"]): x["target"] for x in rows if "target" in x} == h100.TARGETS
    assert len({row["work"] for row in rows}) == 2 * 19 + 1
    picked = {row["work"] for row in h100.h100(Bench("cpu", 0, only="crowd"))}
    assert picked == {"crowd, training, 256 members", "crowd, scoring, 256 members"}


@pytest.fixture(scope="module")
def compiled():
    if not h100.is_installed():
        pytest.skip(h100.MISSING)
    measurements = {
        "single_lstm": partial(h100.training, Workload("single_lstm", 4, {"batch": 8})),
        "convlstm": partial(h100.training, NARROW),
        "training": partial(h100.training, FUSED),
        "scoring": partial(h100.scoring, FUSED),
        "kernels": partial(kernels.resources, ["ame_hidden"], 64, 34, "float32", 86),
    }
    bench = Bench("cpu", deadline=time.monotonic() + 900)
    rows = list(h100.cross_compile(bench, {"all": partial(in_turn, measurements)}))
    assert [row["note"] for row in rows if "note" in row] == []
    return lambda name, unit: [x["median"] for x in rows if (x["of"], x["unit"]) == (name, unit)]


# The ranges leave room for other releases of XLA, except where the benchmark has a target.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "unit", "least", "most"),
    [
        ("single_lstm", "launches/step", 320, 540),
        ("single_lstm", "bytes/step", 25e6, 70e6),
        ("convlstm", "launches/step", 450, 900),
        ("convlstm", "bytes/step", 60e6, 140e6),
        ("training", "launches/step", 30, 45),
        ("training", "bytes/step", 1e9, 1.3e9),
        ("training", "temporary bytes", 2e8, 5e8),
        ("scoring", "launches/batch", 100, 200),
        ("scoring", "bytes/batch", 40e9, 70e9),
    ],
)
def test_a_program_stays_within_its_counts(compiled, name, unit, least, most):
    (count,) = compiled(name, unit)
    assert least <= count <= most


@pytest.mark.slow
def test_the_largest_kernels_fit_the_smallest_card_without_spilling(compiled):
    assert compiled("kernels", "spilled bytes/thread") == [0] * 9
    assert 64 * 1024 < max(compiled("kernels", "shared bytes")) <= kernels.SHARED_MEMORY[86]
