"""What it costs to start late in an epoch, and to plan a very large one."""

import statistics
from time import perf_counter

from benchmarks import resources
from benchmarks.contenders.job import Job
from benchmarks.contenders.xloader import dataset
from benchmarks.probes import Pipeline, Result
from xloader.plan.sharding import StepSharder
from xloader.plan.shuffle import DEFAULT_MEMORY, ShuffleSpec
from xloader.utils.ranges import lengths_of

LATE = 0.9
FILES, ROWS_IN_A_FILE, ROW_BYTES = 100_000, 100_000, 256
RANK, RANKS = 700, 1_024


def first_batch(job: Job, pipeline: Pipeline) -> Result:
    """The wait from `open` to the first batch, at an epoch's start and from a state late in it."""
    whole = dataset(job)
    state = whole.state_after(int(LATE * len(whole)))

    def wait(resume: bool) -> float:
        started = perf_counter()
        loader = (dataset(job).resume(state) if resume else dataset(job)).to_numpy()
        batches = iter(loader)
        next(batches)
        waited = perf_counter() - started
        loader.close()
        return waited

    wait(False)  # a process's first read also pays for imports and fresh memory
    fresh, resumed = zip(*((wait(False), wait(True)) for _ in range(3)), strict=True)
    return {"fresh_s": statistics.median(fresh), "resumed_s": statistics.median(resumed)}


def planning(job: Job, pipeline: Pipeline, scale: float) -> Result:
    """From row counts alone to the shuffled window that holds one rank's step late in an epoch. Reads no file."""
    imported, started = resources.resident_mib(), perf_counter()
    files = max(100, round(FILES * scale))
    rows, shuffle = files * ROWS_IN_A_FILE, ShuffleSpec.fitted(0, None, DEFAULT_MEMORY, ROW_BYTES)

    sharder = StepSharder(rows, job.workload.batch, "keep", RANK, RANKS)
    [lane_range] = sharder.rank_rows(int(LATE * rows) // sharder.step_rows * sharder.step_rows, RANKS).lane_ranges
    lane = shuffle.lane(rows, epoch=3, lane=lane_range.lane, lanes=RANKS)
    window = lane.window_of(lane_range.start)
    assert lengths_of(lane.blocks(window, window + 1).ranges).sum() == len(lane.shuffle(window))
    return {
        "seconds": perf_counter() - started,
        "peak_mib": resources.peak_mib() - imported,
        "rows": rows,
        "files": files,
    }
