"""xloader against its own promises."""

import os
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.contenders.catalog import BY_HAND, xloader
from benchmarks.figures import Figure, number
from benchmarks.runner import Runner, Trial
from benchmarks.workloads import FORMATS, MAIN, WORKLOADS

MEMORY_BOUND_MIB = 1024
# Each case of `scale`, and the one a tenth of its size.
TENTHS = {"tabular-10x-files": "tabular", "tabular-10x-rows": "tabular", "tabular-100x-rows": "tabular-10x-rows"}
EPOCHS = {"tabular": 10, "tabular-10x-files": 10, "tabular-10x-rows": 1, "tabular-100x-rows": 1}
SOAK_PASSES = 1_000
FLAT = {"memory": (16, "MiB"), "threads": (0, ""), "descriptors": (0, "")}


def memory(runner: Runner) -> Iterator[Figure]:
    for name in filter(runner.wants, (*MAIN, "groups-19kb", "groups-115kb", "group-1gb", "gzip-1gb", "gzip-2gb")):
        # Two epochs, since the next one is read while the last one ends.
        trials = {
            kind: Trial(xloader(kind, "numpy"), name, "reading:from_start", {"epochs": 2}, indexed=False)
            for kind in WORKLOADS[name].formats
        }
        for kind, runs in runner.measure(trials).items():
            yield Figure(name, f"{kind}, peak over imports", runs.median("peak_mib"), "MiB", at_most=MEMORY_BOUND_MIB)


def scale(runner: Runner) -> Iterator[Figure]:
    for kind in FORMATS:
        yield from _tenfold(runner, kind, "default", TENTHS)
        yield from _tenfold(runner, kind, "64MiB", {"tabular-10x-rows": "tabular"})
    yield from _beside_pyarrow(runner, "tabular-100x-rows")


def _beside_pyarrow(runner: Runner, name: str) -> Iterator[Figure]:
    """Data that outgrows the shuffle's memory costs seeks, which the `main` suite is too small to show."""
    ours = xloader("parquet", "torch")
    results = runner.measure({each: Trial(each, name, "reading:from_start", {"epochs": 1}) for each in (ours, BY_HAND)})
    if ours in results:
        yield Figure(name, "parquet to torch, first batch", results[ours].median("first_batch_s"), "s")
    if len(results) == 2:
        rate, peer = (results[each].median("rows_per_s") for each in (ours, BY_HAND))
        note = f"{number(rate)} against {number(peer)} rows/s"
        yield Figure(name, f"parquet to torch, over {BY_HAND.name}", rate / peer, "x", note=note)


def _tenfold(runner: Runner, kind: str, memory: str, tenths: dict[str, str]) -> Iterator[Figure]:
    contender = replace(xloader(kind, "numpy"), settings=(memory,))
    names = [name for name in EPOCHS if name in (*tenths, *tenths.values())]
    results = runner.measure(
        {name: Trial(contender, name, "reading:from_start", {"epochs": EPOCHS[name]}) for name in names}
    )
    for name, base in tenths.items():
        if name in results and base in results:
            # `tabular` fills only part of the default window, and more rows rightly take the rest.
            has_room = (name, memory) == ("tabular-10x-rows", "default")
            bounds = {"rows_per_s": ("rows/s", 0.8, None), "peak_mib": ("MiB", None, None if has_room else 1.2)}
            for measure, (label, least, most) in bounds.items():
                large, small = results[name].median(measure), results[base].median(measure)
                note = f"{number(large)} against {number(small)} for {base}"
                yield Figure(name, f"{kind}, {memory} memory, {label}", large / small, "x", least, most, note)


def cores(runner: Runner) -> Iterator[Figure]:
    if len(os.sched_getaffinity(0)) < 2:
        print("This suite needs two cores.")
        return
    for name, kind in (("tabular", "tfrecord"), ("images", "tfrecord"), ("images", "parquet")):
        if runner.wants(name):
            arguments = {"seconds": 2 * runner.seconds}
            results = runner.measure(
                {n: Trial(xloader(kind, "numpy"), name, "reading:steady", arguments, cores=n) for n in (1, 2)}
            )
            if len(results) == 2:
                one, two = (runs.median("rows_per_s") for runs in results.values())
                note = f"{number(two)} against {number(one)} rows/s"
                yield Figure(name, f"{kind}, two cores over one", two / one, "x", at_least=1.7, note=note)


def resume(runner: Runner) -> Iterator[Figure]:
    if runner.wants("resume"):
        trials = {kind: Trial(xloader(kind, "numpy"), "tabular-10x-rows", "resuming:first_batch") for kind in FORMATS}
        for kind, runs in runner.measure(trials).items():
            note = f"{runs.median('resumed_s'):.2f} against {runs.median('fresh_s'):.2f} s"
            ratio = runs.median("resumed_s") / runs.median("fresh_s")
            yield Figure("resume", f"{kind}, first batch at 90% over at 0%", ratio, "x", at_most=2, note=note)
    if runner.wants("planning"):
        trial = Trial(xloader("parquet", "numpy"), "tabular-small", "resuming:planning", {"scale": runner.scale})
        for subject, runs in runner.measure({"one rank of 1,024": trial}).items():
            note = f"{runs.median('rows'):,.0f} rows in {runs.median('files'):,.0f} files"
            yield Figure("planning", subject, runs.median("seconds"), "s", at_most=2, note=note)
            yield Figure("planning", subject, runs.median("peak_mib") * 2**20 / 1e6, "MB", at_most=200)


def soak(runner: Runner) -> Iterator[Figure]:
    passes = max(10, round(SOAK_PASSES * runner.scale))
    for case in filter(runner.wants, ("epochs", "abandoned")):
        arguments = {"passes": passes, "abandon": case == "abandoned"}
        contenders = (xloader("tfrecord", "tensorflow"), xloader("parquet", "torch"))
        trials = {each: Trial(each, "tabular-small", "soak:growth", arguments) for each in contenders}
        for each, runs in runner.measure(trials).items():
            for name, (most, unit) in FLAT.items():
                subject = f"{each.format} to {each.framework}, {name}"
                yield Figure(case, subject, runs.median(name), unit, at_most=most, note=f"gained in {passes:,} passes")
