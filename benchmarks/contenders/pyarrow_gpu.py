"""pyarrow by hand, whose threads move a row group's columns of numbers to the GPU whole."""

from benchmarks.contenders import pyarrow_loop
from benchmarks.contenders.job import Epochs, Job


def pipeline(job: Job) -> Epochs:
    return pyarrow_loop.pipeline(job, "cuda")
