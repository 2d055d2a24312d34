import json
import os
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from devices import job

from numhlo import distributed, sharding
from numhlo.runtime.launchers import Rank, detect

PATIENCE = 200  # seconds; only a hang takes this long
SLURM = ("SLURM_PROCID", "SLURM_NTASKS")
OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def next_report(process):
    alarm = threading.Timer(PATIENCE, process.kill)
    alarm.start()
    try:
        return next(json.loads(line.removeprefix(job.MARK)) for line in process.stdout if line.startswith(job.MARK))
    finally:
        alarm.cancel()


@pytest.fixture
def start():
    started = []

    def start_two(task, names=SLURM):
        address = f"127.0.0.1:{free_port()}"
        for index in range(2):
            variables = os.environ | {"NUMHLO_COORDINATOR": address, names[0]: str(index), names[1]: "2"}
            command = [sys.executable, "-P", job.__file__, task]
            started.append(subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True))
        return started

    yield start_two
    for process in started:
        process.kill()
        process.communicate()


def test_two_processes_train_as_one_does(start):
    processes = start("train")
    want = list(job.losses(job.Model(), lambda batch: batch, 6))
    x, rng = np.arange(8.0).reshape(4, 2), np.random.default_rng(2)
    job.add_noise.__wrapped__(x, rng)
    following = rng.random()
    for process in processes:
        got = next_report(process)
        assert process.wait(PATIENCE) == 0
        np.testing.assert_allclose(got["losses"], want, rtol=1e-10)
        np.testing.assert_allclose(got["x"], x)
        assert got["next"] == following, "each process draws once, as the plain function would"
        assert "shape=(4, 2)" in got["repr"]
        assert got["jax"] == [False, 1, 1]


@pytest.mark.parametrize(
    ("victim", "how"),
    [
        (0, signal.SIGKILL),
        pytest.param(1, signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param(1, signal.SIGSTOP, marks=pytest.mark.slow),
    ],
)
def test_the_other_process_reports_a_death(start, victim, how):
    processes = start("forever", OPEN_MPI)
    assert list(map(next_report, processes)) == ["training"] * 2
    processes[victim].send_signal(how)
    survivor = processes[1 - victim]
    assert f"Process {victim} of 2 has died" in next_report(survivor)
    assert survivor.wait(PATIENCE) == 7


@pytest.mark.slow
def test_a_process_that_ends_early_is_reported(start):
    first, second = start("quit")
    assert next_report(first) == "training"
    assert "Process 1 of 2 has ended" in next_report(first)
    assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (7, 0)


def test_a_missing_coordinator_and_a_busy_port_are_errors():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(distributed.ProcessError, match="No coordinator answered"):
            distributed.initialize(f"127.0.0.1:{deaf.getsockname()[1]}", 2, 1, start_timeout=1)
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(distributed.ProcessError, match="cannot listen"):
        distributed.initialize(f"127.0.0.1:{busy.getsockname()[1]}", 2, 0)
    assert (distributed.process_index(), distributed.process_count()) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((), "process_count"), ((None, 2, 0), "coordinator"), (("nowhere", 2, 0), "host:port"), ((None, 2, 2), "2 of 2")],
)
def test_bad_arguments(monkeypatch, arguments, message):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(ValueError, match=message):
        distributed.initialize(*arguments)


@pytest.mark.parametrize(
    ("nodes", "first"), [("n1", "n1"), ("a,b", "a"), ("gpu[07-09,12],big3", "gpu07"), ("r[2,4]n[10-11]", "r2n10")]
)
def test_slurm_variables(nodes, first):
    variables = {"SLURM_PROCID": "5", "SLURM_NTASKS": "8", "SLURM_LOCALID": "1", "SLURM_STEP_NODELIST": nodes}
    place = detect(variables | {"SLURM_JOB_ID": "41"})
    assert (place.coordinator.partition(":")[0], *place[1:]) == (first, 8, 5, 1)
    assert place.coordinator != detect(variables | {"SLURM_JOB_ID": "42"}).coordinator
    assert detect(variables | {"SLURM_STEP_NUM_NODES": "8"}).local_index is None


def test_mpi_processes_that_srun_starts_take_slurms_local_index():
    variables = {"PMI_RANK": "5", "PMI_SIZE": "8", "SLURM_PROCID": "5", "SLURM_NTASKS": "8", "SLURM_LOCALID": "1"}
    assert detect(variables).local_index == 1
    assert detect(variables | {"SLURM_STEP_NUM_NODES": "8"}).local_index is None
    assert detect(variables | {"SLURM_PROCID": "0"}).local_index is None


def test_mpi_variables():
    inside_slurm = {"SLURM_PROCID": "0", "SLURM_NTASKS": "1", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
    assert detect(inside_slurm) == Rank(None, 4, 3, None)
    assert detect(inside_slurm | {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}).coordinator.startswith("127.0.0.1:")
    assert detect(inside_slurm | {"OMPI_MCA_orte_hnp_uri": "1.0;tcp://head,other:5"}).coordinator.startswith("head:")
    assert detect({"PMI_RANK": "1", "PMI_SIZE": "2", "NUMHLO_COORDINATOR": "head:9"}) == Rank("head:9", 2, 1, None)
    with pytest.raises(ValueError, match="PMI_RANK"):
        detect({"PMI_RANK": "one", "PMI_SIZE": "2"})


@pytest.mark.parametrize(("on_this_machine", "local_index"), [("1", None), ("2", 0)])
def test_a_process_that_has_a_machine_to_itself_takes_every_gpu(on_this_machine, local_index):
    variables = {"RANK": "2", "WORLD_SIZE": "4", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": on_this_machine}
    assert detect(variables).local_index == local_index


def test_one_process_holds_every_local_part():
    mesh, x = sharding.Mesh("cpu", a=2, b=2), np.arange(32).reshape(8, 4)
    placed = distributed.shard_local(x, mesh, ("b", "a"))
    assert sharding.axes_of(placed) == (("b", "a"), None)
    np.testing.assert_array_equal(placed, x)
    with pytest.raises(ValueError, match="evenly"):
        distributed.shard_local(x[:7], mesh, "a")
