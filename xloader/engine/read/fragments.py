"""Sorts the rows of a read into fragments, one for each window that they go to, and keeps those until it is built."""

import threading
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from xloader._native.rows import ChunkedRows, OwnedBatch, copy
from xloader.columns.buffers import export, used_bytes
from xloader.engine.read.scratch import ScratchSlot, ScratchSpace
from xloader.engine.read.spec import LaneBudget, ReadSpec
from xloader.formats.base import LostRows
from xloader.plan.order import Blocks
from xloader.utils.ranges import Ranges, bounds_of, lengths_of, merged, one_range, ranges_of, runs_of

Chunk: TypeAlias = pa.RecordBatch | LostRows

# Each column of a fragment costs some hundred bytes, so small chunks are joined.
_COLUMN_OVERHEAD = 320
_MIN_COLUMN_BYTES = 4 << 10
_FRAGMENT_BYTES = 2 << 20
MAX_UNSORTED_BYTES = 16 << 20


class HeldFragment(NamedTuple):
    """Rows of one window, in memory. Lost rows have no `capsule`."""

    ranges: Ranges
    nbytes: int
    capsule: object | None


class SpilledFragment(NamedTuple):
    """Rows of one window, in the scratch file."""

    ranges: Ranges
    nbytes: int
    slot: ScratchSlot


class DroppedFragment(NamedTuple):
    """Rows that found no room anywhere, and must be read again."""

    ranges: Ranges
    nbytes: int

    def read_again(self, spec: ReadSpec) -> list[HeldFragment]:
        store = FragmentStore.unbounded(spec)
        sorter = FragmentSorter(spec, Blocks(self.ranges, np.zeros(len(self.ranges), np.int64)), store)
        for chunk in spec.read(merged(self.ranges)):
            sorter.add(chunk)
        sorter.flush()
        return load(store.take(0), spec)


Fragment: TypeAlias = HeldFragment | SpilledFragment | DroppedFragment


def load(fragments: Sequence[Fragment], spec: ReadSpec) -> list[HeldFragment]:
    """The same rows in memory, in the same order."""
    capsules = iter(spec.queue.scratch.get([each.slot for each in fragments if isinstance(each, SpilledFragment)]))
    held = []
    for fragment in fragments:
        if isinstance(fragment, SpilledFragment):
            held.append(HeldFragment(fragment.ranges, fragment.nbytes, next(capsules)))
        else:
            held += fragment.read_again(spec) if isinstance(fragment, DroppedFragment) else [fragment]
    return held


class _Copy(NamedTuple):
    """Rows of one window that have yet to get a place."""

    window: int
    ranges: Ranges
    nbytes: int
    rows: OwnedBatch


class FragmentStore:
    """The fragments of one lane. Those that its budget has no memory for go to the scratch file."""

    def __init__(self, budget: LaneBudget, scratch: ScratchSpace) -> None:
        self._budget, self._scratch = budget, scratch
        self._fragments: defaultdict[int, list[Fragment]] = defaultdict(list)
        self._held: defaultdict[int, int] = defaultdict(int)
        self._latest_due, self._waiting = -1, 0
        self._lock = threading.Lock()

    @classmethod
    def unbounded(cls, spec: ReadSpec) -> "FragmentStore":
        store = cls(LaneBudget(float("inf"), 0, int), spec.queue.scratch)
        store.mark_due(0)
        return store

    def mark_due(self, window: int) -> None:
        """From now on the window has memory of its own. Windows fall due one after another."""
        with self._lock:
            self._latest_due = window
            self._waiting -= self._held[window]

    def reserve(self, window: int, nbytes: int) -> bool:
        with self._lock:
            if window > self._latest_due:
                if self._waiting + nbytes > self._budget.waiting:
                    return False
                self._waiting += nbytes
            elif self._held[window] + nbytes > self._budget.window:
                return False
            self._held[window] += nbytes
            return True

    def add(self, window: int, fragment: Fragment) -> None:
        with self._lock:
            self._fragments[window].append(fragment)

    def add_copies(self, copies: Sequence[_Copy]) -> None:
        left = []
        for each in copies:
            if self.reserve(each.window, each.nbytes):
                self.add(each.window, HeldFragment(each.ranges, each.nbytes, each.rows.capsule()))
            else:
                left.append(each)
        slots = self._scratch.put([each.rows for each in left]) if left else []
        for (window, ranges, nbytes, rows), slot in zip(left, slots, strict=True):
            if slot:
                self.add(window, SpilledFragment(ranges, nbytes, slot))
            elif window > self._latest_due:
                self.add(window, DroppedFragment(ranges, nbytes))
            else:
                self.add(window, HeldFragment(ranges, nbytes, rows.capsule()))

    def take(self, window: int) -> list[Fragment]:
        with self._lock:
            self._held.pop(window, None)
            return self._fragments.pop(window, [])


