"""One source during one pass: the readers of its lanes, from epoch to epoch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

from xloader.engine.read.lane import LaneReader
from xloader.engine.read.windows import Window, WindowSlice
from xloader.plan.sharding import LaneRange
from xloader.runtime.threads import Task

_LaneKey = tuple[int, int, int]  # An epoch, the number of lanes and a lane.


class _HeldWindows:
    """The windows that each lane gave out, over all epochs. One lives until the last step that needs it is made."""

    def __init__(self, rotation: int) -> None:
        self._rotation = rotation
        self._by_lane: defaultdict[int, WeakSet[Task[Window]]] = defaultdict(WeakSet)

    def of(self, epoch: int, lanes: int, lane: int) -> WeakSet[Task[Window]]:
        return self._by_lane[(lane + epoch * self._rotation) % lanes]


class SourceLanes:
    """The open lanes of one source.

    `open_lane` takes an epoch, the number of lanes and a lane. `windows_ahead` is for all lanes together.
    From one epoch to the next, a rank's lanes move back by `rotation`, as those of a mix's source do.
    With `fits_only_two`, a lane has no memory for a third window.
    """

    def __init__(
        self, open_lane: Callable[[int, int, int], LaneReader], windows_ahead: int, rotation: int, fits_only_two: bool
    ) -> None:
        self._open_lane, self._windows_ahead, self._rotation = open_lane, windows_ahead, rotation
        self._held = _HeldWindows(rotation) if fits_only_two else None
        self._readers: dict[_LaneKey, LaneReader] = {}
        self._in_use: dict[_LaneKey, LaneReader] = {}
        self._full: dict[_LaneKey, LaneReader] = {}  # They hold two windows, so their reading ahead is put off.

    def slices(self, epoch: int, lanes: int, lane_range: LaneRange) -> list[WindowSlice]:
        key = (epoch, lanes, lane_range.lane)
        reader = self._in_use[key] = self._reader(key)
        slices = reader.slices(lane_range.start, lane_range.stop)
        if self._held:
            self._held.of(*key).update(each.window for each in slices)
        return slices

    def has_room(self, rows: int) -> bool:
        """Whether each lane can give so many more rows without starting a third window."""
        return all(rows <= reader.rows_in_window for reader in self._full.values())

    def read_ahead(self, rows: float, next_lanes: int, due: Task[Any] | None) -> None:
        """Called after each task's slices are asked for. Each lane will give about `rows` more.

        `due` is the task that the loop waits for next, if no later one holds its windows.
        """
        if self._in_use:
            self.forget_before(min(self._in_use)[0])
        in_use, self._in_use, self._full = self._in_use or self._full, {}, {}
        windows = max(1, self._windows_ahead // max(1, len(in_use)))
        for key, reader in in_use.items():
            if not (self._held and (latest := reader.window)) or self._held.of(*key) <= {latest}:
                self._start(key, reader, rows, next_lanes, windows)
            elif due and due.blockers and not latest.done:
                # The steps only wait for reads. So the next reads follow without a gap, and just the build waits.
                self._start(key, reader, rows, next_lanes, windows, [due])
            else:
                self._full[key] = reader

    def forget_before(self, epoch: int) -> None:
        self._readers = {key: reader for key, reader in self._readers.items() if key[0] >= epoch}

    def _start(
        self,
        key: _LaneKey,
        reader: LaneReader,
        rows: float,
        next_lanes: int,
        windows: int,
        after: Sequence[Task[Any]] = (),
    ) -> None:
        """Starts a lane's next windows, which may lie in the next epoch."""
        epoch, lanes, lane = key
        spare = reader.read_ahead(windows, rows, after)
        beyond = rows - (reader.rows - reader.asked)
        if spare and beyond > 0 and lanes == next_lanes:
            self._reader((epoch + 1, lanes, (lane - self._rotation) % lanes)).read_ahead(spare, beyond, after)

    def _reader(self, key: _LaneKey) -> LaneReader:
        if key not in self._readers:
            self._readers[key] = self._open_lane(*key)
        return self._readers[key]
