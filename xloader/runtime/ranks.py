"""Where this process stands in a distributed job, and how much of the machine is its own."""

import os
import sys
from contextlib import suppress

from xloader.errors import UsageError
from xloader.runtime.cgroups import quota_cores
from xloader.runtime.frameworks import framework_job, lightning_trainer, torch_group
from xloader.runtime.jobs import Job, Placement, Precedence
from xloader.runtime.launchers import (
    EXPLICIT,
    is_loopback,
    launcher_job,
    local_ranks,
    local_srun_tasks,
    refuse_unsized_job,
    variable,
)

__all__ = ["ALONE", "Placement", "default_threads", "find_job", "require_job", "require_placement", "usable_cores"]

ALONE = Placement(0, 1)


def find_job(known: Job | None = None) -> Job | None:
    """The best account of the job now. `known` is an earlier one, which holds unless its equal or better is found."""
    if known and known.precedence is Precedence.USER:
        return known
    found = framework_job()
    if found is None and not (known and known.precedence >= Precedence.GROUP):
        found = launcher_job()
    return known if found is None or (known and known.precedence > found.precedence) else found


def require_job(known: Job | None) -> Job | None:
    """As `find_job`, for when rows are about to be dealt: half a job's settings must not pass for no job."""
    job = find_job(known)
    if job is None and ((variable("WORLD_SIZE") or 1) > 1 or variable("RANK")):
        raise UsageError(
            "shard() found only one of RANK and WORLD_SIZE, and torch.distributed is not initialised. "
            f"Set both, initialise it first, {EXPLICIT}"
        )
    if job is None:
        refuse_unsized_job()
    return job


def require_placement(known: Job | None) -> Placement:
    return job.placement if (job := require_job(known)) else ALONE


def default_threads() -> int:
    """This rank's share of the cores. A launcher may have bound it to that share already."""
    own, tasks = _affinity(0), local_srun_tasks() or 1
    try:
        ranks = local_ranks() or _ranks_nearby()
    except UsageError:  # Only `shard()` needs the job's variables to be right.
        ranks = 1
    shared = max(own, _affinity(os.getppid()))
    if tasks >= ranks and tasks > 1:
        ranks, shared = tasks, max(own, variable("SLURM_CPUS_ON_NODE") or shared)
    return max(1, min(own, min(shared, quota_cores() or shared) // ranks))


def usable_cores() -> int:
    cores = _affinity(0)
    return min(cores, quota_cores() or cores)


def _affinity(process: int) -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    with suppress(OSError):  # A parent that has ended.
        return len(os.sched_getaffinity(process))
    return 1


def _ranks_nearby() -> int:
    """The ranks on this machine, where the launcher does not say: Lightning's, or `torch.multiprocessing.spawn`."""
    if devices := getattr(lightning_trainer(), "num_devices", None):
        return devices
    group = torch_group()
    world_size = group.world_size if group else variable("WORLD_SIZE") or 1
    if world_size == 1 or (is_loopback(os.environ.get("MASTER_ADDR", "localhost")) and not local_srun_tasks()):
        return world_size
    local_rank = variable("LOCAL_RANK")
    if local_rank is None:
        return 1
    torch = sys.modules.get("torch")
    return min(world_size, max(local_rank + 1, torch.cuda.device_count() if torch else 0))
