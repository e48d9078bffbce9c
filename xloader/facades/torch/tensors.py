"""NumPy values as torch tensors: over the same memory, or over that which a `Place` copies them to."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xloader._native.rows import are_alike, prefetch_items
from xloader.columns.batches import PaddedSteps, Stepwise, split_value, zip_steps
from xloader.columns.bfloat16 import is_bfloat16
from xloader.columns.values import Batch, Ragged, Value

try:
    # What the public function calls. That one raises while any thread traces a model, as `torch.compile` does.
    from torch.nested._internal.nested_tensor import nested_view_from_values_offsets as _nested_view
except ImportError:
    _nested_view = torch.nested.nested_tensor_from_jagged  # type: ignore[assignment]

Place = Callable[[NDArray[Any]], torch.Tensor]

_TAKES_LENGTH_BOUNDS = torch.__version__ >= "2.5"  # Before, torch works them out when it first needs them.
_numbering_locks: dict[int, threading.Lock] = {}  # By process, since a fork may copy one that is held.


def step_tensors(columns: Batch, steps: int) -> Iterator[dict[str, Any]]:
    """The batches of a bundle, as tensors."""
    if steps == 1:
        return iter([to_torch(columns)])
    return zip_steps({name: _split_column(value, steps) for name, value in columns.items()}, steps)


def placed_step_tensors(columns: Batch, steps: int, place: Place) -> Iterator[dict[str, Any]]:
    """As `step_tensors`, with all of the placing done at once. A column of numbers is placed in one call.

    Columns share no memory, so a loop that keeps its labels keeps no other column.
    """
    if steps == 1:
        return iter([to_torch(columns, place)])
    return zip_steps({name: _place_column(value, steps, place) for name, value in columns.items()}, steps)


def _split_column(value: "Value | Stepwise", steps: int) -> Iterable[Any]:
    """Numbers are wrapped only when their step is taken: tensors made by the thousand keep the collector busy."""
    parts = split_value(value, steps)
    whole = value.whole if isinstance(value, Stepwise) else value
    if isinstance(whole, PaddedSteps) or (isinstance(whole, np.ndarray) and whole.dtype.kind in "biuf"):
        return map(torch.from_numpy, parts)
    made = deque(map(to_torch, parts))
    taken = (made.popleft() for _ in range(steps))  # So each step's objects are freed with it, while they are cached.
    return map(prefetch_items, taken) if all(type(each) is list for each in made) else taken


def _place_column(value: "Value | Stepwise", steps: int, place: Place) -> Iterable[Any]:
    if isinstance(value, dict):
        return placed_step_tensors(value, steps, place)
    whole = _joined(value) if isinstance(value, Stepwise) else value
    if isinstance(whole, np.ndarray) and whole.dtype != object and len(whole):
        # Unlike those of `split`, its parts each have a version for autograd, so that one may be changed in place.
        return to_torch(whole, place).unsafe_split(len(whole) // steps)
    return [to_torch(part, place) for part in split_value(value, steps)]


def _joined(column: Stepwise) -> NDArray[Any] | None:
    """The steps end to end, if they are numbers of one form. A map may have reshaped the views of `whole` in place."""
    parts, whole = column.values, column.whole
    if not are_alike(parts) or not (first := parts[0]).ndim or first.dtype == object:
        return None
    if isinstance(whole, np.ndarray) and (whole.dtype, whole.shape[1:]) == (first.dtype, first.shape[1:]):
        return whole
    return np.concatenate(parts)


def to_torch(value: Value, place: Place | None = None) -> Any:
    place = place or torch.from_numpy
    if isinstance(value, np.ndarray):
        kind = value.dtype.kind
        if kind == "O":
            return value.tolist()
        if is_bfloat16(value.dtype):
            return place(value.view(np.int16)).view(torch.bfloat16)
        return place(value.view(np.int64) if kind in "mM" else value)
    if isinstance(value, dict):
        return {name: to_torch(child, place) for name, child in value.items()}
    # A nested tensor has one ragged dimension and holds only numbers, so anything else is a list with an item a row.
    if isinstance(value.values, Ragged) or value.values.dtype == object:
        return [to_torch(row, place) for row in value]
    return _jagged_tensor(to_torch(value.values, place), place(value.offsets), value.lengths)


def _jagged_tensor(values: torch.Tensor, offsets: torch.Tensor, lengths: NDArray[Any]) -> torch.Tensor:
    """`torch.nested.nested_tensor_from_jagged`, made safe for a loader's threads."""
    shortest, longest = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
    bounds = {"min_seqlen": shortest, "max_seqlen": longest} if _TAKES_LENGTH_BOUNDS else {}
    # torch numbers ragged dimensions from a bare counter, and takes two with one number for the same shape.
    with _numbering_locks.setdefault(os.getpid(), threading.Lock()):
        return _nested_view(values, offsets, **bounds)
