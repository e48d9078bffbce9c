"""Applies the user's functions to a batch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from xloader.columns import batches
from xloader.engine.masking import map_with_mask
from xloader.engine.prefetch import size_of
from xloader.engine.processes import ProcessPool
from xloader.plan.keys import key_for
from xloader.recipe import VALID, Map
from xloader.values import Batch


class Mapper:
    def __init__(self, maps: Sequence[Map]) -> None:
        self._steps: list[Callable[[Batch, int], Batch]] = [
            ProcessPool(partial(_apply, step), step.processes, step.name) if step.processes else partial(_apply, step)
            for step in maps
        ]
        self.input_bytes = 0  # The most that any of the functions was given, of the latest batch.

    def apply(self, batch: Batch, key: int) -> Batch:
        """`key` stands for the seed, the step and the rank, so that a resumed run draws the same numbers."""
        largest = 0
        for index, step in enumerate(self._steps):
            largest = max(largest, size_of(batch))
            batch = step(batch, key_for("map", key, index))
        self.input_bytes = largest
        return batch

    def close(self) -> None:
        for step in self._steps:
            if isinstance(step, ProcessPool):
                step.close()


def _apply(step: Map, batch: Batch, key: int) -> Batch:
    def call(given: Batch) -> Batch:
        extra = {"rng": np.random.default_rng(key)} if step.wants_rng else {}
        return batches.from_user(step.function(given, **extra), step.name)

    return map_with_mask(call, batch, step.name) if VALID in batch else call(batch)
