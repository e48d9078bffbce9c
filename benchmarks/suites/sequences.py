"""What `pack` and `window` cost."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow.parquet as pq

from benchmarks import data
from benchmarks.contenders.catalog import HUGGING_FACE, XLOADER, xloader
from benchmarks.contenders.job import Job
from benchmarks.contenders.xloader import dataset
from benchmarks.figures import Figure, number
from benchmarks.runner import Runner, Trial
from benchmarks.suites.bounds import MEMORY_BOUND_MIB
from benchmarks.workloads import WORKLOADS

PADDED, PACKED, WHOLE = "tokens", "tokens-packed", "tokens-whole"


def sequences(runner: Runner) -> Iterator[Figure]:
    for case, figures in (("pack", _pack), ("billion", _billion), ("window", _window)):
        if runner.wants(case):
            yield from figures(runner)


def _pack(runner: Runner) -> Iterator[Figure]:
    """Padding counts for nothing, so a rate of rows is multiplied by the real tokens in an average row."""
    folder = data.ensure(runner.data, PADDED, runner.scale) / "parquet"
    tokens = sum(len(chunk.values) for chunk in pq.read_table(folder, columns=["ids"])["ids"].chunks)
    names = (PADDED, PACKED, WHOLE)
    in_a_row = {name: tokens / dataset(Job(WORKLOADS[name], folder, "numpy", "")).num_rows for name in names}
    pairs = [*((each, name) for each in XLOADER for name in names), (HUGGING_FACE, PACKED)]
    results = runner.measure({pair: Trial(*pair, "reading:steady", {"seconds": runner.seconds}) for pair in pairs})
    rates = {pair: runs.median("rows_per_s") * in_a_row[pair[1]] for pair, runs in results.items()}
    for (each, name), rate in rates.items():
        yield Figure(name, each.name, rate, "tokens/s")
        if name != PADDED and (padded := rates.get((each, PADDED))):
            yield Figure(name, f"{each.format} to {each.framework}, over padded", rate / padded, "x", at_least=0.8)
        if each == HUGGING_FACE and (ours := rates.get((xloader(each.format, each.framework), name))):
            yield Figure(name, f"xloader over {each.name}", ours / rate, "x", at_least=3)


def _billion(runner: Runner) -> Iterator[Figure]:
    """From `open` to the first shuffled batch of one rank of 1,024."""
    counted = Trial(
        replace(xloader("parquet", "numpy"), settings=("one of many",)),
        "billion-documents",
        "reading:from_start",
        {"epochs": 0},
    )
    for subject, runs in runner.measure(
        {"first start": replace(counted, indexed=False), "later start": counted}
    ).items():
        most = 10 if subject == "later start" else None
        yield Figure("billion", subject, runs.median("first_batch_s"), "s", at_most=most)
        yield Figure("billion", subject, runs.median("peak_mib"), "MiB", at_most=MEMORY_BOUND_MIB)


def _window(runner: Runner) -> Iterator[Figure]:
    folder = data.ensure(runner.data, "series", runner.scale) / "parquet"
    stored = sum(path.stat().st_size for path in folder.iterdir())
    trial = Trial(xloader("parquet", "numpy"), "series", "reading:from_start")
    for subject, runs in runner.measure({"64 rows at stride 1": trial}).items():
        note = f"{number(runs.median('rows_per_s'))} windows/s"
        yield Figure(
            "window", f"{subject}, read over stored", runs.median("bytes_read") / stored, "x", at_most=1.5, note=note
        )
        yield Figure("window", subject, runs.median("peak_mib"), "MiB", at_most=MEMORY_BOUND_MIB)
