"""Measures xloader beside its peers, and against its own bounds. Missing data and environments are made first."""

import argparse
import json
import os
import platform
import sys
import time
from dataclasses import asdict
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from benchmarks.environments import QUIET
from benchmarks.figures import Figure
from benchmarks.report import tables
from benchmarks.runner import Runner
from benchmarks.suites import SUITES


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}, or all (default: main)")
    add("--data", type=Path, default=Path(".benchmarks"), help="folder for data and environments (%(default)s)")
    add("--rounds", type=int, default=1, help="processes for each figure, whose median counts (%(default)s)")
    add("--seconds", type=float, default=2, help="length of each timing (%(default)s)")
    add("--scale", type=float, default=1, help="multiplies the size of the data (%(default)s)")
    add("--cases", nargs="+", default=[], metavar="CASE", help="only these, as named in the report's first column")
    add("--peers", nargs="*", metavar="PEER", help="only those whose names start so, such as tf.data or polars")
    add("--no-fork", action="store_true", help="start every trial in a new interpreter, which imports afresh")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    options = parser.parse_args()
    options.suites = list(SUITES) if "all" in options.suites else options.suites or ["main"]
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is named {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    if min(options.rounds, options.seconds, options.scale) <= 0:
        parser.error("--rounds, --seconds and --scale must be above zero")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux, for its memory counters, CPU affinity and page cache control")
    return options


def _machine() -> dict[str, Any]:
    installed = packages_distributions()
    libraries = [name for name in ("numpy", "pyarrow", "tensorflow", "torch") if name in installed]
    versions = {name: version(installed[name][0]) for name in libraries}
    return {
        "cores": len(os.sched_getaffinity(0)),
        "cpu": platform.machine(),
        "python": platform.python_version(),
    } | versions


def main() -> int:
    options = _parse()
    os.environ.update(QUIET)
    runner = Runner(
        options.data.resolve(),
        options.rounds,
        options.seconds,
        options.scale,
        options.cases,
        options.peers,
        not options.no_fork,
    )
    report: dict[str, Any] = {"machine": _machine(), "command": sys.argv[1:], "suites": {}, "failures": runner.failures}
    print(", ".join(f"{name} {value}" for name, value in report["machine"].items()))

    figures: list[Figure] = []
    for suite in options.suites:
        print(f"\n== {suite}", flush=True)
        started, earlier = time.monotonic(), len(figures)
        for figure in SUITES[suite](runner):
            print(figure, flush=True)
            figures.append(figure)
            report["suites"].setdefault(suite, []).append(asdict(figure))
            if options.json:  # after each figure, so that an interrupted run keeps what it has
                options.json.write_text(json.dumps(report, indent=1))
        runner.close()
        print(f"({time.monotonic() - started:.0f} s)\n\n{tables(suite, figures[earlier:])}")

    missed = sum(figure.missed for figure in figures)
    print(f"\n{len(figures)} figures, {missed} outside their bounds, {len(runner.failures)} trials failed")
    return int(bool(runner.failures) or not figures)


if __name__ == "__main__":
    sys.exit(main())
