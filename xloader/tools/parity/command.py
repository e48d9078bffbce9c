"""`xloader parity`: whether two datasets, or one through both frameworks, give the same values in the same order."""

import functools
import operator
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from xloader.columns import batches
from xloader.columns.type_names import type_text
from xloader.columns.values import Ragged
from xloader.formats.casts import common_type, convert
from xloader.layouts.metadata.dataset_card import config_names
from xloader.runtime.progress import ProgressCallback, progress_counter
from xloader.storage import Paths, resolve
from xloader.storage.context import ReadContext
from xloader.tools.common.dataset import Opened, open_dataset, split_names
from xloader.tools.common.values import python_values, shorten
from xloader.tools.parity.differences import differing
from xloader.utils.ranges import bounds_of

Batches = Generator[pa.RecordBatch, None, None]

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 8192
_SHOWN = 60


@dataclass(frozen=True)
class Difference:
    """`kind` is "columns", "value" or "rows". `within` leads into the value, as in "[3]". Pairs follow `sides`."""

    kind: str
    found: tuple[str, str]
    row: int | None = None
    column: str | None = None
    within: str = ""
    places: tuple[str, str] | None = None


@dataclass(frozen=True)
class Parity:
    """`rows` were found equal. `notes` name what differs without changing a value, such as a column's type."""

    same: bool
    sides: tuple[str, str]
    rows: int
    columns: int
    difference: Difference | None
    notes: list[str]


