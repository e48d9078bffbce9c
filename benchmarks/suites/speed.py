"""xloader's speed beside its peers'."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.contenders.catalog import BY_HAND, PEERS, TF_DATA, XLOADER, Contender, xloader
from benchmarks.figures import Figure, number
from benchmarks.runner import Runner, Trial
from benchmarks.workloads import FORMATS, MAIN, WORKLOADS

# One xloader pipeline for each format, and the strongest peer of each.
RIVALS = [xloader("tfrecord", "tensorflow"), xloader("parquet", "torch"), TF_DATA, BY_HAND]


def main(runner: Runner) -> Iterator[Figure]:
    for name in MAIN:
        yield from _compare(runner, name, name, XLOADER + PEERS)


def cases(runner: Runner) -> Iterator[Figure]:
    yield from _compare(runner, "tabular-gzip", "tabular-gzip", [*XLOADER, TF_DATA], lead=2)
    yield from _compare(runner, "text", "text", RIVALS)
    yield from _compare(runner, "batch-32", "tabular", RIVALS, batch=32)
    # A burst here outlasts a short timing, so these are read for one whole epoch.
    for name in ("small-files", "groups-19kb", "groups-115kb"):
        yield from _compare(runner, name, name, RIVALS, whole_epoch={})
    yield from _compare(runner, "cold-cache", "blobs", RIVALS, whole_epoch={"cold": True})
    if runner.wants("first-batch"):
        yield from _first_batch(runner)


def categories(runner: Runner) -> Iterator[Figure]:
    yield from _compare(runner, "events", "events", [*XLOADER, TF_DATA, BY_HAND], lead=3)


def _compare(
    runner: Runner,
    case: str,
    workload: str,
    contenders: list[Contender],
    *,
    lead: float = 1,
    batch: int | None = None,
    whole_epoch: dict[str, Any] | None = None,
) -> Iterator[Figure]:
    """Each contender's rate, then xloader's over each peer's, from the same format into the same framework."""
    if not runner.wants(case):
        return
    probe = "reading:steady" if whole_epoch is None else "reading:from_start"
    arguments = {"seconds": runner.seconds} if whole_epoch is None else whole_epoch
    able = [contender for contender in contenders if contender.can_read(WORKLOADS[workload])]
    results = runner.measure({each: Trial(each, workload, probe, arguments, batch) for each in able})

    for contender, runs in results.items():
        note = f"{runs.median('peak_mib'):5.0f} MiB, first batch {runs.median('first_batch_s'):5.2f} s"
        details: dict[str, Any] = {"setting": runs.setting, "rounds": runs.rounds}
        if TF_DATA in results:
            details["over_tf_data"] = runs.median("rows_per_s") / results[TF_DATA].median("rows_per_s")
            note += f", {number(details['over_tf_data'])}x tf.data"
        if len(contender.settings) > 1:
            note += f" [{runs.setting}]"
        yield Figure(case, contender.name, runs.median("rows_per_s"), "rows/s", note=note, details=details)

    for peer, theirs in results.items():
        ours = results.get(xloader(peer.format, peer.framework))
        if ours and peer in PEERS:
            ratio = ours.median("rows_per_s") / theirs.median("rows_per_s")
            yield Figure(case, f"xloader over {peer.name}", ratio, "x", lead)


def _first_batch(runner: Runner) -> Iterator[Figure]:
    """The other cases give the wait for files that xloader has seen. This one gives it for new files too."""
    for workload in ("tabular", "tabular-gzip", "small-files"):
        trials = {}
        for kind in FORMATS:
            if kind in WORKLOADS[workload].formats:
                seen = Trial(xloader(kind, "numpy"), workload, "reading:from_start", {"epochs": 0})
                trials[f"{workload} {kind}, new files"] = replace(seen, indexed=False)
                trials[f"{workload} {kind}, seen before"] = seen
        for subject, runs in runner.measure(trials).items():
            yield Figure("first-batch", subject, runs.median("first_batch_s"), "s")
