"""Runs each contender in fresh processes, in turns, and gathers the figures."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import xloader
from xloader.tools.bench.job import Job
from xloader.tools.bench.planning import settings_for
from xloader.tools.bench.results import METRICS, Contender, Spread

Figures = dict[str, Any]


def race(entries: Sequence[Job], repeats: int, row_bytes: float, advance: Callable[[int], None]) -> list[Contender]:
    """Tries each setting once, and then repeats the best. Taking turns spreads a busy machine's noise over all."""

    def run(job: Job, setting: str) -> Figures:
        figures = _trial(replace(job, setting=setting))
        advance(1)
        return figures | {"megabytes_per_second": figures.get("rows_per_second", 0) * row_bytes / 1e6}

    advance(0)
    tried = [{name: run(job, name) for name in settings_for(job.reader, job.framework)} for job in entries]
    best = list(map(_fastest, tried))
    runs = [[each[setting]] for each, setting in zip(tried, best, strict=True)]
    for _ in range(repeats - 1):
        for job, setting, done in zip(entries, best, runs, strict=True):
            done.append(done[-1] if "failure" in done[-1] else run(job, setting))

    contenders = []
    for job, setting, each, done in zip(entries, best, tried, runs, strict=True):
        failure = done[-1].get("failure")
        rates = {name: figures["rows_per_second"] for name, figures in each.items() if "failure" not in figures}
        spreads = {} if failure else {name: Spread.of([figures[name] for figures in done]) for name in METRICS}
        contenders.append(Contender(job.reader, job.framework, setting, rates, spreads, failure))
    return contenders


def _fastest(tried: dict[str, Figures]) -> str:
    return max(tried, key=lambda setting: tried[setting].get("rows_per_second", 0))


def _trial(job: Job) -> Figures:
    # The trial imports the very xloader that is running, and nothing from the current folder, which may hold data.
    start = f"import sys; sys.path[:] = {[path for path in sys.path if path]!r}; "
    start += f"sys.path.append({str(Path(xloader.__file__).parents[1])!r}); "
    done = subprocess.run(
        [sys.executable, "-c", start + "from xloader.tools.bench.trial import main; main()"],
        input=json.dumps(asdict(job)),
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""},
    )
    if done.returncode:
        last = (done.stderr.strip().splitlines() or [""])[-1]
        return {"failure": f"Its process ended with status {done.returncode}. {last[:400]}".strip()}
    return json.loads(done.stdout.splitlines()[-1])