def parity(
    a: Paths,
    b: Paths | None = None,
    *,
    columns: Sequence[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    format: str | None = None,
    progress: ProgressCallback | None = None,
) -> Parity:
    """Compares columns by name and rows by position. Without `b`, compares `to_torch()` with `to_tf()`.

    Of two datasets, `split` and `config` are asked only of those that have splits or configurations.
    """
    if b is None:
        return _of_frameworks(open_dataset(a, split, format, columns, config=config), progress)
    has_configs = [bool(config and config_names(resolve(paths), ReadContext())) for paths in (a, b)]
    configs = [config if asked or not any(has_configs) else None for asked in has_configs]
    has_splits = [bool(split and split_names(paths, format, own)) for paths, own in zip((a, b), configs, strict=True)]
    one, other = (
        open_dataset(paths, split if asked or not any(has_splits) else None, format, columns, config=own)
        for paths, asked, own in zip((a, b), has_splits, configs, strict=True)
    )
    sides, names = ("A", "B"), one.schema.names
    if set(names) != set(other.schema.names):
        only = _only(one, other), _only(other, one)
        return Parity(False, sides, 0, 0, Difference("columns", only), [])
    notes = [
        f"{name!r} is {left} in A and {right} in B."
        for name in names
        if (left := _form(one, name)) != (right := _form(other, name))
    ]
    shared = min(one.rows, other.rows)
    difference = _first_difference(
        one.chunks(0, shared), other.chunks(0, shared), (one, other), progress_counter(shared, progress)
    )
    if difference is None and one.rows != other.rows:
        difference = Difference("rows", (f"{one.rows:,}", f"{other.rows:,}"), shared)
    return _verdict(sides, one, difference, notes)


def _verdict(sides: tuple[str, str], opened: Opened, difference: Difference | None, notes: list[str]) -> Parity:
    rows = opened.rows if difference is None else difference.row or 0
    return Parity(difference is None, sides, rows, len(opened.schema), difference, notes)


def _only(one: Opened, other: Opened) -> str:
    return ", ".join(repr(name) for name in one.schema.names if name not in other.schema.names)


def _form(opened: Opened, name: str) -> str:
    decoded = " (decoded on reading)" if name in opened.layout.codecs else ""
    return type_text(opened.schema.field(name).type) + decoded


def _first_difference(
    ones: Batches, others: Batches, sources: tuple[Opened, Opened], advance: Callable[[int], None]
) -> Difference | None:
    row = 0
    with closing(ones), closing(others):
        for one, other in _aligned(ones, others):
            masks = {name: differing(one[name], other[name]) for name in one.schema.names}
            if firsts := {name: int(mask.argmax()) for name, mask in masks.items() if mask.any()}:
                name = min(firsts, key=firsts.__getitem__)
                at = firsts[name]
                within, found = _narrow(*(python_values(side[name][at : at + 1])[0] for side in (one, other)))
                places = sources[0].place(row + at), sources[1].place(row + at)
                return Difference("value", found, row + at, name, within, places)
            row += one.num_rows
            advance(one.num_rows)
    return None


def _aligned(ones: Batches, others: Batches) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Cuts two streams into pairs of one length, until either ends."""
    other = None
    for one in ones:
        while one.num_rows:
            other = other if other is not None and other.num_rows else next(others, None)
            if other is None:
                return
            rows = min(one.num_rows, other.num_rows)
            yield one[:rows], other[:rows]
            one, other = one[rows:], other[rows:]
    next(others, None)  # So that whoever counts its rows sees if it has more.


def _narrow(one: Any, other: Any, within: str = "") -> tuple[str, tuple[str, str]]:
    """The innermost parts of two values that differ, so that the difference survives shortening."""
    keys: Any = ()
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        keys = one
    elif isinstance(one, list | tuple) and isinstance(other, list | tuple) and len(one) == len(other):
        keys = range(len(one))
    elif isinstance(one, bytes | str) and type(one) is type(other) and max(len(one), len(other)) > _SHOWN // 3:
        start = sum(1 for _ in takewhile(bool, map(operator.eq, one, other)))
        one, other = (repr(side[start : start + _SHOWN // 4]) for side in (one, other))
        return f"{within}[{start}:]", (one, other)
    for key in keys:
        if _comparable(one[key]) != _comparable(other[key]):
            return _narrow(one[key], other[key], f"{within}[{key!r}]")
    return within, (_shown(one), _shown(other))


def _shown(value: Any) -> str:
    if isinstance(value, str | bytes):
        return shorten(repr(value[:_SHOWN]), _SHOWN)
    return shorten(value, _SHOWN, exact=True)


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _comparable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    return value.encode() if isinstance(value, str) else "NaN" if value != value else value


def _of_frameworks(opened: Opened, progress: ProgressCallback | None) -> Parity:
    rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // opened.row_bytes))
    dataset = opened.dataset.batch(rows).fill_nulls()
    in_torch, in_tensorflow = dataset.to_torch(), dataset.to_tf()
    counts = [0, 0]

    def as_arrow(side: int, loader: Any, read: Callable[[Any], pa.Array]) -> Batches:
        for batch in loader:
            arrow = pa.record_batch({name: _column(value, read) for name, value in batch.items()})
            counts[side] += arrow.num_rows
            yield arrow

    streams = as_arrow(0, in_torch, _from_torch), as_arrow(1, in_tensorflow, _from_tensorflow)
    difference = _first_difference(*streams, (opened, opened), progress_counter(opened.rows, progress))
    if difference is None and counts != [opened.rows] * 2:
        difference = Difference("rows", (f"{counts[0]:,}", f"{counts[1]:,}"), min(counts))
    return _verdict(("torch", "TensorFlow"), opened, difference, [])


def _column(value: Any, read: Callable[[Any], pa.Array]) -> pa.Array:
    if isinstance(value, Mapping):
        return pa.StructArray.from_arrays([_column(part, read) for part in value.values()], list(value))
    return read(value)


def _from_torch(value: Any) -> pa.Array:
    """Text, and whatever is ragged twice over, comes as a list with an item for each row."""
    if not isinstance(value, list):
        is_jagged = value.is_nested
        return batches.to_arrow(Ragged(value.values().numpy(), value.offsets().numpy()) if is_jagged else value.numpy())
    if not value or isinstance(value[0], str | bytes):
        return pa.array(value)
    rows = [_from_torch(row) for row in value]
    kind = functools.reduce(common_type, (row.type for row in rows))
    items = pa.concat_arrays([convert(row, kind) for row in rows])
    return pa.LargeListArray.from_arrays(bounds_of(np.array([len(row) for row in rows])), items)


def _from_tensorflow(value: Any) -> pa.Array:
    if hasattr(value, "row_splits"):
        return pa.LargeListArray.from_arrays(value.row_splits.numpy(), _from_tensorflow(value.values))
    return batches.to_arrow(value.numpy())
