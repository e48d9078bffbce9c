"""The parts of a loader's work that more cores cannot share."""

from collections import Counter
from collections.abc import Iterator
from time import process_time

from benchmarks.clocks import Clocks
from benchmarks.contenders.job import Job
from benchmarks.probes import Pipeline, Result
from benchmarks.probes.consuming import sizes


def _whole_epochs(batches: Iterator[int], seconds: float) -> int:
    """The rows of one epoch, or of as many as take `seconds` of CPU time."""
    end, rows = process_time() + seconds, sum(iter(batches.__next__, 0))
    while process_time() < end:
        rows += sum(iter(batches.__next__, 0))
    return rows


def serial(job: Job, pipeline: Pipeline, seconds: float) -> Result:
    """Each clock's advance for one row, after a first epoch."""
    clocks, batches = Clocks(), sizes(job, pipeline(job))
    _whole_epochs(batches, 0)
    before, rows = clocks.read(), _whole_epochs(batches, seconds)
    spent = {name: (value - before[name]) / rows for name, value in clocks.read().items()}
    return spent | {"ceiling": spent["cpu"] / max(spent["gil"], spent["consumer"])}


def lines(job: Job, pipeline: Pipeline, seconds: float) -> Counter[str]:
    clocks, batches = Clocks(), sizes(job, pipeline(job))
    _whole_epochs(batches, 0)
    return clocks.holders(lambda: _whole_epochs(batches, seconds))


def busy_threads(job: Job, pipeline: Pipeline) -> Result:
    """Over a loader's first epoch, which has nothing read ahead, and over the next two."""
    clocks, batches = Clocks(), sizes(job, pipeline(job))
    first = clocks.parallelism(lambda: _whole_epochs(batches, 0))
    return {"first": first, "later": clocks.parallelism(lambda: [_whole_epochs(batches, 0) for _ in range(2)])}
