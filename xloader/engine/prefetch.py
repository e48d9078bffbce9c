"""Keeps the batches that are made ahead within a number of bytes."""

from operator import length_hint
from typing import TYPE_CHECKING, Any

import numpy as np

from xloader.columns.batches import Stepwise
from xloader.columns.strings import Strings
from xloader.recipe import Recipe
from xloader.values import Ragged

if TYPE_CHECKING:
    from xloader.engine.pace import Pace

_DEFAULT_BYTES = 128 << 20
_MIN_TASKS = 2  # One is handed over while the next is made.
_MIN_BUNDLES = 16  # In the limit, so that a smaller limit gives smaller bundles before it gives idle threads.
_DECAY = 0.9  # Of the expected size, for each smaller task.
_SAMPLED_OBJECTS = 128
_OBJECT_BYTES = 56


class PrefetchLimit:
    """Only a batch that is made shows what decoding and maps make of it. So those under way count as the largest of
    the latest, and a loader starts with few until it has seen one.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._limit = recipe.prefetch_bytes or (_DEFAULT_BYTES if recipe.prefetch is None else None)
        self._step_bytes: float | None = None

    def note(self, size: int, steps: int) -> None:
        self._step_bytes = max(size / steps, _DECAY * (self._step_bytes or 0), 1)

    def bundle(self, pace: "Pace") -> int:
        """The steps for the next task."""
        if self._limit is None:
            return pace.bundle
        step_bytes = max(self._step_bytes or 1, pace.step_bytes)
        return max(1, min(pace.bundle, int(self._limit // _MIN_BUNDLES // step_bytes)))

    def has_room(self, pace: "Pace", tasks: int, made_bytes: int, steps_under_way: int) -> bool:
        if self._limit is None or tasks < _MIN_TASKS:
            return True
        if self._step_bytes is None:
            return False
        expected = (steps_under_way + self.bundle(pace)) * max(self._step_bytes, pace.step_bytes)
        return made_bytes + expected <= self._limit


def size_of(value: Any) -> int:
    """The bytes of a batch or a column. Those of many Python strings are worked out from a sample."""
    if isinstance(value, np.ndarray):
        if not value.dtype.hasobject or not value.size:
            return value.nbytes
        sample = value.reshape(-1)[:: -(-value.size // _SAMPLED_OBJECTS)]
        lengths = sum(map(length_hint, sample.tolist()))
        return lengths * value.size // len(sample) + _OBJECT_BYTES * value.size
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, Ragged):
        return size_of(value.values) + value.offsets.nbytes
    if isinstance(value, Strings):
        return value.data.nbytes + value.offsets.nbytes
    return value.slots.nbytes if isinstance(value, Stepwise) else value.get_total_buffer_size()
