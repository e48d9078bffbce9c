"""The pyarrow loop of `xloader bench`, with the workloads' padding and augmentation."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa

from benchmarks.contenders.job import Epochs, Job
from benchmarks.contenders.tensors import from_arrow, map_ahead
from xloader.tools.bench.contenders.pyarrow_loop import reading_threads, shuffled_batches


def pipeline(job: Job) -> Epochs:
    workload, pool = job.workload, ThreadPoolExecutor(job.cores)
    convert = partial(from_arrow, workload=workload)

    def to_batches(table: pa.Table) -> Iterator[pa.Table]:
        return (table.slice(row, workload.batch) for row in range(0, len(table), workload.batch))

    read_ahead = partial(map_ahead, pool, depth=reading_threads(job.setting, job.cores))
    batches = shuffled_batches(
        job.files, list(workload.columns), to_batches, read_ahead, setting=job.setting, keep_footers=False
    )
    if workload.decode_images:  # Only that releases the GIL for long enough to repay a thread.
        return lambda: map_ahead(pool, convert, batches(), 2 * job.cores)
    return lambda: map(convert, batches())
