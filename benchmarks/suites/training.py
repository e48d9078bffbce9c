"""How long a real training loop waits for its input."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.contenders.catalog import BY_HAND, TF_DATA, TFRECORD_PACKAGE, xloader
from benchmarks.figures import Figure, number
from benchmarks.runner import Runner, Trial
from benchmarks.workloads import FORMATS

PEERS = {"tensorflow": [TF_DATA], "torch": [BY_HAND, TFRECORD_PACKAGE]}


def training(runner: Runner) -> Iterator[Figure]:
    for workload in filter(runner.wants, ("tabular", "images")):
        for framework, peers in PEERS.items():
            ceiling = replace(xloader("parquet", framework), name=f"no input, {framework}", settings=("synthetic",))
            contenders = [ceiling, *(xloader(kind, framework) for kind in FORMATS), *peers]
            arguments = {"seconds": runner.seconds}
            results = runner.measure({each: Trial(each, workload, "training:train", arguments) for each in contenders})
            for case, prefix in ((workload, ""), (f"{workload} + Python", "heavy_")):
                for contender, runs in results.items():
                    rate = runs.median(f"{prefix}rows_per_s")
                    note = f"{number(rate):>9} rows/s"
                    if ceiling in results:
                        share = rate / results[ceiling].median(f"{prefix}rows_per_s")
                        note += f", {share:.0%} of the rate with no input"
                    details = {"setting": runs.setting, "rounds": runs.rounds}
                    waiting = 100 * runs.median(f"{prefix}waiting")
                    yield Figure(case, contender.name, waiting, "% idle", note=note, details=details)
