"""One source during one pass: the readers of its lanes, from epoch to epoch."""

from collections.abc import Callable

from xloader.engine.read.lane import LaneReader
from xloader.engine.read.windows import WindowSlice
from xloader.plan.sharding import LaneRange


class SourceLanes:
    """The open lanes of one source.

    `open_lane` takes an epoch, the number of lanes and a lane. `windows_ahead` is for all lanes together.
    From one epoch to the next, a rank's lanes move back by `rotation`, as those of a mix's source do.
    """

    def __init__(self, open_lane: Callable[[int, int, int], LaneReader], windows_ahead: int, rotation: int) -> None:
        self._open_lane, self._windows_ahead, self._rotation = open_lane, windows_ahead, rotation
        self._readers: dict[tuple[int, int, int], LaneReader] = {}
        self._in_use: dict[tuple[int, int, int], LaneReader] = {}

    def slices(self, epoch: int, lanes: int, lane_range: LaneRange) -> list[WindowSlice]:
        reader = self._in_use[epoch, lanes, lane_range.lane] = self._reader(epoch, lanes, lane_range.lane)
        return reader.slices(lane_range.start, lane_range.stop)

    def read_ahead(self, rows: float, next_lanes: int) -> None:
        """Called after the slices of some steps are asked for. Each lane will give about `rows` more."""
        if not self._in_use:
            return
        in_use, self._in_use = self._in_use, {}
        self.forget_before(min(in_use)[0])
        windows = max(1, self._windows_ahead // len(in_use))
        for (epoch, lanes, lane), reader in in_use.items():
            spare = reader.read_ahead(windows, rows)
            beyond = rows - (reader.rows - reader.asked)
            if spare and beyond > 0 and lanes == next_lanes:
                self._reader(epoch + 1, lanes, (lane - self._rotation) % lanes).read_ahead(spare, beyond)

    def forget_before(self, epoch: int) -> None:
        self._readers = {key: reader for key, reader in self._readers.items() if key[0] >= epoch}

    def _reader(self, epoch: int, lanes: int, lane: int) -> LaneReader:
        key = (epoch, lanes, lane)
        if key not in self._readers:
            self._readers[key] = self._open_lane(*key)
        return self._readers[key]
