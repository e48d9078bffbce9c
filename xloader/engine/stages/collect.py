"""Puts steps that were made one by one, as a map makes them, into bundles again."""

import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xloader.columns.batches import Stepwise, size_of, split
from xloader.columns.values import Batch


@dataclass(frozen=True)
class Bundle:
    """The batches of `steps` steps: a column is end to end, or `Stepwise`. `files` has the file of each row read."""

    columns: Batch
    steps: int
    files: NDArray[np.int32]

    def singles(self) -> list["Bundle"]:
        """A bundle for each step."""
        pairs = zip(split(self.columns, self.steps), self.files.reshape(self.steps, -1), strict=True)
        return [Bundle(batch, 1, files) for batch, files in pairs]


class Step(NamedTuple):
    """One batch. Its columns are views of a bundle's, but for those that are `new`."""

    batch: Batch
    files: NDArray[np.int32]
    new: Collection[str]


class Portion(NamedTuple):
    """Consecutive bundles, and the time that most of their steps took on their own."""

    bundles: list[Bundle]
    step_seconds: float = 0


def collect(steps: Iterable[Step], origin: Bundle | None, max_bytes: float) -> Iterator[Portion]:
    """Makes the steps in portions, each of which ends once it has added `max_bytes`, or before an error.

    Their views are cut from `origin`.
    """
    made: list[Step] = []
    seconds: list[float] = []

    def take() -> Portion:
        # The median, since a thread is often kept waiting for the GIL.
        portion = Portion(_bundles(made, origin), median(seconds))
        del made[:], seconds[:]
        return portion

    size, started = 0, time.perf_counter()
    try:
        for step in steps:
            made.append(step)
            seconds.append(time.perf_counter() - started)
            size += sum([size_of(step.batch[name]) for name in step.new])
            if size > max_bytes:
                del step
                yield take()
                size = 0
            started = time.perf_counter()
    except Exception:
        if made:
            yield take()
        raise
    if made:
        yield take()


def _bundles(steps: list[Step], origin: Bundle | None) -> list[Bundle]:
    names = list(steps[0].batch)
    if len(steps) == 1 or any(list(step.batch) != names for step in steps):
        return [Bundle(step.batch, 1, step.files) for step in steps]
    columns = dict(zip(names, zip(*(step.batch.values() for step in steps), strict=True), strict=True))
    if origin is None or origin.steps != len(steps):
        wholes, files = {}, np.concatenate([step.files for step in steps])
    else:
        viewed = columns.keys() - {name for step in steps for name in step.new}
        wholes = {name: origin.columns[name] for name in viewed if type(columns[name][0]) is np.ndarray}
        files = origin.files
    return [Bundle({name: Stepwise(own, wholes.get(name)) for name, own in columns.items()}, len(steps), files)]
