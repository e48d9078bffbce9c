"""Applies the user's functions to a batch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from xloader.columns import batches
from xloader.columns.batches import size_of
from xloader.columns.values import Batch
from xloader.engine.recipe import VALID, Map
from xloader.engine.stages.mask import map_with_mask
from xloader.plan.keys import key_for
from xloader.runtime.processes import ProcessPool


class Mapper:
    """Runs some maps in turn, each on the calling thread or in its own processes."""

    def __init__(self, maps: Sequence[Map]) -> None:
        self._functions: list[Callable[[Batch, int], Batch]] = [
            ProcessPool(partial(_apply, step), step.processes, step.name) if step.processes else partial(_apply, step)
            for step in maps
        ]
        self.input_bytes = 0  # The most that any of the functions was given, of the latest batch.

    def apply(self, batch: Batch, key: int) -> Batch:
        """`key` stands for the seed, the step and the rank, so that a resumed run draws the same numbers."""
        largest = 0
        for index, step in enumerate(self._functions):
            largest = max(largest, size_of(batch))
            batch = step(batch, key_for("map", key, index))
        self.input_bytes = largest
        return batch

    def close(self) -> None:
        for step in self._functions:
            if isinstance(step, ProcessPool):
                step.close()


def _apply(step: Map, batch: Batch, key: int) -> Batch:
    def call(given: Batch) -> Batch:
        extra = {"rng": np.random.default_rng(key)} if step.wants_rng else {}
        return batches.from_user(step.function(given, **extra), step.name)

    return map_with_mask(call, batch, step.name) if VALID in batch else call(batch)
