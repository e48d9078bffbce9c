"""Finds the rows in which two columns differ. Values count, not how they are stored, and NaN equals NaN."""

import operator
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns.nested import fixed_list_items, is_any_list, is_ragged, list_parts, null_mask
from xloader.formats.arrow_types import storage
from xloader.formats.casts import common_type
from xloader.tools.common.values import shorten

Mask = NDArray[np.bool_]

_SHOWN_WIDTH = 60


def differing(one: pa.Array, other: pa.Array) -> Mask:
    """A mask of the rows that differ, in arrays of plain types and one length."""
    one, other = storage(one), storage(other)
    if one.type == other.type and one.equals(other):
        return np.zeros(len(one), np.bool_)
    if not one.null_count and not other.null_count:
        return _differing_values(one, other)
    nulls, other_nulls = null_mask(one), null_mask(other)
    mask, both = nulls != other_nulls, ~(nulls | other_nulls)
    mask[both] = _differing_values(one.filter(both), other.filter(both))
    return mask


def _differing_values(one: pa.Array, other: pa.Array) -> Mask:
    everywhere = np.ones(len(one), np.bool_)
    if not len(one):
        return everywhere
    if is_any_list(one.type) and is_any_list(other.type):
        return _differing_lists(one, other)
    if pa.types.is_struct(one.type) and pa.types.is_struct(other.type):
        if sorted(one.type.names) != sorted(other.type.names):
            return everywhere
        parts = dict(zip(other.type.names, other.flatten(), strict=True))
        masks = [differing(part, parts[name]) for name, part in zip(one.type.names, one.flatten(), strict=True)]
        return np.any([~everywhere, *masks], axis=0)
    kind = common_type(one.type, other.type)
    if kind is not None:
        kind = pa.float32() if kind == pa.float16() else kind
        one, other = one.cast(kind), other.cast(kind)
        mask = pc.not_equal(one, other)
        if pa.types.is_floating(kind):
            mask = pc.and_not(mask, pc.and_(pc.is_nan(one), pc.is_nan(other)))
        return mask.to_numpy(zero_copy_only=False, writable=True)
    if _is_number(one.type) and _is_number(other.type):  # No Arrow type holds both, but Python compares them exactly.
        return np.array([left != right for left, right in zip(one.to_pylist(), other.to_pylist(), strict=True)])
    return everywhere


def _differing_lists(one: pa.Array, other: pa.Array) -> Mask:
    (items, offsets), (other_items, other_offsets) = _parts(one), _parts(other)
    mask = np.diff(offsets) != np.diff(other_offsets)
    if mask.any():
        mask[~mask] = _differing_values(one.filter(~mask), other.filter(~mask))
    else:
        mask[offsets.searchsorted(np.flatnonzero(differing(items, other_items)), "right") - 1] = True
    return mask


def _parts(lists: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    if is_ragged(lists.type):
        return list_parts(lists)
    return fixed_list_items(lists), np.arange(len(lists) + 1, dtype=np.int64) * lists.type.list_size


def _is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


def innermost_difference(one: Any, other: Any, within: str = "") -> tuple[str, tuple[str, str]]:
    """The way into two values, as in "[3]", and the parts that differ there, shortened for a terminal."""
    keys: Any = ()
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        keys = one
    elif isinstance(one, list | tuple) and isinstance(other, list | tuple) and len(one) == len(other):
        keys = range(len(one))
    elif isinstance(one, bytes | str) and type(one) is type(other) and max(len(one), len(other)) > _SHOWN_WIDTH // 3:
        start = sum(1 for _ in takewhile(bool, map(operator.eq, one, other)))
        one, other = (repr(side[start : start + _SHOWN_WIDTH // 4]) for side in (one, other))
        return f"{within}[{start}:]", (one, other)
    for key in keys:
        if _comparable(one[key]) != _comparable(other[key]):
            return innermost_difference(one[key], other[key], f"{within}[{key!r}]")
    return within, (_shown(one), _shown(other))


def _shown(value: Any) -> str:
    if isinstance(value, str | bytes):
        return shorten(repr(value[:_SHOWN_WIDTH]), _SHOWN_WIDTH)
    return shorten(value, _SHOWN_WIDTH, exact=True)


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _comparable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    return value.encode() if isinstance(value, str) else "NaN" if value != value else value
