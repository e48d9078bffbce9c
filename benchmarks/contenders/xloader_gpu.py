"""xloader's ways onto a GPU. The setting names one."""

from itertools import repeat

from benchmarks.contenders.job import Epochs, Job
from benchmarks.contenders.tensors import moved
from benchmarks.contenders.xloader import dataset


def pipeline(job: Job) -> Epochs:
    if job.setting in ("pin_memory", "plain"):
        on_host = dataset(job).to_torch(pin_memory=job.setting == "pin_memory")
        return lambda: (moved(batch, "cuda") for batch in on_host)
    loader = dataset(job).to_torch(device="cuda")
    if job.setting == "no input":
        with loader:
            batch = next(iter(loader))
        return lambda: repeat(batch, len(loader))
    return lambda: loader
