"""Applies the user's functions to a batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xloader.columns.batches import size_of, spec_of
from xloader.columns.forms import conform, has_items, ragged_rank
from xloader.columns.user_values import from_user
from xloader.columns.values import Batch
from xloader.engine.recipe import VALID, Map
from xloader.engine.stages.mask import map_with_mask
from xloader.errors import SchemaError
from xloader.plan.keys import key_for
from xloader.runtime.processes import ProcessPool


class _Forms:
    """The form that each of a map's columns had when it first had items, which its later batches get too."""

    def __init__(self, producer: str) -> None:
        self._producer = producer
        self._specs: dict[tuple[str, ...], Any] = {}

    def keep(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        if isinstance(value, dict):
            return {name: self.keep(child, (*path, name)) for name, child in value.items()}
        if path not in self._specs and not has_items(value):
            return value
        spec = self._specs.get(path) or self._specs.setdefault(path, spec_of(value))
        value = conform(value, spec)
        if ragged_rank(value) > ragged_rank(spec):
            raise SchemaError(
                f"{self._producer} gave {path[0]!r} as an array in one batch, and with rows of varying length in "
                "another. Return lists of lists or xl.Ragged in all. For a tokenizer, leave out return_tensors, or pad."
            )
        return value


class Mapper:
    """Runs some maps in turn, each on the calling thread or in its own processes."""

    def __init__(self, maps: Sequence[Map]) -> None:
        self._functions: list[Callable[[Batch, int], Batch]] = [
            ProcessPool(partial(_apply, step), step.processes, step.name) if step.processes else partial(_apply, step)
            for step in maps
        ]
        self._forms = [_Forms(step.name) for step in maps]
        self.input_bytes = 0  # The most that any of the functions was given, of the latest batch.

    def apply(self, batch: Batch, key: int) -> Batch:
        """`key` stands for the seed, the step and the rank, so that a resumed run draws the same numbers."""
        largest = 0
        for index, step in enumerate(self._functions):
            largest = max(largest, size_of(batch))
            batch = self._forms[index].keep(step(batch, key_for("map", key, index)))
        self.input_bytes = largest
        return batch

    def close(self) -> None:
        for step in self._functions:
            if isinstance(step, ProcessPool):
                step.close()


def _apply(step: Map, batch: Batch, key: int) -> Batch:
    def call(given: Batch) -> Batch:
        extra = {"rng": np.random.default_rng(key)} if step.wants_rng else {}
        return from_user(step.function(given, **extra), step.name)

    return map_with_mask(call, batch, step.name) if VALID in batch else call(batch)
