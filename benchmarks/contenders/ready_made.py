"""No loader at all: one batch of numbers, handed to the framework again and again. That is the least a batch costs."""

import importlib
from itertools import repeat

from benchmarks.contenders.job import Epochs, Job
from benchmarks.contenders.xloader import dataset


def pipeline(job: Job) -> Epochs:
    with dataset(job).to_numpy() as loader:
        batch, steps = next(iter(loader)), len(loader)
    framework = importlib.import_module(job.framework)
    if job.framework == "tensorflow":
        batches = framework.data.Dataset.from_tensors(batch).repeat(steps)
        return lambda: batches
    return lambda: (
        dict(zip(batch, map(framework.from_numpy, each), strict=True)) for each in repeat(batch.values(), steps)
    )
