"""One source during one pass: the readers of its lanes, from epoch to epoch."""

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
        self._given: WeakSet[Task[Window]] = WeakSet()  # A window lives until the last step that needs it is made.
        self._readers: dict[tuple[int, int, int], LaneReader] = {}
        self._in_use: dict[tuple[int, int, int], LaneReader] = {}
        self._put_off: dict[tuple[int, int, int], LaneReader] = {}

    def slices(self, epoch: int, lanes: int, lane_range: LaneRange) -> list[WindowSlice]:
        reader = self._in_use[epoch, lanes, lane_range.lane] = self._reader(epoch, lanes, lane_range.lane)
        slices = reader.slices(lane_range.start, lane_range.stop)
        # Two larger requests, such as pools of `bucket`, reach into three windows whatever is read ahead.
        if self._fits_only_two and 2 * (lane_range.stop - lane_range.start) <= reader.window_rows:
            self._given.update(each.window for each in slices)
        return slices

    def read_ahead(self, rows: float, next_lanes: int, due: Task[Any]) -> None:
        """Called after each task's slices are asked for. Each lane will give about `rows` more.

        `due` is the task that the loop waits for next.
        """
        in_use, self._in_use, self._put_off = self._in_use or self._put_off, {}, {}
        if not in_use:
            return
        self.forget_before(min(in_use)[0])
        after = []
        if self._given and not self._given <= (latest := self._latest_windows()):
            # Steps still hold an earlier window, so the next would be a third. If they only wait for reads, the
            # next reads follow without a gap, and just the build waits.
            if not due.blockers or all(window.done for window in latest):
                self._put_off = in_use
                return
            after = [due]
        windows = max(1, self._windows_ahead // len(in_use))
        for (epoch, lanes, lane), reader in in_use.items():
            spare = reader.read_ahead(windows, rows, after)
            beyond = rows - (reader.rows - reader.asked)
            if spare and beyond > 0 and lanes == next_lanes:
                self._reader(epoch + 1, lanes, (lane - self._rotation) % lanes).read_ahead(spare, beyond, after)

    def forget_before(self, epoch: int) -> None:
        self._readers = {key: reader for key, reader in self._readers.items() if key[0] >= epoch}

    def _latest_windows(self) -> set[Task[Window]]:
        """One for each lane, however it moves from epoch to epoch."""
        by_lane = {
            (lane + epoch * self._rotation) % lanes: reader.window
            for (epoch, lanes, lane), reader in sorted(self._readers.items())
            if reader.window
        }
        return set(by_lane.values())

    def _reader(self, epoch: int, lanes: int, lane: int) -> LaneReader:
        key = (epoch, lanes, lane)
        if key not in self._readers:
            self._readers[key] = self._open_lane(*key)
        return self._readers[key]
