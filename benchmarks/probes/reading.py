"""Reading batches as fast as they come."""

from collections.abc import Iterator
from time import perf_counter

from benchmarks import resources
from benchmarks.contenders.job import Epochs, Job
from benchmarks.probes import Pipeline, Result


def _sizes(job: Job, epochs: Epochs) -> Iterator[int]:
    """Each batch's rows, and a zero at each epoch's end."""
    key = job.workload.columns[0]
    while True:
        for batch in epochs():
            yield batch[key].shape[0]
        yield 0


def steady(job: Job, pipeline: Pipeline, seconds: float) -> Result:
    """The rate after a warm-up. Loaders work in bursts, so it is taken over whole epochs where two end in time."""
    imported, opened = resources.resident_mib(), perf_counter()
    sizes = _sizes(job, pipeline(job))
    next(sizes)
    first = perf_counter()
    while perf_counter() - first < seconds / 4:
        next(sizes)

    rows, start = 0, perf_counter()
    ends = []
    for size in sizes:
        rows, elapsed = rows + size, perf_counter() - start
        if not size:
            ends.append((rows, elapsed))
        if elapsed >= seconds and rows:
            break
    if len(ends) > 1:
        rows, elapsed = ends[-1][0] - ends[0][0], ends[-1][1] - ends[0][1]
    return {"rows_per_s": rows / elapsed, "first_batch_s": first - opened, "peak_mib": resources.peak_mib() - imported}


def from_start(job: Job, pipeline: Pipeline, epochs: int = 1, cold: bool = False) -> Result:
    """The rate over whole epochs, opening included. With no epochs, it stops at the first batch."""
    if cold:
        resources.evict(job.files)
    imported, read, opened = resources.resident_mib(), resources.bytes_read(), perf_counter()
    sizes = _sizes(job, pipeline(job))
    rows, first = next(sizes), perf_counter()
    while epochs:
        size = next(sizes)
        rows, epochs = rows + size, epochs - (not size)
    return {
        "rows": rows,
        "bytes_read": resources.bytes_read() - read,
        "rows_per_s": rows / (perf_counter() - opened),
        "first_batch_s": first - opened,
        "peak_mib": resources.peak_mib() - imported,
    }
