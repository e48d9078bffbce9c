"""The measurements, each of which runs in a fresh process. Most take a job and a contender's pipeline."""

from collections.abc import Callable

from benchmarks.contenders.job import Epochs, Job

Pipeline = Callable[[Job], Epochs]
Result = dict[str, float]
