"""What the environment variables of a job's launcher say about it."""

import json
import os
import re
from typing import Any

from xloader.errors import UsageError
from xloader.runtime.jobs import Job, Precedence

EXPLICIT = "or call .shard(rank, world_size)."

# The rank, and the number of ranks. A launcher that may run inside another comes before it.
_VARIABLES = (
    ("HOROVOD_RANK", "HOROVOD_SIZE", Precedence.VARIABLES),
    ("KERAS_DISTRIBUTION_PROCESS_ID", "KERAS_DISTRIBUTION_NUM_PROCESSES", Precedence.VARIABLES),
    ("JAX_PROCESS_ID", "JAX_NUM_PROCESSES", Precedence.VARIABLES),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", Precedence.TASKS),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", Precedence.TASKS),
    ("PMI_RANK", "PMI_SIZE", Precedence.TASKS),
)
# Only srun sets the second. SLURM_NTASKS is the allocation's, and is also set for a batch script's one process.
_SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", Precedence.TASKS)
# Some launchers, such as Cray's PALS, tell a task its rank but not the size of the job.
_LONE_RANKS = ("PMI_RANK", "PMIX_RANK", "PALS_RANKID")
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "HOROVOD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
)


def launcher_job() -> Job | None:
    job = _job_in("RANK", "WORLD_SIZE", Precedence.VARIABLES) or _tensorflow_job()
    if job:
        return job
    listed = _VARIABLES if _is_srun_shell() else (*_VARIABLES, _SRUN)
    job = next(filter(None, (_job_in(*names) for names in listed)), None)
    # Otherwise the task has started ranks of its own, which have yet to meet.
    return job if job and variable("WORLD_SIZE") in (None, job.world_size) else None


def refuse_unsized_job() -> None:
    """A rank above 0 shows that there are others. `WORLD_SIZE` says that the task runs a job of its own."""
    for name in _LONE_RANKS if variable("WORLD_SIZE") is None else ():
        if rank := variable(name):
            raise UsageError(
                f"shard() found {name}={rank}, but not the job's size. Set RANK and WORLD_SIZE, {EXPLICIT}"
            )


def local_ranks() -> int | None:
    """The ranks on this machine, if the launcher says."""
    stated = next(filter(None, map(variable, _LOCAL_SIZES)), None)
    if stated or not (hosts := _tensorflow_hosts()):
        return stated
    job = _tensorflow_job()
    return hosts.count(hosts[job.rank]) if job and job.world_size > 1 else 1


def local_srun_tasks() -> int | None:
    """From a list such as "4(x2),3", which has an entry for each node."""
    if _is_srun_shell():
        return None
    node = variable("SLURM_NODEID") or 0
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return None


def variable(name: str) -> int | None:
    text = os.environ.get(name)
    try:
        return int(text) if text else None
    except ValueError:
        raise UsageError(f"The environment variable {name} must be a whole number, not {text!r}.") from None


def _job_in(rank_name: str, size_name: str, precedence: Precedence) -> Job | None:
    rank, size = variable(rank_name), variable(size_name)
    if rank is None or size is None:
        return None
    if not 0 <= rank < size:
        raise UsageError(f"{rank_name}={rank} is no rank of {size_name}={size}. Correct them, {EXPLICIT}")
    return Job(rank, size, precedence)


def _is_srun_shell() -> bool:
    """`srun --pty bash` counts all its tasks, though the user types in one. Tasks started from there inherit the
    variable, but not the terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _tensorflow_job() -> Job | None:
    try:
        config = _tensorflow_config()
        if not config.get("cluster"):
            return None
        kind, index = config["task"]["type"], int(config["task"]["index"])
        # An evaluator works alone, outside the training job.
        if kind == "evaluator":
            return Job(0, 1, Precedence.VARIABLES)
        tasks = list(_tensorflow_tasks(config))
        return Job(tasks.index((kind, index)), len(tasks), Precedence.VARIABLES)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f'TF_CONFIG must be JSON whose "task" is a chief or worker of its "cluster" ({error!r}). '
            f"Correct it, {EXPLICIT}"
        ) from None


def _tensorflow_hosts() -> list[str]:
    if not _tensorflow_job():
        return []
    hosts = (str(address).rpartition(":")[0] for address in _tensorflow_tasks(_tensorflow_config()).values())
    return ["localhost" if is_loopback(host) else host for host in hosts]


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1", "[::1]") or host.startswith("127.")


def _tensorflow_config() -> Any:
    return json.loads(os.environ.get("TF_CONFIG") or "{}")


def _tensorflow_tasks(config: Any) -> dict[tuple[str, int], str]:
    roles = ((role, config["cluster"].get(role, ())) for role in ("chief", "master", "worker"))
    return {(role, index): address for role, addresses in roles for index, address in enumerate(addresses)}
