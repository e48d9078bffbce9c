"""Where a loader stands: where its next pass starts, and how far the latest one got."""

from dataclasses import dataclass

from xloader.plan.schedule import ResumePoint, Schedule

# A loop that is left after this many batches at most is a peek, and uses nothing up.
PEEK_STEPS = 2
_FREE_PEEKS = 2  # In a row. More of them are a program's way of training, and must not see the same rows for ever.


@dataclass
class PassClaim:
    """A pass's hold on the start that it bound. Claims are numbered in turn, and a void one moves nothing."""

    start: ResumePoint
    number: int
    steps: int = 0
    is_open: bool = True


class PassTracker:
    """Follows a loader's passes, to know where the next starts and what the state is.

    A pass that is left early moves the start only for the next claim, so the state still names where it stopped.
    """

    def __init__(self, schedule: Schedule, start: ResumePoint, resumed: bool) -> None:
        self._schedule = schedule
        self._origin = self._start = start
        self._resumed = resumed
        self._only_forward = False
        self._latest: PassClaim | None = None  # The one that the state follows.
        self._counted: PassClaim | None = None  # The unfinished one that the next start follows.
        self._finished: PassClaim | None = None
        self._claims = self._first_valid = self._peeks = 0
        self.changes = 0

    @property
    def start(self) -> ResumePoint:
        """Where the next pass begins."""
        counted = self._counted
        return self._schedule.after_break(counted.start, counted.steps) if counted else self._start

    @property
    def point(self) -> ResumePoint:
        """After the batches handed over so far."""
        return self.point_before(0)

    @property
    def is_amid_a_pass(self) -> bool:
        return self._latest is not None

    def point_before(self, steps: int) -> ResumePoint:
        """As if the last `steps` batches had not been handed over, even if they ended their pass."""
        claim = self._latest or (self._finished if steps else None)
        return self._schedule.after(claim.start, max(0, claim.steps - steps)) if claim else self.start

    def holds(self, claim: PassClaim) -> bool:
        return claim.number >= self._first_valid

    def claim(self) -> PassClaim:
        self._claims += 1
        self.changes += 1
        return PassClaim(self.start, self._claims)

    def hand_over(self, claim: PassClaim, steps: int) -> None:
        is_first, claim.steps = not claim.steps, steps
        if not self.holds(claim):
            return
        self._latest = claim
        self.changes += 1
        if steps > PEEK_STEPS:
            self._counted, self._first_valid, self._peeks = claim, claim.number, 0
        elif is_first:
            self._peeks += 1
        if self._peeks > _FREE_PEEKS:
            self._counted = claim

    def leave(self, claim: PassClaim) -> None:
        """After a peek from within another loop, the state follows that loop again."""
        claim.is_open = False
        self.changes += 1
        if self._latest is claim and self._counted and self._counted.is_open:
            self._latest = self._counted

    def finish(self, claim: PassClaim) -> None:
        if self.holds(claim):
            self._move(self._schedule.next_pass(claim.start))
            self._finished = claim

    def skip(self, claim: PassClaim) -> None:
        """For a pass that was left at an unknown step."""
        if self.holds(claim):
            self._move(self._schedule.skip_passes(claim.start, 1))

    def take_back(self, start: ResumePoint, steps: int) -> None:
        """The latest pass, if it began at `start`, handed its batches over in bundles of which `steps` were taken."""
        if self._counted and self._counted.start == start:
            self._counted.steps = steps

    def go_on_from(self, point: ResumePoint) -> None:
        if point != self.start:
            self._move(point)

    def load(self, point: ResumePoint) -> None:
        self._origin, self._resumed, self._only_forward = point, True, False
        self._move(point)

    def set_epoch(self, epoch: int) -> None:
        number = self._schedule.pass_number
        if self._resumed and epoch < number(self._origin):
            # The caller counts from 0 again after a restart. Once it caught up, it would have epochs read twice.
            self._only_forward = True
        base = self.start if self._only_forward else self._origin
        self.go_on_from(self._schedule.skip_passes(base, max(0, epoch - number(base))))
        # A loop that has fetched ahead from this very start stays valid.
        self._start, self._latest, self._counted, self._peeks = self.start, None, None, 0
        self.changes += 1

    def reschedule(self, schedule: Schedule, start: ResumePoint) -> None:
        """For a job that began after the loader was made. Only a loaded state keeps its lanes."""
        before = self.start
        epoch, self._schedule = self._schedule.pass_number(before), schedule
        if not self._resumed:
            self._origin = start
        self._move(before if self._resumed else schedule.skip_passes(start, epoch))

    def _move(self, start: ResumePoint) -> None:
        self._start, self._latest, self._counted, self._finished = start, None, None, None
        self._first_valid, self._peeks = self._claims + 1, 0
        self.changes += 1
