"""Times one job. It runs in a fresh process."""

import importlib
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xloader.tools.bench.contenders import import_reader
from xloader.tools.bench.job import ParsedFeature, Passes, TimingJob
from xloader.tools.bench.rounds import Figures

_WARMING_SHARE = 0.2
_STARTING_SHARE = 0.1


def time_job(features: list[dict[str, Any]], **fields: Any) -> Figures:
    """Takes the fields of a `TimingJob`, as JSON carries them."""
    job = TimingJob(features=[ParsedFeature(**feature) for feature in features], **fields)
    importlib.import_module(job.framework)  # Imports are not timed.
    open_reader = import_reader(job.reader)
    started = time.perf_counter()
    passes = open_reader(job)
    warming = iter(passes())
    next(warming)
    first = time.perf_counter()
    while time.perf_counter() < first + _WARMING_SHARE * job.seconds and next(warming, None):
        pass
    del warming

    cpu, start = time.process_time(), time.perf_counter()
    rate = rows_per_second(passes, job.seconds, time.perf_counter)
    return {
        "rows_per_second": rate,
        "first_batch_seconds": first - started,
        "cpu_cores": (time.process_time() - cpu) / (time.perf_counter() - start),
        "peak_megabytes": _peak_bytes() / 1e6,
    }


def rows_per_second(passes: Passes, seconds: float, clock: Callable[[], float]) -> float:
    """Times passes from their start, so that no row is counted that a buffer held beforehand.

    A pass is not cut short while filling that buffer is still much of the time taken.
    """
    rows, start, taken = 0, clock(), 0.0
    while taken < seconds:
        began, least = taken, None
        for _, count in passes():
            rows, taken = rows + count, clock() - start
            least = least or max(seconds, (taken - began) / _STARTING_SHARE)
            if taken >= least:
                break
    return rows / taken


def _peak_bytes() -> int:
    if sys.platform == "linux":  # There, getrusage would count the parent's peak too.
        return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
