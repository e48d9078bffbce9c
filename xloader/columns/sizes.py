"""How much memory a batch takes."""

from operator import length_hint
from typing import Any

import numpy as np

from xloader.columns.batches import PaddedSteps
from xloader.columns.strings import Strings
from xloader.columns.values import Ragged

_SAMPLED_OBJECTS = 128
_OBJECT_BYTES = 56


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
    return value.slots.nbytes if isinstance(value, PaddedSteps) else value.get_total_buffer_size()
