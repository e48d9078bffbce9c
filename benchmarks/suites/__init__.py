"""The suites. Each takes a `Runner` and yields figures."""

from collections.abc import Callable, Iterator

from benchmarks.figures import Figure
from benchmarks.runner import Runner
from benchmarks.suites import bounds, ceilings, delta, gpu, sequences, speed, start, training

SUITES: dict[str, Callable[[Runner], Iterator[Figure]]] = {
    "main": speed.main,
    "cases": speed.cases,
    "categories": speed.categories,
    "sequences": sequences.sequences,
    "delta": delta.delta,
    "memory": bounds.memory,
    "scale": bounds.scale,
    "cores": bounds.cores,
    "ceilings": ceilings.ceilings,
    "training": training.training,
    "gpu": gpu.gpu,
    "start": start.start,
    "resume": bounds.resume,
    "soak": bounds.soak,
}
