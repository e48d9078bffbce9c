"""The loader behind every facade: passes, epochs and state."""

from __future__ import annotations

import copy
import time
import weakref
from collections.abc import Generator, Mapping
from typing import Any, Generic, TypeVar

from xloader.arguments import whole_number
from xloader.engine.passes import HeadStart, Item, Pass, Present, Stride
from xloader.engine.pipeline import Pipeline, schedule_for, start_of
from xloader.engine.prefetch import PrefetchLimit
from xloader.engine.progress import Progress
from xloader.engine.shuffles import mixings_for
from xloader.engine.stats import Stats, Tally
from xloader.engine.surprises import check_loop, warn_of_surprises
from xloader.plan.schedule import Schedule
from xloader.plan.state import read_state, write_state
from xloader.ranks import ALONE, find_job, require_job
from xloader.recipe import Recipe

_AnyLoader = TypeVar("_AnyLoader", bound="Loader[Any]")


class Loader(Generic[Item]):
    """Iterates over a dataset, an epoch for each loop. Threads run only during a loop."""

    _head_start: HeadStart | None
    _takes_strings = False  # Whether `present` can take a column of `Strings`.

    def __init__(self, recipe: Recipe, present: Present[Item], *, keep_arrow: bool = False) -> None:
        self._recipe, self._present, self._keep_arrow = recipe, present, keep_arrow
        self._prepare()
        self._job = find_job(recipe.shard.job) if recipe.shard else None
        self._schedule = schedule_for(recipe, self._job.placement if self._job else ALONE)
        self._prefetch = PrefetchLimit(recipe)
        self._mixings = mixings_for(recipe)
        self._progress = Progress(self._schedule, start_of(recipe, self._schedule), recipe.resumption is not None)
        self._tally = Tally([file.url for source in recipe.inputs for file in source.layout.source.files])
        self._has_warned = False

    def __len__(self) -> int:
        """The batches in a whole pass, also after a resume."""
        return len(self._current_schedule())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Item, None, None]:
        return self._iterate(Stride())

    def state_dict(self) -> dict[str, Any]:
        """The state after the batches handed over so far: JSON-ready, and the same on every rank."""
        self._current_schedule()
        return write_state(self._recipe.identity, self._progress.point, self._mixings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from `state`."""
        resumption = read_state(self._recipe.identity, state)
        self._mixings = mixings_for(self._recipe, resumption)
        self._progress.load(self._schedule.adopt(resumption.point))

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop the one with this number, but never goes back behind a loaded state."""
        self._current_schedule()
        self._progress.set_epoch(whole_number(epoch, "set_epoch's epoch", 0))

    def stats(self) -> Stats:
        """Totals since the loader was made, for this rank."""
        return self._tally.report(sum(context.bytes_read for context in self._pipeline.contexts))

    def close(self) -> None:
        """Stops any loop under way and a map's processes, and frees rows read ahead. The loader can be used again."""
        head_start, self._head_start = self._head_start, None
        if head_start:
            head_start.assembler.close()
        for running in list(self._passes):
            running.stop()
        self._pipeline.close()

    def __enter__(self) -> Loader[Item]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        own = ("_pipeline", "_passes", "_head_start")
        return {name: value for name, value in self.__dict__.items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._prepare()

    def _prepare(self) -> None:
        self._pipeline = Pipeline(self._recipe, self._keep_arrow, self._takes_strings)
        self._passes: weakref.WeakSet[Pass[Item]] = weakref.WeakSet()
        self._head_start = None
        self._has_finished = False

    def _current_schedule(self) -> Schedule:
        """A trainer may start the job after it is handed the loader, so `shard()` looks for it again each time."""
        self._job = require_job(self._job) if self._recipe.shard else None
        if self._job and self._job.placement != (self._schedule.dealer.rank, self._schedule.dealer.world_size):
            self._schedule = schedule_for(self._recipe, self._job.placement)
            self._progress.reschedule(self._schedule, start_of(self._recipe, self._schedule))
        return self._schedule

    def _loop_apart(self) -> Generator[Item, None, None]:
        """A loop that moves this loader on, but leaves it no rows read ahead and no processes."""
        self._current_schedule()
        return iter(copy.copy(self))

    def _peek(self: _AnyLoader) -> _AnyLoader:
        """A double whose loops leave this loader's position alone, even if they reach the end."""
        self._current_schedule()
        double = copy.copy(self)
        double._progress = copy.deepcopy(self._progress)
        return double

    def _iterate(self, stride: Stride, present: Present[Item] | None = None) -> Generator[Item, None, None]:
        schedule, progress, tally = self._current_schedule(), self._progress, self._tally
        check_loop(self._recipe, schedule, progress.start)
        if not self._has_warned:
            self._has_warned = True
            warn_of_surprises(self._recipe, schedule, progress.start)
        claim = progress.claim()
        # A loader that is in its second loop will probably have a third. One that loops once reads nothing in vain.
        ahead, self._head_start = (self._head_start, self._has_finished), None
        present = present or self._present
        running = Pass(self._pipeline, schedule, self._mixings, claim.start, present, stride, self._prefetch, *ahead)
        del ahead
        self._passes.add(running)
        try:
            mark = time.perf_counter()
            while True:
                asked = time.perf_counter()
                delivery = running.next()
                now = time.perf_counter()
                tally.wait_seconds += now - asked
                tally.elapsed_seconds += now - mark
                mark = now
                if delivery is None:
                    return progress.finish(claim)
                count = len(delivery.items)
                steps, rows = delivery.steps // count, len(delivery.files) // count
                for number, item in enumerate(delivery.items, 1):
                    progress.hand_over(claim, delivery.first + number * steps)
                    tally.hand_over(delivery.files, number * rows, steps)
                    # A trainer that knows the length never asks for more, so the pass ends with its last batch.
                    if delivery.is_last and number == count:
                        self._head_start, self._has_finished = running.finish(), True
                        progress.finish(claim)
                        yield item
                        return
                    yield item
        finally:
            progress.leave(claim)
            running.stop()
