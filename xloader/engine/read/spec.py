"""How the sources of a pass are read, and what their reads may take of memory and open files."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakSet

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native.rows import Packer
from xloader.engine.read.scratch import ScratchSpace
from xloader.formats.base import Chunks, width_factor
from xloader.rows.base import OVERLAPS_IN_A_PART, RowSet
from xloader.runtime.threads import Task, ThreadPool
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, bounds_of, cut, lengths_of

_TASK_BYTES = 8 << 20
# A read is worth a seek of its own if it takes this many times as long.
_SEEKS_IN_A_READ, _MIN_SEEKS_IN_A_READ = 16, 2
# Small units are read together, as long as that leaves enough reads to run side by side: local ones, remote ones.
_MAX_UNITS_IN_A_READ = 64
_MIN_READS = {False: 8, True: 64}
_MAX_READS_AT_ONCE = 64
# With fewer narrow columns, or a window that the caches hold, packing costs more than it saves.
_MIN_PACKED_COLUMNS = 4
_MANY_PACKED_COLUMNS = 12  # These repay the copy of more bytes in other columns.
_MIN_PACKED_BYTES = 4 << 20


def pays_to_pack(schema: pa.Schema, row_bytes: int, window_rows: int) -> bool:
    """Whether a shuffle is faster with the narrow columns stored row by row. The other columns are then copied too."""
    widths = [kind.bit_width // 8 for kind in schema.types if pa.types.is_primitive(kind) and kind != pa.null()]
    narrow = [width for width in widths if 1 <= width <= 8]
    is_large = window_rows * row_bytes >= _MIN_PACKED_BYTES
    share = 6 if len(narrow) >= _MANY_PACKED_COLUMNS else 2
    return is_large and len(narrow) >= _MIN_PACKED_COLUMNS and share * sum(narrow) >= row_bytes


class LaneBudget(NamedTuple):
    """The bytes that one lane may take: for each window that is due, for all rows that wait, and of scratch space."""

    window: float
    waiting: int
    scratch: Callable[[], int]


class ReadQueue:
    """The reads of one pass, over all its sources. Those under way take `memory` at most, or there is only one."""

    def __init__(self, pool: ThreadPool, scratch: ScratchSpace, memory: int) -> None:
        self.pool, self.scratch = pool, scratch
        self._memory = self._room = memory
        self._admitted: deque[tuple[Task[None], int]] = deque()
        self._to_await: list[Task[None]] = []
        self._open: WeakSet[Chunks] = WeakSet()

    def submit(self, steps: list[Callable[[], None]], memory: int) -> Task[None]:
        """Runs the steps of one read in turn, once earlier reads have left it room."""
        memory = min(max(memory, self._memory // _MAX_READS_AT_ONCE), self._memory)
        if memory > self._room:
            self._to_await = []
        while memory > self._room:
            task, freed = self._admitted.popleft()
            self._to_await.append(task)
            self._room += freed
        after = self._to_await
        for step in steps:
            after = [self.pool.submit(step, after)]
        self._admitted.append((after[0], memory))
        self._room -= memory
        return after[0]

    def watch(self, chunks: Chunks) -> Chunks:
        self._open.add(chunks)
        return chunks

    def close(self) -> None:
        """Closes the open reads. Tasks that never ran and tracebacks would keep them until a garbage collection."""
        with suppress(KeyError):
            while True:
                with suppress(ValueError):  # A thread is still reading, and will find that the pass has ended.
                    self._open.pop().close()


@dataclass(frozen=True)
class ReadSpec:
    """How to read one source. `read` is its `RowSet.read`, which takes ranges that ascend and do not touch."""

    read: Callable[[Ranges], Chunks]
    row_set: RowSet
    schema: pa.Schema
    row_bytes: int
    overlap_bytes: int
    reader_bytes: int
    seek_rows: Callable[[int], int]  # Takes the ranges in one read.
    is_remote: bool
    packer: Packer | None
    queue: ReadQueue

    @cached_property
    def layout(self) -> object:
        """The schema, as the native modules take it."""
        return self.schema.__arrow_c_schema__()

    @property
    def task_rows(self) -> int:
        """The most that one task reads, so that it never keeps a batch waiting for long."""
        usual = _TASK_BYTES * width_factor(len(self.schema))
        return max(1, max(usual, OVERLAPS_IN_A_PART * self.overlap_bytes) // self.row_bytes)

    @property
    def rows_worth_a_seek(self) -> int:
        return _SEEKS_IN_A_READ * self.seek_rows(1)

    def read_bounds(self, ranges: Ranges) -> NDArray[np.int64]:
        """Divides the rows of ascending `ranges`, end to end, into reads that can run side by side."""
        row_map = self.row_set.row_map
        ranges, _, entry = cut(ranges, row_map.bounds)
        changes = np.flatnonzero(np.diff(row_map.unit[entry], prepend=-1, append=-1))
        edges = bounds_of(lengths_of(ranges))[changes].tolist()  # Where each unit's rows start, and the last stop.
        most_units = min(-(-(len(edges) - 1) // _MIN_READS[self.is_remote]), _MAX_UNITS_IN_A_READ)
        task_rows = self.task_rows
        # More seeks are better than idle threads, as with one large row group.
        share = max(edges[-1] // self.queue.pool.threads, _MIN_SEEKS_IN_A_READ * self.seek_rows(1))
        least_rows = max(task_rows, min(self.rows_worth_a_seek, share))
        # Then a read that ends with a unit seeks in the next one too.
        least_joined = self.rows_worth_a_seek // 2 if self.row_set.crosses_units else 0
        bounds, together = [0], 0
        for start, stop in pairwise(edges):
            if (parts := (stop - start) // least_rows) > 1:
                bounds += [start + (stop - start) * part // parts for part in range(1, parts)]
            together += 1
            rows = stop - bounds[-1]
            if stop == edges[-1] or (rows >= least_joined and (together >= most_units or rows >= task_rows)):
                bounds.append(stop)
                together = 0
        return np.array(bounds, np.int64)
