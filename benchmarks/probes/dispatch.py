"""The first function of each trial's process."""

import importlib
import pkgutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.contenders.job import Job
from benchmarks.probes import Result
from benchmarks.workloads import WORKLOADS


def run_probe(
    probe: str,
    arguments: dict[str, Any],
    module: str,
    framework: str,
    setting: str,
    workload: str,
    folder: str,
    batch: int | None,
) -> Result:
    """Imports a contender's `module` and its framework, which is not timed, and hands its pipeline to `probe`."""
    stored = WORKLOADS[workload]
    job = Job(replace(stored, batch=batch or stored.batch), Path(folder), framework, setting)
    importlib.import_module(framework)
    pipeline = importlib.import_module(f"benchmarks.contenders.{module}").pipeline
    return pkgutil.resolve_name(f"benchmarks.probes.{probe}")(job, pipeline, **arguments)