class FragmentSorter:
    """Cuts the chunks of a read of ascending `blocks` into fragments.

    With `borrows`, a chunk is kept as it is even if it is a view of far more.
    """

    def __init__(self, spec: ReadSpec, blocks: Blocks, store: FragmentStore, borrows: bool = False) -> None:
        self._spec, self._blocks, self._store, self._borrows = spec, blocks, store, borrows
        # Memory views, since NumPy gives up the GIL even for a search of a few numbers, and must then wait for it.
        self._offsets, self._windows = bounds_of(lengths_of(blocks.ranges)).data, blocks.windows.data
        window_count = max(self._windows) - min(self._windows) + 1
        self._max_bytes = min(_FRAGMENT_BYTES * window_count, MAX_UNSORTED_BYTES)
        self._overhead = _COLUMN_OVERHEAD * (len(spec.schema) + 1)
        self._capsules: list[object] = []
        self._sorted = self._bytes = 0
        self.rows = 0

    def add(self, chunk: Chunk) -> None:
        if isinstance(chunk, LostRows):
            self.flush()
            self.rows += chunk.num_rows
            for window, ranges, _ in self._sort():
                self._store.add(window, HeldFragment(ranges, 0, None))
        elif chunk.num_rows:
            size = chunk.get_total_buffer_size()
            if self._keeps_whole(chunk, size):
                self.flush()
                self.rows += chunk.num_rows
                ((window, ranges, _),) = self._sort()
                self._store.add(window, HeldFragment(ranges, size + self._overhead, export(chunk)))
                return
            self._capsules.append(export(chunk))
            self.rows += chunk.num_rows
            self._bytes += size + self._overhead
            if self._bytes >= self._max_bytes:
                self.flush()

    def flush(self) -> None:
        if not self._capsules:
            return
        rows, parts = ChunkedRows(self._capsules), self._sort()
        # Small fragments are made several at a time, so that the GIL is seldom given up.
        together = max(1, len(parts) * _FRAGMENT_BYTES // self._bytes)
        self._capsules, self._bytes = [], 0
        for first in range(0, len(parts), together):
            windows, ranges, places = zip(*parts[first : first + together], strict=True)
            made = copy(self._spec.layout, rows, places, self._spec.packer)
            sizes = [each.nbytes + self._overhead for each in made]
            self._store.add_copies(list(map(_Copy, windows, ranges, sizes, made)))

    def _keeps_whole(self, chunk: pa.RecordBatch, size: int) -> bool:
        if self._spec.packer or size < _MIN_COLUMN_BYTES * chunk.num_columns:
            return False
        windows = set(self._windows[self._reach(self.rows, self.rows + chunk.num_rows)])
        if len(windows) > 1:
            return False
        # The estimate comes first, since Arrow is slow to count.
        is_as_planned = 4 * size <= 5 * len(chunk) * self._spec.row_bytes
        if not (self._borrows or is_as_planned or 4 * size <= 5 * used_bytes(chunk)):
            return False
        return self._store.reserve(windows.pop(), size + self._overhead)

    def _reach(self, start: int, stop: int) -> slice:
        """The blocks that hold the read's rows from `start` to `stop`."""
        return slice(bisect_right(self._offsets, start) - 1, bisect_left(self._offsets, stop))

    def _sort(self) -> list[tuple[int, Ranges, Ranges]]:
        """For each window that the rows since the last call go to: their numbers, and their places among those rows."""
        start, stop, self._sorted = self._sorted, self.rows, self.rows
        reach = self._reach(start, stop)
        ranges = self._blocks.ranges[reach].copy()
        ranges[0, 0] += start - self._offsets[reach.start]
        ranges[-1, 1] -= self._offsets[reach.stop] - stop
        if len(set(self._windows[reach])) == 1:
            return [(self._windows[reach.start], ranges, one_range(0, stop - start))]
        bounds, windows = bounds_of(lengths_of(ranges)), self._blocks.windows[reach]
        places, by_window = ranges_of(bounds[:-1], bounds[1:]), np.argsort(windows, kind="stable")
        groups = (by_window[run] for run in runs_of(windows[by_window]))
        return [(int(windows[group[0]]), ranges[group], places[group]) for group in groups]
