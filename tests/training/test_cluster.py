import socket

import jax
import numpy as np
import pytest

from fovjax import InputError
from fovjax.training import cluster


def slurm(layout, node, task, visible, **more):
    return more | {
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_NODEID": str(node),
        "SLURM_LOCALID": str(task),
        "CUDA_VISIBLE_DEVICES": visible,
    }


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        (slurm("1(x2)", 1, 0, "0,1,2,3"), [0, 1, 2, 3]),
        (slurm("4(x2)", 1, 2, "0,1,2,3"), [2]),
        (slurm("4(x2),2", 2, 1, "4,5,6,7"), [2, 3]),
        (slurm("4", 0, 3, "0"), [0]),
        (slurm("2", 0, 1, "0,1", SLURM_GPUS_PER_TASK="2"), [0, 1]),
        (slurm("4", 0, 2, "0,1,2,3", SLURM_GPUS_PER_TASK="1"), [2]),
        (slurm("3", 0, 1, "0,1,2,3,4,5,6,7", SLURM_GPUS_PER_TASK="a100:2"), [2, 3]),
        (slurm("1", 0, 0, "0,1", JAX_LOCAL_DEVICE_IDS="1"), None),
        (slurm("1", 0, 0, ""), None),
        ({}, None),
    ],
)
def test_the_tasks_of_a_node_share_all_its_gpus(environment, gpus):
    assert cluster.slurm_gpus(environment) == gpus


def test_gpus_that_cannot_be_shared_equally_are_refused():
    with pytest.raises(InputError, match="--ntasks-per-node=1"):
        cluster.slurm_gpus(slurm("3", 0, 0, "0,1,2,3"))


@pytest.mark.parametrize(
    ("claims", "leader"), [([[0, 1], [0, 1]], 0), ([[0, 0], [0, 1]], 1), ([[0, 5], [1, 0]], 1)]
)
def test_the_highest_claim_leads_and_of_equal_ones_the_first(monkeypatch, claims, leader):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(cluster.multihost_utils, "process_allgather", lambda _: np.array(claims))
    for index, claim in enumerate(claims):
        monkeypatch.setattr(jax, "process_index", lambda index=index: index)
        assert cluster.elect(claim) == (index == leader)


def test_the_coordinator_binds_to_its_own_address_unless_the_user_names_one(monkeypatch):
    bound = []

    def initialize(*arguments, coordinator_bind_address, **options):
        bound.append(coordinator_bind_address)

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    cluster.join("localhost:0", 2, 0)
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:0")
    cluster.join("localhost:0", 2, 0)
    assert bound == ["localhost:0", "127.0.0.1:0"]


def test_a_coordinator_that_nobody_could_reach_is_refused(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: None)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="is free"),
    ):
        cluster.join(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0)
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, ("127.0.1.1", 0))]
    )
    with pytest.raises(InputError, match="no other host can reach"):
        cluster.join("node7:1234", 2, 0)
