"""Has a lane's windows read, a little ahead of need."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from xloader.engine.read.windows import Window, WindowSlice
from xloader.plan.order import Lane
from xloader.runtime.threads import Task


class LaneReader(ABC):
    """Reads one lane of one epoch. Asked for rows in rising order, it holds only the windows from the latest on."""

    def __init__(self, epoch: int, lane: Lane) -> None:
        self._epoch, self._lane = epoch, lane
        self._windows: dict[int, Task[Window]] = {}
        self._current, self._start, self._stop = -1, 0, 0
        self.rows, self.asked = lane.rows, 0

    @property
    def window(self) -> Task[Window] | None:
        """The one that was last asked for."""
        return self._windows.get(self._current)

    @property
    def rows_in_window(self) -> int:
        """Those that `window` has after the rows that were asked for."""
        return self._stop - self.asked

    def slices(self, start: int, stop: int) -> list[WindowSlice]:
        slices = []
        self.asked = stop
        while start < stop:
            if not self._start <= start < self._stop:
                self._move_to(self._lane.window_of(start))
            end = min(stop, self._stop)
            window = self._schedule(self._current)
            slices.append(WindowSlice(self._epoch, window, slice(start - self._start, end - self._start)))
            start = end
        return slices

    def read_ahead(self, windows: int, rows: float, after: Sequence[Task[Any]]) -> int:
        """Starts up to `windows` more that hold any of the next `rows`. Returns how many the lane was short of."""
        for window in range(self._current + 1, min(self._current + 1 + windows, self._lane.windows)):
            if window not in self._windows:
                if self._lane.window_start(window) >= self.asked + rows:
                    return 0
                self._schedule(window, after)
        return max(0, self._current + 1 + windows - self._lane.windows)

    @abstractmethod
    def _submit(self, window: int, after: Sequence[Task[Any]]) -> Task[Window]:
        """Called once for each window, usually for the one after the last. It is built `after` those tasks."""

    def _move_to(self, window: int) -> None:
        # A rank that shares the lane may need nothing of some windows, but their reads also serve later ones.
        if self._current >= 0:
            for passed in range(self._current + 1, window):
                self._schedule(passed)
        self._current = window
        self._start, self._stop = self._lane.window_start(window), self._lane.window_start(window + 1)
        self._windows = {index: task for index, task in self._windows.items() if index >= window}

    def _schedule(self, window: int, after: Sequence[Task[Any]] = ()) -> Task[Window]:
        if window not in self._windows:
            self._windows[window] = self._submit(window, after)
        return self._windows[window]
