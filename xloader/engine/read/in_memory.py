"""Keeps a small source of a mix in memory, which may otherwise be read again several times for each batch."""

import threading
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from xloader.formats.base import Chunks, LostRows
from xloader.rows.base import RowSet
from xloader.runtime.blocking import holding
from xloader.utils.ranges import Ranges, bounds_of, counting_up, cut, lengths_of, one_range, runs_of

MAX_BYTES = 16 << 20


class InMemorySource:
    """The selected rows of one source, each unit's read once and then kept."""

    def __init__(self, row_set: RowSet, read: Callable[[Ranges], Chunks]) -> None:
        self._row_set, self._read = row_set, read
        self._chunks: dict[int, list[pa.RecordBatch | LostRows]] = {}
        self._lock = threading.Lock()

    def read(self, ranges: Ranges) -> Chunks:
        """As `RowSet.read`."""
        bounds = self._row_set.row_map.bounds
        ranges, _, entries = cut(ranges, bounds)
        for run in runs_of(entries):
            entry = int(entries[run.start])
            chunks = self._chunks.get(entry) or self._load(entry)
            firsts = bounds[entry] + bounds_of(np.array([chunk.num_rows for chunk in chunks]))
            own, _, numbers = cut(ranges[run], firsts)
            for within in runs_of(numbers):
                number = numbers[within.start]
                rows = counting_up(own[within, 0] - firsts[number], lengths_of(own[within]))
                yield LostRows(len(rows)) if isinstance(chunk := chunks[number], LostRows) else chunk.take(rows)

    def _load(self, entry: int) -> list[pa.RecordBatch | LostRows]:
        with holding(self._lock):
            if entry not in self._chunks:
                whole = one_range(*self._row_set.row_map.bounds[entry : entry + 2])
                # A copy, since a few rows may be a view of a far larger chunk.
                self._chunks[entry] = [
                    chunk if isinstance(chunk, LostRows) else chunk.take(np.arange(chunk.num_rows))
                    for chunk in self._read(whole)
                    if chunk.num_rows
                ]
            return self._chunks[entry]
