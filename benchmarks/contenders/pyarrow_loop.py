"""The pyarrow loop of `xloader bench`, with the workloads' hashing, padding and augmentation."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.contenders.job import Epochs, Job
from benchmarks.contenders.tensors import cut, finish, map_ahead
from xloader.tools.bench.contenders.pyarrow_loop import reading_threads, shuffled_batches


def pipeline(job: Job, device: str | None = None) -> Epochs:
    workload, pool = job.workload, ThreadPoolExecutor(job.cores)
    pieces = shuffled_batches(
        job.files,
        list(workload.columns),
        partial(cut, workload=workload, device=device),
        partial(map_ahead, pool, depth=reading_threads(job.setting, job.cores)),
        setting=job.setting,
        keep_footers=False,
        dictionaries=list(workload.hashed),
    )
    return lambda: finish(pieces(), job, pool, device)
