"""Tells from reference counts whether anything else can reach what a map has returned."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xloader.columns.user_values import is_ready
from xloader.columns.values import Batch, Ragged

_ONE_HOLDER = 2  # `sys.getrefcount` counts its argument too.


@dataclass(frozen=True)
class ListRef:
    """Stands for a weak reference, which a list does not allow."""

    target: list[Any]

    def __call__(self) -> list[Any] | None:
        return self.target if sys.getrefcount(self.target) > _ONE_HOLDER else None


def lists_within(value: object) -> Iterator[list[Any]]:
    """Of a list's rows, only the first is looked at."""
    if isinstance(value, list | tuple):
        if isinstance(value, list) and value:
            yield value
        children: Iterable[object] = value[:1]
    else:
        children = value.values() if isinstance(value, Mapping) else [value.values] if isinstance(value, Ragged) else []
    for child in children:
        yield from lists_within(child)


def is_unshared(result: Batch, name: str, batch: Batch) -> bool:
    """Whether only these dicts reach a column's memory. A name for the column here would count as another holder."""
    is_in_both = dict.get(batch, name) is result[name]
    if sys.getrefcount(result[name]) - is_in_both != _ONE_HOLDER:
        return False
    column = result[name]
    if type(column) is not np.ndarray:
        return _is_tensor_with_own_storage(column)
    if column.dtype.hasobject and not is_ready(column):  # Its rows may have other holders.
        return False
    if type(column.base) is not np.ndarray:
        return column.flags.owndata
    return column.base.flags.owndata and sys.getrefcount(column.base) == _ONE_HOLDER


def _is_tensor_with_own_storage(value: Any) -> bool:
    torch = sys.modules.get("torch")
    # The counts are private to torch, and some builds lack one.
    if torch is None or type(value) is not torch.Tensor or not hasattr(torch._C, "_storage_Use_Count"):
        return False
    if value.layout != torch.strided or value.is_nested or not value.is_cpu or value.is_shared():
        return False

    def holders(tensor: Any) -> tuple[int, ...]:
        storage = tensor.untyped_storage()
        return tensor._use_count(), torch._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)

    # torch resizes only memory that it has allocated, and that it has not lent to NumPy.
    return value.untyped_storage().resizable() and holders(value) == holders(torch.empty(1, device="cpu"))
