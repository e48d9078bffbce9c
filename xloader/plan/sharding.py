"""Divides an epoch's positions among ranks, a step at a time."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Literal, NamedTuple

from xloader.plan.order import lane_rows, rows_before_lane

Remainder = Literal["keep", "drop", "pad"]


class LaneRange(NamedTuple):
    """Rows `start` to `stop` of a lane."""

    lane: int
    start: int
    stop: int


class RankRows(NamedTuple):
    """One rank's rows in some steps: the first `valid` of those in `lane_ranges`, then stand-ins up to `rows`."""

    lane_ranges: list[LaneRange]
    valid: int
    rows: int


@dataclass(frozen=True)
class StepSharder:
    """Cuts an epoch into steps, and gives one rank its part of each.

    `rows` is an epoch's, over all ranks; `None` for a mix, which has no end.
    If "keep" leaves fewer rows than ranks for the last step, the step before lends it enough for one row each.
    """

    rows: int | None
    batch: int
    remainder: Remainder
    rank: int
    world_size: int

    @property
    def step_rows(self) -> int:
        return self.batch * self.world_size

    def steps_from(self, position: int) -> int | None:
        """The steps left in the epoch, which every rank counts alike."""
        if self.rows is None:
            return None
        full, short = divmod(self.rows - position, self.step_rows)
        least = {"keep": self.world_size, "drop": self.step_rows, "pad": 1}[self.remainder]
        return full + (short >= least or self.lent_from(position) > 0)

    def lent_from(self, position: int) -> int:
        """The rows that the epoch's last step borrows. That takes a step before it, with more than a row each."""
        if self.rows is None or self.remainder != "keep" or self.batch == 1:
            return 0
        full, short = divmod(self.rows - position, self.step_rows)
        return self.world_size - short if full and 0 < short < self.world_size else 0

    def position_after(self, position: int, steps: int) -> int:
        """Only for steps before the epoch's last."""
        stop = position + steps * self.step_rows
        return stop - self.lent_from(position) if steps and self._is_near_the_end(stop) else stop

    def unreachable_from(self, position: int) -> int:
        """Rows that "keep" must leave out, because they are too few to give every rank one."""
        if self.rows is None or self.remainder != "keep":
            return 0
        short = (self.rows - position) % self.step_rows
        return short if short < self.world_size and not self.lent_from(position) else 0

    def rank_rows(self, position: int, lanes: int, steps: int = 1) -> RankRows:
        """This rank's part of the `steps` from `position`. Only a single step may be a short one."""
        stop = position + steps * self.step_rows
        if self.rows is not None and stop > self.rows:
            return self._short_step(position, self.rows, lanes)
        if (shortened := self.position_after(position, steps)) < stop:
            return self._short_step(position, shortened, lanes)
        rows = steps * self.batch
        if lanes == self.world_size:
            first = lane_rows(position, self.rank, lanes)
            return RankRows([LaneRange(self.rank, first, first + rows)], rows, rows)
        lane_ranges = []
        for start in range(position, stop, self.step_rows):
            lane_ranges += _sorted_by_lane(start, start + self.step_rows, lanes, self.rank * self.batch, self.batch)
        return RankRows(lane_ranges, rows, rows)

    def _is_near_the_end(self, position: int) -> bool:
        return self.rows is not None and self.rows - position < self.world_size

    def _short_step(self, start: int, stop: int, lanes: int) -> RankRows:
        each, extra = divmod(stop - start, self.world_size)
        valid = each + (self.rank < extra)
        if valid:
            lane_ranges = _sorted_by_lane(start, stop, lanes, self.rank * each + min(self.rank, extra), valid)
        elif start >= self.step_rows:  # The rank's latest row stands in, since it is still at hand.
            lane_ranges = _sorted_by_lane(start - self.step_rows, start, lanes, (self.rank + 1) * self.batch - 1, 1)
        else:
            lane_ranges = _sorted_by_lane(start, stop, lanes, 0, 1)
        return RankRows(lane_ranges, valid, self.batch if self.remainder == "pad" else valid)


def _sorted_by_lane(start: int, stop: int, lanes: int, skip: int, count: int) -> list[LaneRange]:
    """Of the positions from `start` to `stop`, sorted by lane, the `count` that follow the first `skip`."""

    def before(lane: int) -> int:
        return rows_before_lane(stop, lane, lanes) - rows_before_lane(start, lane, lanes)

    lane_ranges = []
    while count:
        lane = bisect_right(range(lanes), skip, key=before) - 1
        first = lane_rows(start, lane, lanes) + skip - before(lane)
        taken = min(count, lane_rows(stop, lane, lanes) - first)
        lane_ranges.append(LaneRange(lane, first, first + taken))
        skip, count = skip + taken, count - taken
    return lane_ranges
