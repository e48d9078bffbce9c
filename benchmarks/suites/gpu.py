"""Batches that arrive on a GPU: as fast as they come, and in a training loop."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.contenders.catalog import BY_HAND, Contender
from benchmarks.figures import Figure
from benchmarks.runner import Runner, Trial
from benchmarks.suites.training import shares_of_no_input

CASES = ("tabular", "tabular+map", "tokens", "events", "images")


def _xloader(name: str, setting: str) -> Contender:
    return Contender(name, "xloader_gpu", "parquet", "torch", (setting,))


INTO_TORCH = [
    _xloader("xloader, device=", "device"),
    _xloader("xloader, pin_memory= and .to()", "pin_memory"),
    _xloader("xloader and .to()", "plain"),
    replace(BY_HAND, module="pyarrow_gpu"),
]


def gpu(runner: Runner) -> Iterator[Figure]:
    import torch

    if not torch.cuda.is_available():
        print("This suite needs a CUDA device.")
        return
    for case in filter(runner.wants, CASES):
        trials = {each: Trial(each, case, "reading:steady", {"seconds": runner.seconds}) for each in INTO_TORCH}
        for contender, runs in runner.measure(trials).items():
            rates = [each["rows_per_s"] for each in runs.rounds]
            yield Figure.of_rounds(case, contender.name, rates, "rows/s", details={"setting": runs.setting})
    if runner.wants("training"):
        arguments = {"seconds": runner.seconds, "with_python": False, "device": "cuda"}
        no_input = _xloader("no input", "no input")
        yield from shares_of_no_input(runner, "training", "tabular", arguments, no_input, INTO_TORCH)
