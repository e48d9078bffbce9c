"""What every order has: an epoch is dealt to lanes, and a lane gives its rows a window at a time.

A row is known by its number in the stored order of the selected rows.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xloader.utils.ranges import Ranges

MAX_WINDOW_ROWS = 1 << 30


def lane_rows(positions: int, lane: int, lanes: int) -> int:
    """How many of an epoch's first `positions` fall in `lane`. Position p is row `p // lanes` of lane `p % lanes`."""
    return (positions - lane + lanes - 1) // lanes


def rows_before_lane(positions: int, lane: int, lanes: int) -> int:
    """How many of an epoch's first `positions` fall in the lanes before `lane`."""
    return positions // lanes * lane + min(positions % lanes, lane)


def power_of_two_below(number: int) -> int:
    return 1 << (max(1, number).bit_length() - 1)


def scaled(numbers: NDArray[np.int64], factor: Any, divisor: Any, offset: int = 0) -> NDArray[np.int64]:
    """`(numbers * factor + offset) // divisor`, also where the product has more than 63 bits."""
    fits = int(numbers.max(initial=0)) * int(np.max(factor, initial=0)) + offset < 1 << 63
    exact = numbers if fits else numbers.astype(object)
    return ((exact * factor + offset) // divisor).astype(np.int64, copy=False)


class Blocks(NamedTuple):
    """Blocks of rows in no particular order, and the window that each goes to."""

    ranges: Ranges
    windows: NDArray[np.int64]


class Lane(ABC):
    """One lane of one epoch. Any window can be found without those before it."""

    rows: int
    windows: int

    @abstractmethod
    def window_start(self, window: int) -> int: ...

    def window_of(self, row: int) -> int:
        return bisect_right(range(self.windows), row, key=self.window_start) - 1


class StoredLane(Lane):
    """Rows as they are stored, from row `first`. The size of its windows does not change their order."""

    def __init__(self, rows: int, lane: int, lanes: int, window_rows: int) -> None:
        self.first, self.rows = rows_before_lane(rows, lane, lanes), lane_rows(rows, lane, lanes)
        self.windows = -(-self.rows // window_rows)
        self._window_rows = window_rows

    def window_start(self, window: int) -> int:
        return min(self.rows, window * self._window_rows)


class ShuffledLane(Lane):
    """A lane in shuffled order.

    A window takes a block of about `block_rows` from each of many streams, and permutes those rows.
    A stream's blocks for up to `run_blocks` windows in a row lie side by side.
    """

    block_rows: int
    run_blocks: int

    @abstractmethod
    def blocks(self, first: int, stop: int) -> Blocks:
        """The rows of the windows from `first` to `stop`."""

    @abstractmethod
    def blocks_due(self, window: int, depth: int, is_first: bool) -> Blocks:
        """What to read for `window` and those after it, if each stream is read `depth` blocks at a time.

        `depth` is a power of two. Asked for each window from a first one on, this names every row once, and in time.
        """

    @abstractmethod
    def shuffle(self, window: int) -> NDArray[np.uint32]:
        """For each place in the window, which of its rows goes there. They are counted in stored order."""
