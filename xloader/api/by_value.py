"""Checks the arguments of `random_split`, `balance` and `value_counts` against a source's columns."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from xloader.columns.nested import is_any_list
from xloader.columns.plain_types import plain_type
from xloader.engine.recipe import Source
from xloader.errors import SchemaError, UsageError, unknown_column
from xloader.formats.arrow_types import storage_type
from xloader.rows.subset import MAX_PARTS, random_parts
from xloader.rows.value_counts import count_values

_SUM_TOLERANCE = 1e-6


def split(source: Source, fractions: Any, by: str | None, seed: int, count: Callable[[], int]) -> list[Source]:
    """`count` gives the source's rows."""
    is_listed = hasattr(fractions, "__iter__") and not isinstance(fractions, Mapping | set | frozenset | str)
    given = list(fractions) if is_listed else []
    if not 0 < len(given) <= MAX_PARTS or not all(map(is_weight, given)):
        raise UsageError(
            f"random_split takes a list of up to {MAX_PARTS} fractions, such as [0.9, 0.1], not {fractions!r}."
        )
    if by is not None:
        check_key(source, by, "random_split's by")
    if abs(math.fsum(given) - 1) <= _SUM_TOLERANCE:
        shares = tuple(map(float, given))
    elif by is None and all(isinstance(each, numbers.Integral) for each in given):
        if sum(shares := tuple(map(int, given))) != count():
            raise UsageError(
                f"random_split's sizes add up to {sum(shares):,}, and there are {count():,} rows. Give sizes that "
                "add up to that, or fractions that add up to 1."
            )
    else:
        raise UsageError(f"random_split's fractions must add up to 1, and {given!r} add up to {math.fsum(given):g}.")
    return [replace(source, selection=part) for part in random_parts(source.selection, shares, by, seed)]


def counted_values(source: Source, column: str, threads: int | None) -> dict[Any, int]:
    kind = stored = _type_of(source, column, "value_counts")
    while is_any_list(kind):
        kind = storage_type(kind.field(0).type)
    if not _is_single(kind):
        raise SchemaError(f"value_counts needs a column of single values or lists of them, and {column!r} is {stored}.")
    if source.codecs.get(column):
        raise UsageError(f"value_counts sees stored values, so it cannot follow decode of {column!r}. Call it earlier.")
    return count_values(source.selection, column, source.fills, source.new_context(), threads)


def check_key(source: Source, column: str, argument: str) -> None:
    if not _is_single(kind := _type_of(source, column, argument)):
        raise SchemaError(f"{argument} needs a column of single values, such as ids, and {column!r} is {kind}.")
    if column in source.fills or source.codecs.get(column):
        raise UsageError(
            f"{argument} sees stored values, so it cannot follow fill_nulls or decode of {column!r}. Put it first."
        )


def is_weight(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def _type_of(source: Source, column: str, argument: str) -> pa.DataType:
    stored = source.layout.reader.schema
    if not isinstance(column, str):
        raise UsageError(f"{argument} takes the name of one column, not {column!r}.")
    if column not in stored.names:
        raise unknown_column(column, stored.names, argument)
    return storage_type(plain_type(stored.field(column).type))


def _is_single(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and not pa.types.is_interval(kind)
