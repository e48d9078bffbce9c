"""Which shuffle holds for each source in each epoch. After a resume, the saved one holds for what it has begun."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xloader.plan.blend import SOURCE_EPOCHS, Blend
from xloader.plan.order import lane_rows
from xloader.plan.order1 import BlockShuffle
from xloader.plan.schedule import Point
from xloader.plan.shuffle import Shuffle
from xloader.plan.steps import Span

FOR_EVER = 1 << 62
_CYCLE_ERROR = 4  # No source of order 1 is as many rows behind its share.


class Era(NamedTuple):
    first_epoch: int
    shuffle: Shuffle | BlockShuffle


class Cycled(NamedTuple):
    """In one epoch of a mix, order 1 chooses the sources of the first `rows` of each lane."""

    epoch: int
    rows: int


@dataclass(frozen=True)
class Mixings:
    """The eras of each source, the first from epoch 0. One that is not shuffled has none."""

    eras: tuple[tuple[Era, ...], ...]
    cycled: Cycled | None = None

    @classmethod
    def fresh(cls, shuffles: Sequence[Shuffle | None]) -> "Mixings":
        return cls(tuple((Era(0, shuffle),) if shuffle else () for shuffle in shuffles))

    def shuffle_in(self, source: int, epoch: int) -> Shuffle | BlockShuffle | None:
        return next((era.shuffle for era in reversed(self.eras[source]) if era.first_epoch <= epoch), None)

    def cycled_in(self, epoch: int) -> int:
        return self.cycled.rows if self.cycled and self.cycled.epoch == epoch else 0

    def continued(self, shuffle: Shuffle | None, point: Point) -> "Mixings":
        """For a single dataset: these mixings through the epoch that `point` is within, and then `shuffle`."""
        return Mixings((_followed(self.eras[0], shuffle, point.epoch + bool(point.position)),))

    def continued_mix(
        self, shuffles: Sequence[Shuffle | None], point: Point, shares: Sequence[int], seed: int, rows: Sequence[int]
    ) -> "Mixings":
        """These mixings until each source has finished the lap that it is in at `point`, and then `shuffles`."""
        cycled = self.cycled if self.cycled and self.cycled.epoch == point.epoch and point.position else None
        ends_cycle = cycled is not None and cycled.rows == FOR_EVER
        if not ends_cycle and all(map(_stays, self.eras, shuffles)):
            return Mixings(self.eras, cycled)
        laps = _laps_begun(Blend(shares, seed, point.lanes, self.cycled_in(point.epoch)), point, rows)
        if ends_cycle:
            due = (
                (lap * own // point.lanes + _CYCLE_ERROR) * sum(shares) // share
                for lap, own, share in zip(laps, rows, shares, strict=True)
                if share
            )
            cycled = Cycled(point.epoch, min(max(due), FOR_EVER - 1))
        firsts = (point.epoch * SOURCE_EPOCHS + lap for lap in laps)
        return Mixings(tuple(map(_followed, self.eras, shuffles, firsts)), cycled)


def _stays(eras: tuple[Era, ...], wanted: Shuffle | None) -> bool:
    """Only another `memory` ends a saved shuffle. Other columns would have other sizes, but keep the order."""
    return wanted is None or (isinstance(latest := eras[-1].shuffle, Shuffle) and latest.memory == wanted.memory)


def _followed(eras: tuple[Era, ...], wanted: Shuffle | None, first_epoch: int) -> tuple[Era, ...]:
    if wanted is None or _stays(eras, wanted):
        return eras
    return (*(era for era in eras if era.first_epoch < first_epoch), Era(first_epoch, wanted))


def _laps_begun(blend: Blend, point: Point, rows: Sequence[int]) -> list[int]:
    laps = [int(point.position > 0)] * len(rows)
    for lane in range(min(point.lanes, point.position)):
        done = lane_rows(point.position, lane, point.lanes)
        for source, taken, _ in blend.split(Span(lane, done, done)):
            if taken:
                laps[source] = max(laps[source], ((taken - 1) * point.lanes + lane) // rows[source] + 1)
    return laps
