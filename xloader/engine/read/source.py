"""One source during one pass: the readers of its lanes, from epoch to epoch."""

from collections.abc import Callable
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

    def slices(self, epoch: int, lanes: int, lane_range: LaneRange) -> list[WindowSlice]:
        reader = self._in_use[epoch, lanes, lane_range.lane] = self._reader(epoch, lanes, lane_range.lane)
        slices = reader.slices(lane_range.start, lane_range.stop)
        if self._fits_only_two:
            self._given.update(each.window for each in slices)
        return slices

    def read_ahead(self, rows: float, next_lanes: int, is_starved: bool) -> None:
        """Called after the slices of some steps are asked for. Each lane will give about `rows` more.

        `is_starved` tells that the loop's next step waits for a window.
        """
        if not self._in_use:
            return
        in_use, self._in_use = self._in_use, {}
        self.forget_before(min(in_use)[0])
        if self._given and self._must_wait_for_room(is_starved):
            return
        windows = max(1, self._windows_ahead // len(in_use))
        for (epoch, lanes, lane), reader in in_use.items():
            spare = reader.read_ahead(windows, rows)
            beyond = rows - (reader.rows - reader.asked)
            if spare and beyond > 0 and lanes == next_lanes:
                self._reader(epoch + 1, lanes, (lane - self._rotation) % lanes).read_ahead(spare, beyond)

    def forget_before(self, epoch: int) -> None:
        self._readers = {key: reader for key, reader in self._readers.items() if key[0] >= epoch}

    def _must_wait_for_room(self, is_starved: bool) -> bool:
        """Steps that are slow to make hold an earlier window, so the next would be a third.

        Reads that are slower still go on: the earlier window is gone before they have taken much.
        """
        latest = {reader.window for reader in self._readers.values() if reader.window}
        return not self._given <= latest and not (is_starved and any(not window.done for window in latest))

    def _reader(self, epoch: int, lanes: int, lane: int) -> LaneReader:
        key = (epoch, lanes, lane)
        if key not in self._readers:
            self._readers[key] = self._open_lane(*key)
        return self._readers[key]
