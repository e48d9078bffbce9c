"""What a NumPy batch holds (`Value`), and the description of that before any row is read (`Spec`)."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Ragged:
    """A column whose rows vary in length: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    It has a `len`, and can be indexed, sliced without a step, and iterated over, row by row.

    Attributes:
        values: The items of all rows, end to end. For a list of lists, another `Ragged`.
        offsets: An int64 array that runs from 0 to `len(values)`, one longer than there are rows.
    """

    values: NDArray[Any] | Ragged
    offsets: NDArray[np.int64]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of items in each row."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> NDArray[Any] | Ragged:
        if not isinstance(index, slice):
            row = range(len(self))[operator.index(index)]
            return self.values[self.offsets[row] : self.offsets[row + 1]]
        start, stop, step = index.indices(len(self))
        if step != 1:
            raise IndexError("A slice of a Ragged takes consecutive rows: leave out the step.")
        offsets = self.offsets[start : max(start, stop) + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def __iter__(self) -> Iterator[NDArray[Any] | Ragged]:
        return (self[row] for row in range(len(self)))

    def tolist(self) -> list[Any]:
        """The rows as nested Python lists."""
        return [row.tolist() for row in self]


Value: TypeAlias = "NDArray[Any] | Ragged | dict[str, Value]"
Batch: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class DenseSpec:
    """The spec of an array of `[rows, *shape]`. A `None` in `shape` varies between batches; text is of `object`."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class RaggedSpec:
    """The spec of a `Ragged`, by that of its `values`."""

    values: DenseSpec | RaggedSpec


Spec: TypeAlias = "DenseSpec | RaggedSpec | dict[str, Spec]"


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies `function` to each array, `Ragged` or spec in nested dicts."""
    if isinstance(tree, dict):
        return {name: map_leaves(function, child) for name, child in tree.items()}
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """The arrays, `Ragged`s or specs in nested dicts."""
    return [leaf for child in tree.values() for leaf in leaves(child)] if isinstance(tree, dict) else [tree]


def innermost(spec: DenseSpec | RaggedSpec) -> DenseSpec:
    return innermost(spec.values) if isinstance(spec, RaggedSpec) else spec
