"""NumPy values as torch tensors over the same memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from xloader.columns.batches import split_value
from xloader.values import Batch, Ragged, Value


def each_step(columns: Batch, steps: int) -> Iterator[dict[str, Any]]:
    """The batches of a bundle. Arrays of numbers are wrapped only when their step is taken: tensors that are made
    ahead by the thousand keep the garbage collector busy.
    """
    if steps == 1 or not columns:
        return iter([to_torch(columns) for _ in range(steps)])
    tensors = [
        map(torch.from_numpy, value.reshape(steps, len(value) // steps, *value.shape[1:]))
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        else list(map(to_torch, split_value(value, steps)))
        for value in columns.values()
    ]
    return (dict(zip(columns, step, strict=True)) for step in zip(*tensors, strict=True))


def to_torch(value: Value) -> Any:
    if isinstance(value, np.ndarray):
        kind = value.dtype.kind
        if kind == "O":
            return value.tolist()
        return torch.from_numpy(value.view(np.int64) if kind in "mM" else value)
    if isinstance(value, dict):
        return {name: to_torch(child) for name, child in value.items()}
    # A nested tensor has one ragged dimension and holds only numbers, so anything else is a list with an item a row.
    if isinstance(value.values, Ragged) or value.values.dtype == object:
        return [to_torch(row) for row in value]
    lengths = value.lengths if len(value) else np.zeros(1, np.int64)
    return torch.nested.nested_tensor_from_jagged(
        to_torch(value.values),
        torch.from_numpy(value.offsets),
        min_seqlen=int(lengths.min()),
        max_seqlen=int(lengths.max()),
    )
