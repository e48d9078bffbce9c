"""How long a real training loop waits for its input."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from benchmarks.contenders.catalog import BY_HAND, DALI, POLARS, TF_DATA, Contender, xloader
from benchmarks.figures import Figure, number
from benchmarks.runner import Runner, Trial
from benchmarks.workloads import FORMATS

PEERS = {"tensorflow": [TF_DATA], "torch": [BY_HAND, POLARS, DALI]}
# A step's own imports, which take seconds.
IMPORTS = {"tensorflow": ("keras",), "torch": ("torch._dynamo",)}


def training(runner: Runner) -> Iterator[Figure]:
    for extra, workload in product(("", "+python"), ("tabular", "images")):
        if runner.wants(workload + extra):
            for framework in PEERS:
                yield from _train(runner, workload, extra, framework)


def _train(runner: Runner, workload: str, extra: str, framework: str) -> Iterator[Figure]:
    no_input = replace(xloader("parquet", framework), name=f"no input, {framework}", settings=("synthetic",))
    contenders = [*(xloader(kind, framework) for kind in FORMATS), *PEERS[framework]]
    arguments = {"seconds": runner.seconds, "with_python": bool(extra)}
    return shares_of_no_input(runner, workload + extra, workload, arguments, no_input, contenders)


def shares_of_no_input(
    runner: Runner, case: str, workload: str, arguments: dict[str, Any], no_input: Contender, readers: list[Contender]
) -> Iterator[Figure]:
    imports = IMPORTS[no_input.framework]
    trials = {
        each: Trial(each, workload, "training:train", arguments, imports=imports) for each in (no_input, *readers)
    }
    results = runner.measure(trials, rivals=[PEERS[no_input.framework]])
    if (base := results.pop(no_input, None)) is None:
        return
    for contender, runs in results.items():
        # Each round is set against its own run without input, since a machine's speed drifts.
        shares = [100 * share for share in runs.ratios(base, "rows_per_s")]
        waiting = 100 * runs.median("waiting")
        note = f"of the rate with no input; {waiting:.0f}% waiting, {number(runs.median('rows_per_s'))} rows/s"
        details = {"setting": runs.setting, "rounds": runs.rounds, "waiting": waiting}
        yield Figure.of_rounds(case, contender.name, shares, "%", note=note, details=details)
