"""Reads some columns of all selected rows, in order."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.formats.base import LostRows
from xloader.rows.base import RowSet
from xloader.rows.counting import count_parts
from xloader.rows.row_map import plain_columns
from xloader.storage.context import ReadContext
from xloader.utils.ranges import one_range

Summary = TypeVar("Summary")

_MAX_PART_BYTES = 64 << 20  # The results of several parts wait in memory.
_PART_BYTES, _PART_ROWS, _SEEKS_IN_A_PART = 16 << 20, 1 << 19, 16


def unit_starts(row_set: RowSet) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The units that have rows, and the first row of each."""
    row_map = row_set.row_map
    firsts = np.flatnonzero(np.diff(row_map.unit, prepend=-1))
    return row_map.unit[firsts], row_map.bounds[firsts]


def parts_to_scan(
    row_set: RowSet, columns: tuple[str, ...], wanted_units: NDArray[np.bool_] | None = None, is_brief: bool = False
) -> list[tuple[int, int]]:
    """Ranges of rows that are each worth a read of their own."""
    if not row_set.rows:
        return []
    row_bytes = max(1, row_set.footprint(columns).row_bytes)
    step = max(min(_PART_ROWS, _PART_BYTES // row_bytes), _SEEKS_IN_A_PART * row_set.seek_rows(columns))
    step = max(1, step if is_brief else min(step, _MAX_PART_BYTES // row_bytes))
    units, starts = unit_starts(row_set)
    return [
        (row, min(row + step, stop))
        for unit, (start, stop) in zip(units, pairwise([*starts.tolist(), row_set.rows]), strict=True)
        if wanted_units is None or wanted_units[unit]
        for row in range(start, stop, step)
    ]


def scan(
    verb: str,
    row_set: RowSet,
    columns: tuple[str, ...],
    summarise: Callable[[pa.RecordBatch], Summary],
    context: ReadContext,
    threads: int | None,
    wanted_units: NDArray[np.bool_] | None = None,
    is_brief: bool = False,
) -> Generator[tuple[int, Summary | LostRows], None, None]:
    """Each chunk's first row, and its summary. `summarise` runs on all threads. It `is_brief` if it keeps little."""
    schema = plain_columns(row_set.reader, columns)

    def read_part(part: tuple[int, int]) -> list[tuple[int, Summary | LostRows]]:
        summaries, row = [], part[0]
        for chunk in row_set.read(one_range(*part), schema, context):
            if chunk.num_rows:
                summaries.append((row, chunk if isinstance(chunk, LostRows) else summarise(chunk)))
            row += chunk.num_rows
        return summaries

    parts = parts_to_scan(row_set, columns, wanted_units, is_brief)
    rows = [stop - start for start, stop in parts]
    with closing(count_parts(f"Counting for {verb}", row_set.reader, read_part, parts, rows, threads)) as counted:
        for summaries in counted:
            yield from summaries
