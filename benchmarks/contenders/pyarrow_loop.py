"""The pyarrow loop of `xloader bench`, with the workloads' padding and augmentation."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from benchmarks.contenders.job import Epochs, Job
from benchmarks.contenders.tensors import from_arrow
from xloader.storage.parallel import map_in_threads
from xloader.tools.bench.contenders.pyarrow_loop import shuffled_batches


def pipeline(job: Job) -> Epochs:
    workload = job.workload
    convert = partial(from_arrow, workload=workload)

    def to_batches(table: pa.Table) -> Iterator[pa.Table]:
        return (table.slice(row, workload.batch) for row in range(0, len(table), workload.batch))

    batches = shuffled_batches(job.files, list(workload.columns), to_batches, setting=job.setting, cores=job.cores)
    # Only decoding images releases the GIL for long enough to repay a thread.
    return lambda: map_in_threads(convert, batches(), job.cores) if workload.decode_images else map(convert, batches())
