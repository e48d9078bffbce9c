"""The pyarrow loop of `xloader bench`, with the workloads' padding and augmentation."""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.contenders.job import Epochs, Job
from benchmarks.contenders.tensors import from_arrow, map_ahead
from benchmarks.workloads import BUCKETS
from xloader.tools.bench.contenders.pyarrow_loop import reading_threads, shuffled_batches


class _Ids(dict[str, int]):
    """Hashes each text once, and then remembers its id."""

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, zlib.crc32(text.encode()) % BUCKETS)

    def of(self, column: pa.ChunkedArray) -> pa.Array:
        texts = column.to_numpy(zero_copy_only=False).tolist()
        return pa.array(np.fromiter(map(self.__getitem__, texts), np.int64, len(texts)))


def pipeline(job: Job) -> Epochs:
    workload, pool = job.workload, ThreadPoolExecutor(job.cores)
    convert = partial(from_arrow, workload=workload)
    ids = {name: _Ids() for name in workload.hashed}

    def to_batches(table: pa.Table) -> Iterator[pa.Table]:
        for name in workload.hashed:  # For a whole row group at once, on the thread that read it.
            table = table.set_column(table.column_names.index(name), name, ids[name].of(table[name]))
        return (table.slice(row, workload.batch) for row in range(0, len(table), workload.batch))

    read_ahead = partial(map_ahead, pool, depth=reading_threads(job.setting, job.cores))
    batches = shuffled_batches(
        job.files, list(workload.columns), to_batches, read_ahead, setting=job.setting, keep_footers=False
    )
    if workload.decode_images:  # Only that releases the GIL for long enough to repay a thread.
        return lambda: map_ahead(pool, convert, batches(), 2 * job.cores)
    return lambda: map(convert, batches())
