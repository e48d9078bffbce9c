"""Strings steps into epochs, and epochs into passes. A pass is one `for` loop over a loader."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from xloader.plan.sharding import StepSharder


@dataclass(frozen=True)
class ResumePoint:
    """A moment between two steps.

    Where passes and epochs differ, it also knows how many passes came before, and how much of this one is done.
    """

    epoch: int
    position: int
    lanes: int
    passes: int = 0
    epochs_in_pass: int = 0
    steps_in_pass: int = 0


class EpochSteps(NamedTuple):
    """The part of a pass that lies in one epoch. `steps` is `None` if it never ends."""

    epoch: int
    position: int
    lanes: int
    steps: int | None


@dataclass(frozen=True)
class Schedule:
    """The steps of a dataset's passes.

    `repeat` is the epochs in a pass, `None` for no end. `lanes`, if given, holds from the next epoch's start.
    """

    sharder: StepSharder
    repeat: int | None
    take: int | None
    lanes: int | None

    def __len__(self) -> int:
        steps = self.steps_left(ResumePoint(0, 0, 1))
        if steps is None:
            raise TypeError("An endless dataset has no len(). Add .take(steps) to give it one.")
        return steps

    @property
    def rows(self) -> int:
        """The rows of a first pass over all ranks. Like `num_rows`, a whole epoch counts a dropped remainder."""
        steps, sharder = len(self), self.sharder
        if self.take is None:
            return (sharder.rows or 0) * (self.repeat or 0)
        end = self._within_pass(ResumePoint(0, 0, 1), steps)
        return end.epoch * (sharder.rows or 0) + end.position

    @property
    def is_seamless(self) -> bool:
        """Whether each pass begins with the step that would have followed the pass before."""
        return self.take is None or self.repeat is None

    def steps_left(self, point: ResumePoint) -> int | None:
        """The steps from `point` to the end of its pass."""
        now, whole = self.sharder.steps_from(point.position), self.sharder.steps_from(0)
        steps = None
        if now is not None and whole is not None:
            if self.repeat is not None:
                steps = now + (self.repeat - 1 - point.epochs_in_pass) * whole
            elif not whole:
                steps = now
        if self.take is None:
            return steps
        allowed = self.take - point.steps_in_pass
        return allowed if steps is None else min(steps, allowed)

    def epochs_of_pass(self, point: ResumePoint) -> Iterator[EpochSteps]:
        left = self.steps_left(point)
        position, lanes = point.position, point.lanes
        for epoch in itertools.count(point.epoch):
            if left == 0:
                return
            steps = self.sharder.steps_from(position)
            if left is not None:
                steps = left if steps is None else min(steps, left)
                left -= steps
            yield EpochSteps(epoch, position, lanes, steps)
            position, lanes = 0, self.lanes or lanes

    def after(self, point: ResumePoint, steps: int) -> ResumePoint:
        """Where `steps` more lead, through as many passes as it takes."""
        left = self.steps_left(point)
        if left is None or steps < left:
            return self._within_pass(point, steps)
        point = self.next_pass(point)
        if not len(self):
            return point
        passes, steps = divmod(steps - left, len(self))
        return self._within_pass(self.skip_passes(point, passes), steps)

    def next_pass(self, point: ResumePoint) -> ResumePoint:
        """After a `take` from an endless stream, that is where this pass stops. Otherwise it is an epoch's start."""
        if self.repeat is not None:
            return ResumePoint(point.epoch + self.repeat - point.epochs_in_pass, 0, self.lanes or point.lanes)
        end = self._within_pass(point, self.steps_left(point) or 0)
        return ResumePoint(end.epoch, end.position, end.lanes, point.passes + 1)

    def after_break(self, point: ResumePoint, steps: int) -> ResumePoint:
        """The start that follows a pass left after `steps`: there on an endless stream, and else the next epoch."""
        if self.repeat is not None:
            return self.next_pass(point)
        end = self._within_pass(point, steps)
        return replace(end, passes=end.passes + (self.take is not None), steps_in_pass=0)

    def skip_passes(self, point: ResumePoint, passes: int) -> ResumePoint:
        """The start of the pass that many after the one that `point` is in."""
        if not passes:
            return point
        if self.repeat is None and self.take is None:
            return ResumePoint(point.epoch + passes, 0, self.lanes or point.lanes)
        start = self.next_pass(point)
        if self.repeat is not None:
            return replace(start, epoch=start.epoch + (passes - 1) * self.repeat)
        end = self._within_pass(start, (passes - 1) * len(self))
        return ResumePoint(end.epoch, end.position, end.lanes, point.passes + passes)

    def pass_number(self, point: ResumePoint) -> int:
        """What `set_epoch` calls the pass that `point` is in."""
        if self.repeat is not None:
            return point.epoch // self.repeat
        return point.epoch if self.take is None else point.passes

    def adopt(self, point: ResumePoint) -> ResumePoint:
        """Fits a point that was saved under another `repeat`, `take`, `lanes` or batch."""
        is_over = not point.position and self.repeat is not None and point.epochs_in_pass >= self.repeat
        return ResumePoint(
            point.epoch,
            point.position,
            point.lanes if point.position else self.lanes or point.lanes,
            point.passes if self.repeat is None and self.take is not None else 0,
            point.epochs_in_pass if point.epochs_in_pass < (self.repeat or 0) else 0,
            point.steps_in_pass if point.steps_in_pass < (self.take or 0) and not is_over else 0,
        )

    def _within_pass(self, point: ResumePoint, steps: int) -> ResumePoint:
        if not steps:
            return point
        if self.take is not None:
            point = replace(point, steps_in_pass=point.steps_in_pass + steps)
        now, whole = self.sharder.steps_from(point.position), self.sharder.steps_from(0)
        if now is None or steps < now:
            return replace(point, position=self.sharder.position_after(point.position, steps))
        epochs, steps = divmod(steps - now, whole) if whole else (0, 0)
        return replace(
            point,
            epoch=point.epoch + 1 + epochs,
            position=self.sharder.position_after(0, steps),
            lanes=self.lanes or point.lanes,
            epochs_in_pass=0 if self.repeat is None else point.epochs_in_pass + 1 + epochs,
        )
