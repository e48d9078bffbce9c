"""One source during one pass: the readers of its lanes, from epoch to epoch."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from xloader.engine.read.lane import LaneReader
from xloader.engine.read.windows import Window, WindowSlice
from xloader.plan.sharding import LaneRange
from xloader.runtime.threads import Task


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
        self._fits_only_two = fits_only_two
        # By the lane's number in epoch 0. A window lives until the last step that needs it is made.
        self._given: defaultdict[int, WeakSet[Task[Window]]] = defaultdict(WeakSet)
        self._readers: dict[tuple[int, int, int], LaneReader] = {}
        self._in_use: dict[tuple[int, int, int], LaneReader] = {}
        self._put_off: dict[tuple[int, int, int], LaneReader] = {}

    def slices(self, epoch: int, lanes: int, lane_range: LaneRange) -> list[WindowSlice]:
        reader = self._in_use[epoch, lanes, lane_range.lane] = self._reader(epoch, lanes, lane_range.lane)
        slices = reader.slices(lane_range.start, lane_range.stop)
        # Larger requests, such as pools of `bucket`, would leave no time to read ahead.
        if self._fits_only_two and 2 * (lane_range.stop - lane_range.start) <= reader.window_rows:
            self._alive(epoch, lanes, lane_range.lane).update(each.window for each in slices)
        return slices

    def read_ahead(self, rows: float, next_lanes: int, due: Task[Any] | None) -> None:
        """Called after each task's slices are asked for. Each lane will give about `rows` more.

        `due` is the task that the loop waits for next, if no later one holds its windows.
        """
        if self._in_use:
            self.forget_before(min(self._in_use)[0])
        in_use, self._in_use, self._put_off = self._in_use or self._put_off, {}, {}
        for (epoch, lanes, lane), reader in in_use.items():
            after, windows = [], max(1, self._windows_ahead // len(in_use))
            if self._given and (latest := reader.window) and not self._alive(epoch, lanes, lane) <= {latest}:
                # Steps still hold an earlier window, so the next would be a third. If they only wait for reads, the
                # next reads follow without a gap, and just the build waits.
                if latest.done or not (due and due.blockers):
                    self._put_off[epoch, lanes, lane] = reader
                    continue
                after = [due]
            spare = reader.read_ahead(windows, rows, after)
            beyond = rows - (reader.rows - reader.asked)
            if spare and beyond > 0 and lanes == next_lanes:
                self._reader(epoch + 1, lanes, (lane - self._rotation) % lanes).read_ahead(spare, beyond, after)

    def forget_before(self, epoch: int) -> None:
        self._readers = {key: reader for key, reader in self._readers.items() if key[0] >= epoch}

    def _alive(self, epoch: int, lanes: int, lane: int) -> WeakSet[Task[Window]]:
        return self._given[(lane + epoch * self._rotation) % lanes]

    def _reader(self, epoch: int, lanes: int, lane: int) -> LaneReader:
        key = (epoch, lanes, lane)
        if key not in self._readers:
            self._readers[key] = self._open_lane(*key)
        return self._readers[key]
