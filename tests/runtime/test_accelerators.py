"""What differs on a GPU or a TPU, as far as it can be checked without one."""

import os
import re
import subprocess
import tomllib
import types

import jax
import jax.numpy as jnp
import pytest
from packaging.requirements import Requirement

from fovjax import models
from fovjax._runtime import compilation, devices, groups, sharded
from fovjax.training import sweep
from fovjax.training.recipe import Recipe
from fovjax.training.run import Run
from tests.docs import ROOT
from tests.helpers import tiny


@pytest.mark.parametrize(
    ("driver", "extras"), [("580.65.06", ["cuda"]), ("535.104", ["cuda12"]), ("It failed.", [])]
)
@pytest.mark.parametrize("target", ["run", "bench"])
@pytest.mark.slow
def test_make_installs_the_build_that_the_driver_needs(target, driver, extras, tmp_path):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{driver}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    planned = subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, env=env, text=True)
    assert re.findall(r"'\.\[(\w+)\]'", planned) == extras


@pytest.mark.parametrize("extra", ["cuda", "cuda12"])
def test_an_extra_agrees_with_the_versions_that_make_installs(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    asked = project["optional-dependencies"][extra]
    made = "".join((ROOT / name).read_text() for name in ("Makefile", "requirements.lock"))
    assert {x for x in asked if "triton" in x} == set(re.findall(r"(?:jax-)?triton==[\d.]+", made))
    allowed = next(x.specifier for x in map(Requirement, asked) if x.name == "jax")
    assert {x in allowed for x in re.findall(r"\njax==(\S+)", made)} == {True}


@pytest.mark.parametrize(
    ("device", "fast"),
    [
        ({"platform": "cpu"}, False),
        ({"platform": "tpu"}, True),
        ({"platform": "gpu", "compute_capability": "7.5"}, False),
        ({"platform": "gpu", "compute_capability": "12.0"}, True),
    ],
)
def test_bfloat16_is_for_devices_that_have_it(device, fast, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [types.SimpleNamespace(**device)])
    assert devices.has_fast_bfloat16() == fast


def test_an_option_that_xla_has_dropped_or_the_user_has_set_is_left_out(monkeypatch):
    known = {"xla_backend_optimization_level": 1}
    quick, slow = compilation.Effort.QUICK, compilation.Effort.CONVOLUTIONS
    monkeypatch.setitem(compilation._OPTIONS, ("cpu", quick), known | {"xla_gone": True})
    assert compilation.options("cpu", quick) == {}  # The tests set that level themselves.
    monkeypatch.delenv("XLA_FLAGS")
    assert compilation.options("cpu", quick) == known
    assert compilation.options("cpu", slow) == compilation.options("tpu", quick) == {}


def test_a_gpu_tunes_products_only_for_a_long_sweep_without_the_fused_kernels():
    def effort(model, members):
        return sweep.effort_for(
            Run(model, Recipe()), members, [types.SimpleNamespace(platform="gpu")]
        )

    model, efforts = models.build("seq2seq"), compilation.Effort
    assert effort(model, 32) == effort(model.with_kernels(), 1024) == efforts.QUICK
    assert effort(model, 1024) == effort(tiny("convlstm"), 1) == efforts.FULL
    assert compilation.options("gpu", efforts.QUICK)["xla_gpu_autotune_level"] == 0
    assert "xla_gpu_autotune_level" not in compilation.options("gpu", efforts.CONVOLUTIONS)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 9])
def test_groups_of_any_size_map_every_element(size):
    assert groups.in_groups(jnp.square, jnp.arange(7), size).tolist() == [k**2 for k in range(7)]


def test_a_cpus_devices_share_one_copy_of_a_corpus():
    placed = sharded.on_every_device(jnp.arange(2**16))
    assert len(placed.addressable_shards) == 2
    assert len({shard.data.unsafe_buffer_pointer() for shard in placed.addressable_shards}) == 1


def test_compiling_for_a_stand_in_runs_nothing_and_tells_every_enclosing_block():
    program, device = sharded.WindowProgram(jnp.add), jax.devices()[-1]
    with sharded.only_compiling(device) as outer, sharded.only_compiling() as inner:
        assert devices.local() == [device]
        found = program(sharded.on_every_device(jnp.ones(1)), jnp.ones(3))
    assert isinstance(found, jax.ShapeDtypeStruct)
    assert len(outer) == len(inner) == 1
    assert (sharded.is_only_compiling(), sharded.local_count()) == (False, 2)
