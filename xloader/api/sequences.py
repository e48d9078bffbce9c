"""Checks the arguments of `pack`, `window` and `bucket` against a source's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from xloader.columns import nulls
from xloader.columns.nested import is_any_list
from xloader.columns.plain_types import plain_type
from xloader.engine.recipe import Source
from xloader.errors import SchemaError, UsageError, unknown_column
from xloader.formats.arrow_types import is_bytes, storage_type
from xloader.rows.pack import POSITION_IDS, SEGMENT_IDS, PackedStream, PackedWhole, item_type
from xloader.rows.window import SlidingWindows, WindowsInRuns


def packed(source: Source, columns: tuple[str, ...], length: int, separator: Any, whole: bool, value: Any) -> Source:
    for name in columns:
        source.check_selected(name, "pack")
        if name in (POSITION_IDS, SEGMENT_IDS):
            raise SchemaError(f"pack makes its own {name!r}. Leave that column out of those to pack.")
        if name in source.decoders:
            raise UsageError(
                f"pack joins stored lists, and {name!r} is decoded. Decode it after pack, or store the decoded "
                "lists once with xl.write and pack those."
            )
        kind = _stored_type(source, name)
        if pa.types.is_primitive(kind) and not source.layout.reader.stores_nulls:
            raise SchemaError(
                f"pack needs a column of lists, and no record has more than one item of {name!r}. "
                f"To read it as lists, open the files with schema=pa.schema({{{name!r}: pa.list_(...)}})."
            )
        if is_any_list(kind) and item_type(kind) == pa.null():
            raise SchemaError(f"The lists in {name!r} have no type of item, so nothing to pack. Give one with schema=.")
        if not is_any_list(kind):
            raise SchemaError(
                f"pack needs a column of lists, and {name!r} is {kind}. Tokenize text once, as in "
                "xl.write(dataset.batch(1000).map(tokenize), folder), and pack the result."
            )
    separators = None if separator is None else _by_column(source, columns, separator, "separator")
    paddings = dict.fromkeys(columns, 0) | dict(value) if isinstance(value, Mapping) else value
    kind_of_rows = PackedWhole if whole else PackedStream
    return replace(
        source,
        regrouped=kind_of_rows(
            source.selection, columns, length, separators, _by_column(source, columns, paddings, "value")
        ),
        columns=(*columns, POSITION_IDS, SEGMENT_IDS),
        fills={name: fill for name, fill in source.fills.items() if name in columns},
        codecs={name: None for name in (*columns, POSITION_IDS, SEGMENT_IDS) if name in source.layout.codecs},
    )


def windowed(source: Source, size: int, stride: int, by: tuple[str, ...]) -> Source:
    stored = source.layout.reader.schema.names
    for name in by:
        if name not in stored:
            raise unknown_column(name, stored, "window's by")
        if (kind := _stored_type(source, name)).num_fields:
            raise SchemaError(f"window's by needs a column of single values, such as ids, and {name!r} is {kind}.")
        if name in source.fills or source.codecs.get(name):
            raise UsageError(
                f"window's by sees stored values, so it cannot follow fill_nulls or decode of {name!r}. Put it first."
            )
    if (selection := source.selection).is_dealt_by_position:
        raise UsageError(
            "window needs neighbouring rows, and random_split without by= leaves gaps between them. Split whole "
            "series with random_split(..., by=column), or cut by time with slice or filter."
        )
    windows = WindowsInRuns(selection, size, stride, by) if by else SlidingWindows(selection, size, stride)
    return replace(source, regrouped=windows)


def check_bucket(source: Source, by: str) -> None:
    source.check_selected(by, "bucket")
    kind = _stored_type(source, by)
    if not (is_any_list(kind) or is_bytes(kind) or pa.types.is_integer(kind)):
        raise SchemaError(f"bucket needs a column of lists, text or whole numbers, and {by!r} is {kind}.")


def _stored_type(source: Source, name: str) -> pa.DataType:
    return storage_type(plain_type(source.layout.reader.schema.field(name).type))


def _by_column(source: Source, columns: Sequence[str], given: Any, argument: str) -> tuple[Any, ...]:
    """A value for each column that its items can hold. 0 stands for the blank of any type, as `None`."""
    named = given if isinstance(given, Mapping) else dict.fromkeys(columns, given)
    for name in named.keys() - set(columns):
        raise unknown_column(name, columns, f"pack's {argument}")
    values = []
    for name in columns:
        if named.get(name) is None:
            raise UsageError(f"pack's {argument} has nothing for {name!r}. Give each packed column its own.")
        values.append(None if isinstance(named[name], int) and not named[name] else named[name])
        kind = item_type(source.layout.reader.schema.field(name).type)
        try:
            nulls.filled_field(pa.field(name, kind), values[-1])
        except SchemaError:
            raise SchemaError(
                f"pack's {argument} {named[name]!r} is no item of column {name!r}, whose items are {kind}. "
                f"Give one such value, or one for each column: {argument}={{{name!r}: ...}}."
            ) from None
    return tuple(values)
