"""The loader behind every facade: passes, epochs and state."""

from __future__ import annotations

import copy
import time
import weakref
from collections.abc import Generator, Mapping
from typing import Any, Generic, TypeVar

from xloader.engine.checks import check_loop, warn_of_settings
from xloader.engine.observer import current_observer
from xloader.engine.passes import Item, NextPassReads, Pass, StepStride, ToItems
from xloader.engine.planning import count_rows, schedule_for, shuffles_for, start_of, state_at
from xloader.engine.prefetch import PrefetchLimit
from xloader.engine.recipe import Recipe
from xloader.engine.snapshots import check_ranks_agree, resumed
from xloader.engine.stages import Stages
from xloader.engine.stats import Stats, StatsCounter
from xloader.engine.tracker import PassTracker
from xloader.plan.schedule import Schedule
from xloader.runtime.ranks import ALONE, find_job, require_job
from xloader.utils.arguments import whole_number

_AnyLoader = TypeVar("_AnyLoader", bound="Loader[Any]")


class Loader(Generic[Item]):
    """What you loop over for batches. Each pass is the next [epoch](distributed.md#epochs).

    Its threads run only during a pass. From its second pass on, it also reads the first window of the next, and holds
    that until then or until `close()`.
    """

    _next_reads: NextPassReads | None
    _takes_bytes = False  # Whether `to_items` can take text as `bytes`.

    def __init__(self, recipe: Recipe, to_items: ToItems[Item], *, keep_arrow: bool = False) -> None:
        self._recipe, self._to_items, self._keep_arrow = recipe, to_items, keep_arrow
        self._prepare()
        self._job = find_job(recipe.shard.job) if recipe.shard else None
        self._schedule = schedule_for(recipe, self._job.placement if self._job else ALONE)
        self._prefetch = PrefetchLimit(recipe)
        self._shuffles = shuffles_for(recipe)
        self._tracker = PassTracker(self._schedule, start_of(recipe, self._schedule), recipe.saved_state is not None)
        self._counter = _counter_for(recipe)
        self._has_warned = False

    def __len__(self) -> int:
        """The batches in a whole pass, as trainers expect. After a resume, the first pass is just shorter."""
        return len(self._current_schedule())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Item, None, None]:
        return self._iterate(StepStride())

    def state_dict(self) -> dict[str, Any]:
        """The state after the batches handed over so far: a dict for JSON, the same on every rank.

        Prefetched batches do not count. After an epoch's last batch, it names the next epoch's start. Store it whole.
        You may read its `epoch`; its `position`, the rows of that epoch that all ranks together have had; its `lanes`;
        and its [`version` and `order`](compatibility.md#stored-formats).
        """
        self._current_schedule()
        return state_at(self._recipe, self._schedule, self._tracker.point, self._shuffles)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, as `Dataset.resume` does.

        If that is on another snapshot of a table, `len()` is then that snapshot's, and `stats()` start afresh.
        """
        recipe, saved_state = resumed(self._recipe, state)
        self._change_rows(recipe)
        self._shuffles = shuffles_for(self._recipe, saved_state)
        self._tracker.load(self._schedule.adopt(saved_state.point))

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch, from its start.

        It never goes back behind a loaded state, so a trainer that counts from 0 after a restart repeats nothing.
        """
        self._current_schedule()
        self._tracker.set_epoch(whole_number(epoch, "set_epoch's epoch", 0))

    def stats(self) -> Stats:
        """Totals since the loader was made, for this rank."""
        return self._counter.report(sum(source.context.bytes_read for source in self._stages.sources))

    def close(self) -> None:
        """Stops a pass under way and a map's processes, and frees the rows that are held. The loader can be used again.

        The end of a `with` block calls it.
        """
        next_reads, self._next_reads = self._next_reads, None
        if next_reads:
            next_reads.pipeline.close()
        for running in list(self._passes):
            running.stop()
        self._stages.close()

    def __enter__(self) -> Loader[Item]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        own = ("_stages", "_passes", "_next_reads")
        return {name: value for name, value in self.__dict__.items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        count_rows(self._recipe)  # Large counts are mapped from the cache, and do not travel.
        self._prepare()

    def _prepare(self) -> None:
        self._stages = Stages(self._recipe, self._keep_arrow, self._takes_bytes)
        self._passes: weakref.WeakSet[Pass[Item]] = weakref.WeakSet()
        self._next_reads = None
        self._has_finished = False

    def _change_rows(self, recipe: Recipe) -> None:
        """Goes over to the same recipe on other snapshots. A position in them is still to be loaded."""
        if recipe is self._recipe:
            return
        schedule = schedule_for(recipe, self._job.placement if self._job else ALONE)
        self.close()
        self._recipe, self._schedule, self._shuffles = recipe, schedule, shuffles_for(recipe)
        self._prepare()
        self._prefetch, self._counter = PrefetchLimit(recipe), _counter_for(recipe)
        self._tracker.load(start := start_of(recipe, schedule))
        self._tracker.reschedule(schedule, start)

    def _check_ranks(self) -> None:
        check_ranks_agree(self._recipe, self._schedule.sharder.world_size, is_resumed=self._tracker._resumed)

    def _current_schedule(self) -> Schedule:
        """A trainer may start the job after it is handed the loader, so `shard()` looks for it again each time."""
        self._job = require_job(self._job) if self._recipe.shard else None
        if self._job and self._job.placement != (self._schedule.sharder.rank, self._schedule.sharder.world_size):
            self._schedule = schedule_for(self._recipe, self._job.placement)
            self._tracker.reschedule(self._schedule, start_of(self._recipe, self._schedule))
        return self._schedule

    def _loop_apart(self) -> Generator[Item, None, None]:
        """A loop that moves this loader on, but leaves it no rows read ahead and no processes."""
        self._current_schedule()
        return iter(copy.copy(self))

    def _peek(self: _AnyLoader) -> _AnyLoader:
        """A double whose loops leave this loader's position alone, even if they reach the end."""
        self._current_schedule()
        double = copy.copy(self)
        double._tracker = copy.deepcopy(self._tracker)
        return double

    def _iterate(self, stride: StepStride, to_items: ToItems[Item] | None = None) -> Generator[Item, None, None]:
        schedule, tracker, counter = self._current_schedule(), self._tracker, self._counter
        check_loop(self._recipe, schedule, tracker.start)
        self._check_ranks()
        if not self._has_warned:
            self._has_warned = True
            warn_of_settings(self._recipe, schedule, tracker.start)
        to_items = to_items or self._to_items
        if observer := current_observer():
            to_items = observer.begin(self._recipe, schedule, tracker.start, to_items)
        claim = tracker.claim()
        # A loader that is in its second loop will probably have a third. One that loops once reads nothing in vain.
        ahead, self._next_reads = (self._next_reads, self._has_finished), None
        running = Pass(self._stages, schedule, self._shuffles, claim.start, to_items, stride, self._prefetch, *ahead)
        del ahead
        self._passes.add(running)
        try:
            mark = time.perf_counter()
            while True:
                asked = time.perf_counter()
                ready = running.next()
                now = time.perf_counter()
                counter.wait_seconds += now - asked
                counter.elapsed_seconds += now - mark
                mark = now
                if ready is None:
                    return tracker.finish(claim)
                count = len(ready.items)
                steps, rows = ready.steps // count, len(ready.files) // count
                for number, item in enumerate(map(observer.hand_over, ready.items) if observer else ready.items, 1):
                    tracker.hand_over(claim, ready.first + number * steps)
                    counter.hand_over(ready.files, number * rows, steps)
                    # A trainer that knows the length never asks for more, so the pass ends with its last batch.
                    if ready.is_last and number == count:
                        self._next_reads, self._has_finished = running.finish(), True
                        tracker.finish(claim)
                        yield item
                        return
                    yield item
        finally:
            tracker.leave(claim)
            running.stop()


def _counter_for(recipe: Recipe) -> StatsCounter:
    return StatsCounter([file for source in recipe.sources for file in source.layout.reader.files])
