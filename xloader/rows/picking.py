"""Reads rows that are named one by one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns.buffers import export, import_batch
from xloader.formats.base import Chunks, LostRows
from xloader.rows.base import RowSet
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges, bounds_of, counting_up, cut, lengths_of, ranges_of, runs_of

_GAP_BYTES = 32 << 10  # A shorter gap is read and dropped, which costs less than to pass over it.
_GROUP_ROWS = 1 << 17


def numbers_in(ranges: Ranges, at_most: int = _GROUP_ROWS) -> Iterator[NDArray[np.int64]]:
    """The rows of `ranges`, some at a time."""
    offsets = bounds_of(lengths_of(ranges))
    places, origin, group = cut(ranges_of(offsets[:-1], offsets[1:]), np.arange(0, offsets[-1] + at_most, at_most))
    firsts = places[:, 0] + (ranges[:, 0] - offsets[:-1])[origin]
    return (counting_up(firsts[run], lengths_of(places[run])) for run in runs_of(group))


def through_cells(
    rows: NDArray[np.int64], bounds: NDArray[np.int64], rows_in: Callable[[int], NDArray[np.int64]]
) -> NDArray[np.int64]:
    """Looks up ascending `rows` in a list that is made a cell at a time. Each cell's part starts at its bound."""
    cells = bounds.searchsorted(rows, "right") - 1
    return np.concatenate([rows_in(cell := int(cells[run.start]))[rows[run] - bounds[cell]] for run in runs_of(cells)])


def read_rows(row_set: RowSet, rows: NDArray[np.int64], schema: pa.Schema, context: ReadContext) -> Chunks:
    """As `RowSet.read`, for rows that ascend and may repeat."""
    gap = _GAP_BYTES // max(1, row_set.footprint(tuple(schema.names)).row_bytes)
    if row_set.reader.units.in_memory and 4 * len(rows) <= rows[-1] - rows[0]:  # Sparse rows are gathered one by one.
        gap = 0
    firsts = np.append(0, np.flatnonzero(np.diff(rows) > gap + 1) + 1)
    stops = np.append(firsts[1:], len(rows))
    spans = ranges_of(rows[firsts], rows[stops - 1] + 1)
    places = rows + np.repeat(bounds_of(lengths_of(spans))[:-1] - spans[:, 0], stops - firsts)
    seen = 0
    with closing(row_set.read(spans, schema, context)) as chunks:
        for chunk in chunks:
            kept = places[places.searchsorted(seen) : places.searchsorted(seen + chunk.num_rows)] - seen
            seen += chunk.num_rows
            if len(kept) == chunk.num_rows and np.diff(kept).all():
                yield chunk
            elif len(kept):
                yield LostRows(len(kept)) if isinstance(chunk, LostRows) else chunk.take(kept)


class HeldRows:
    """Batches in memory, whose rows are numbered through as if they were one."""

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self.rows = native.ChunkedRows([export(batch) for batch in batches])

    @classmethod
    def of_chunks(cls, chunks: Sequence[pa.RecordBatch | LostRows]) -> tuple["HeldRows", NDArray[np.int64]]:
        """Also gives the place of each of the chunks' rows, which is -1 for one that is lost."""
        is_read = np.array([not isinstance(chunk, LostRows) for chunk in chunks], np.bool_)
        intact = np.repeat(is_read, np.array([chunk.num_rows for chunk in chunks], np.int64))
        batches = [chunk for chunk in chunks if not isinstance(chunk, LostRows)]
        return cls(batches), np.where(intact, np.cumsum(intact) - 1, -1)

    def take(self, places: NDArray[np.int64], schema: pa.Schema) -> Iterator[pa.RecordBatch | LostRows]:
        for run in runs_of(np.minimum(places, 0)):
            if places[run.start] < 0:
                yield LostRows(run.stop - run.start)
            else:
                taken = native.gather(schema.__arrow_c_schema__(), [(self.rows, places[run].astype(np.uint32))])
                yield import_batch(schema, taken)
