"""Keeps a small source of a mix in memory, which may otherwise be read again several times for each batch."""

import threading

import numpy as np
import pyarrow as pa

from xloader.context import ReadContext
from xloader.formats.base import Chunks, Lost
from xloader.ranges import Ranges, bounds_of, counting_up, cut, lengths_of, one_range, runs_of
from xloader.selection import Selection
from xloader.waiting import holding

MOST_BYTES = 16 << 20


class Memo:
    def __init__(self, selection: Selection, schema: pa.Schema, context: ReadContext) -> None:
        self._selection, self._schema, self._context = selection, schema, context
        self._stretches: dict[int, list[pa.RecordBatch | Lost]] = {}
        self._lock = threading.Lock()

    def read(self, ranges: Ranges) -> Chunks:
        """As `Selection.read`."""
        bounds = self._selection.stretches.bounds
        ranges, _, stretches = cut(ranges, bounds)
        for run in runs_of(stretches):
            stretch = int(stretches[run.start])
            chunks = self._stretches.get(stretch) or self._load(stretch)
            firsts = bounds[stretch] + bounds_of(np.array([chunk.num_rows for chunk in chunks]))
            own, _, numbers = cut(ranges[run], firsts)
            for within in runs_of(numbers):
                number = numbers[within.start]
                rows = counting_up(own[within, 0] - firsts[number], lengths_of(own[within]))
                yield Lost(len(rows)) if isinstance(chunk := chunks[number], Lost) else chunk.take(rows)

    def _load(self, stretch: int) -> list[pa.RecordBatch | Lost]:
        with holding(self._lock):
            if stretch not in self._stretches:
                whole = one_range(*self._selection.stretches.bounds[stretch : stretch + 2])
                # A copy, since a few rows may be a view of a far larger chunk.
                self._stretches[stretch] = [
                    chunk if isinstance(chunk, Lost) else chunk.take(np.arange(chunk.num_rows))
                    for chunk in self._selection.read(whole, self._schema, self._context)
                    if chunk.num_rows
                ]
            return self._stretches[stretch]
