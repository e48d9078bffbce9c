"""The order of `bucket`: within each pool of steps, every lane deals its rows to the steps by their length.

That only moves rows within a lane, so positions keep their meaning on any number of ranks.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xloader._native.rows import permutation
from xloader.plan.keys import key_for
from xloader.plan.order import lane_rows
from xloader.plan.sharding import LaneRange, StepSharder


class Pool(NamedTuple):
    """The positions from `start` to `stop`, which are sorted together and cut into steps of `step_rows`."""

    start: int
    stop: int
    step_rows: int

    def part_of(self, lane: int, lanes: int) -> LaneRange:
        return LaneRange(lane, lane_rows(self.start, lane, lanes), lane_rows(self.stop, lane, lanes))

    def order(self, lengths: NDArray[np.int64], lane: int, lanes: int, key: int) -> NDArray[np.int64]:
        """For each place in a lane's part, which of its rows goes there. A step has the same turn in every lane."""
        edges = np.arange(self.start, self.stop + 1, self.step_rows)
        sizes = np.diff(lane_rows(edges, lane, lanes))  # type: ignore[arg-type]
        shortest_first = permutation(len(sizes), key_for("pool", key, self.start))
        steps = np.empty(len(lengths), np.int64)
        steps[np.argsort(lengths, kind="stable")] = np.repeat(shortest_first, sizes[shortest_first])
        return np.argsort(steps, kind="stable")


class PoolStart(NamedTuple):
    """Where a run was resumed, and the pool that was under way there."""

    epoch: int
    position: int
    begun: Pool | None


@dataclass(frozen=True)
class Pools:
    """Cuts epochs into pools of so many `steps`.

    After a resume, the pool that was begun is finished as it was. New ones begin with the first step after it.
    Rows that are in no full step are not sorted, so that their length never decides whether they are dropped.
    """

    steps: int
    sharder: StepSharder
    resumed: PoolStart | None

    def holding(self, epoch: int, position: int) -> Pool:
        """The pool with this position. Rows that are not sorted form a pool of one step."""
        step, rows, origin = self.sharder.step_rows, self.sharder.rows, 0
        if self.resumed and self.resumed.epoch == epoch:
            _, origin, begun = self.resumed
            if begun and begun.start <= position < begun.stop:
                return begun
            free = begun.stop if begun else origin
            origin += -(-(free - origin) // step) * step
            if position < origin:  # A rank's stand-in may lie before the state.
                return _unsorted(free, min(origin, rows or origin)) if position >= free else _unsorted(position)
        start = position - (position - origin) % (self.steps * step)
        if rows is None:
            return Pool(start, start + self.steps * step, step)
        tail = rows - (rows - origin) % step
        return Pool(start, min(start + self.steps * step, tail), step) if position < tail else _unsorted(tail, rows)

    def begun_at(self, epoch: int, position: int) -> Pool | None:
        """The pool that a state must record."""
        pool = self.holding(epoch, position) if position else None
        return pool if pool and pool.start < position and pool.stop - pool.start > pool.step_rows else None


def _unsorted(start: int, stop: int | None = None) -> Pool:
    stop = start + 1 if stop is None else stop
    return Pool(start, stop, stop - start)
