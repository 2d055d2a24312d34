"""A process's place in a job, from the variables that Slurm, MPI or torchrun set."""

import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

COORDINATOR_VARIABLE = "NUMHLO_COORDINATOR"
# The rank and the number of processes, in the job and on this machine.
# `mpirun` may run inside Slurm, so that comes last.
_LAUNCHERS = (
    ("NUMHLO_PROCESS_INDEX", "NUMHLO_PROCESS_COUNT", "NUMHLO_LOCAL_INDEX", ""),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", ""),
)
_JOB_NAMES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
_PORTS = range(61000, 65536)  # above those that Linux hands out by itself


class Rank(NamedTuple):
    coordinator: str | None = None
    process_count: int | None = None
    process_index: int | None = None
    local_index: int | None = None  # set where several processes share each machine


def detect(variables: Mapping[str, str]) -> Rank:
    def number(name: str) -> int | None:
        if name in variables and not variables[name].strip().isdecimal():
            raise ValueError(f"{name} must be a number, not {variables[name]!r}")
        return int(variables[name]) if name in variables else None

    names = next((names for names in _LAUNCHERS if names[0] in variables and names[1] in variables), None)
    if names is None:
        return Rank(_coordinator(variables))
    index, count, local_index, local_count = map(number, names)
    is_alone = local_count == 1
    # `srun` starts MPI's processes with no local rank of MPI's own.
    if names[0] == "SLURM_PROCID" or (local_index is None and number("SLURM_PROCID") == index):
        local_index, is_alone = number("SLURM_LOCALID"), number("SLURM_STEP_NUM_NODES") == count
    return Rank(_coordinator(variables), count, index, None if is_alone else local_index)


def _coordinator(variables: Mapping[str, str]) -> str | None:
    if COORDINATOR_VARIABLE in variables:
        return variables[COORDINATOR_VARIABLE]
    job = " ".join(variables.get(name, "") for name in (*_JOB_NAMES, "MASTER_PORT"))
    host = _first_host(variables)
    return host and f"{host}:{_PORTS[zlib.crc32(job.encode()) % len(_PORTS)]}"


def _first_host(variables: Mapping[str, str]) -> str | None:
    if "MASTER_ADDR" in variables:
        return variables["MASTER_ADDR"]
    for count, local_count in (("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"), ("PMI_SIZE", "MPI_LOCALNRANKS")):
        if count in variables and variables[count] == variables.get(local_count):
            return "127.0.0.1"
    # Under mpirun, a step's list names the machines of its daemons, which need not include that of process 0.
    own_step = "OMPI_COMM_WORLD_RANK" not in variables and variables.get("SLURM_STEP_NODELIST")
    if nodes := own_step or variables.get("SLURM_JOB_NODELIST"):  # such as "gpu[07-09,12],big3"
        return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]
    launcher = re.search(r"tcp://([^,:]+)", variables.get("OMPI_MCA_orte_hnp_uri", ""))
    return launcher[1] if launcher else None
