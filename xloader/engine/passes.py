"""One pass over a loader: keeps a few tasks under way in a `Pipeline`, and gives their batches in order."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns import batches
from xloader.columns.batches import size_of
from xloader.columns.values import Batch
from xloader.engine.pipeline import Pipeline, Portions, Steps
from xloader.engine.prefetch import PrefetchLimit, prefetch_config
from xloader.engine.stages import Stages
from xloader.engine.stages.collect import Bundle, Portion
from xloader.engine.stages.map import Mapper
from xloader.plan.epoch_shuffles import EpochShuffles
from xloader.plan.schedule import ResumePoint, Schedule
from xloader.runtime.threads import Task
from xloader.runtime.turns import claim_released, holds_claim

Item = TypeVar("Item")

# Turns a bundle into what a facade hands over: an item for each step, or one for all of them. It runs on the pool.
ToItems = Callable[[Bundle], Sequence[Item]]


class StepStride(NamedTuple):
    """The steps that one of several worker processes makes: every `every`-th, from step `first` of the pass.

    The pass's first `singles` steps are never bundled.
    """

    first: int = 0
    every: int = 1
    singles: int = 0


@dataclass(frozen=True)
class ReadyBatches(Generic[Item]):
    """The result of one task: `items` for `steps` steps, from step `first` of the pass. They take `size` bytes.

    If the task was cut short, `rest` has a function that goes on, and the steps that are left.
    """

    items: Sequence[Item]
    first: int
    steps: int
    files: NDArray[np.int32]
    is_last: bool
    size: int
    rest: "tuple[Callable[[], ReadyBatches[Item]], int] | None" = None


@dataclass(frozen=True)
class NextPassReads:
    """A paused pipeline that has read into the next pass. It serves only a pass that starts as `expected`."""

    expected: tuple[Schedule, EpochShuffles, ResumePoint]
    pipeline: Pipeline


@dataclass(frozen=True)
class _HandOver(Generic[Item]):
    """Makes a facade's items of the steps of a task. Those are before step `stop`, and may be the pass's last."""

    to_items: ToItems[Item]
    limit: PrefetchLimit
    mappers: Sequence[Mapper]
    stop: int
    is_last: bool

    def __call__(self, first: int, portions: Portions) -> ReadyBatches[Item]:
        bundles, step_seconds = next(portions)
        steps = sum(bundle.steps for bundle in bundles)
        size = sum(size_of(bundle.columns) for bundle in bundles)
        items = self._items(bundles, steps)
        if items is None:  # The steps before the one that the facade refuses still arrive.
            singles = [Portion([single], step_seconds) for bundle in bundles for single in bundle.singles()]
            return self(first, chain(singles, portions))
        files = bundles[0].files if len(bundles) == 1 else np.concatenate([bundle.files for bundle in bundles])
        # While a map runs, it holds its input, however little it gives.
        self.limit.note(max(size, *(mapper.input_bytes * steps for mapper in self.mappers)), steps, step_seconds)
        if left := self.stop - first - steps:
            return ReadyBatches(items, first, steps, files, False, size, (partial(self, first + steps, portions), left))
        return ReadyBatches(items, first, steps, files, self.is_last, size)

    def _items(self, bundles: list[Bundle], steps: int) -> list[Item] | None:
        try:
            return [item for bundle in bundles for item in self.to_items(bundle)]
        except Exception:
            if steps == 1:
                raise
        return None


class Pass(Generic[Item]):
    """The iterator behind one `for` loop. With `looks_beyond`, it reads ahead into the next pass as within its own."""

    def __init__(
        self,
        stages: Stages,
        schedule: Schedule,
        shuffles: EpochShuffles,
        start: ResumePoint,
        to_items: ToItems[Item],
        stride: StepStride,
        limit: PrefetchLimit,
        earlier: NextPassReads | None = None,
        looks_beyond: bool = False,
    ) -> None:
        self._schedule, self._shuffles, self._start = schedule, shuffles, start
        self._to_items, self._stride, self._synthetic = to_items, stride, stages.recipe.synthetic
        self._config, self._limit, self._mappers = prefetch_config(stages), limit, stages.mappers
        if stride.every > 1:
            self._config = replace(self._config, threads=max(1, self._config.threads // stride.every), bundle=1)
        self._length = schedule.steps_left(start)
        self._looks_beyond = looks_beyond and schedule.is_seamless and stride.every == 1 and not self._synthetic
        if earlier and earlier.expected == (schedule, shuffles, start) and earlier.pipeline.pool.resume():
            pipeline = earlier.pipeline
        else:
            if earlier:
                earlier.pipeline.close()
            pipeline = Pipeline(stages, schedule.sharder, shuffles, self._config.threads)
        self._pipeline: Pipeline | None = pipeline
        self._pool = pipeline.pool
        self._pool.helpers = self._config.threads - 1
        self._to_submit = self._plan(pipeline, start)
        self._pending: deque[tuple[Task[ReadyBatches[Item]], int]] = deque()  # With the steps of each.
        self._rest: tuple[Callable[[], ReadyBatches[Item]], int] | None = None
        self._first_batch: Task[Portion] | None = None

    def next(self) -> ReadyBatches[Item] | None:
        if holds_claim() and any(mapper.guards for mapper in self._mappers):
            with claim_released():
                return self.next()
        pipeline, threads = self._pipeline, self._config.threads
        self._pool.check_running()
        assert pipeline
        submit = self._submit_copies if self._synthetic else self._submit
        self._submit_rest()
        while self._has_room() and (planned := next(self._to_submit, None)):
            self._pending.append((submit(pipeline, *planned), planned[1].size))
        self._pool.helpers = threads - 1 if len(self._pending) < threads else 0
        ready = self._pool.result(self._pending.popleft()[0]) if self._pending else None
        self._rest = ready.rest if ready else None
        if self._config.tasks > 1:
            self._submit_rest()
        return ready

    def finish(self) -> NextPassReads | None:
        """Stops after the last batch, and hands on what was read of the next pass."""
        reads = None
        if self._pipeline and self._looks_beyond and self._pool.pause():
            following = self._schedule.next_pass(self._start)
            self._pipeline.reader.forget_before(following.epoch)
            reads, self._pipeline = NextPassReads((self._schedule, self._shuffles, following), self._pipeline), None
        self.stop()
        return reads

    def stop(self) -> None:
        if pipeline := self._pipeline:
            pipeline.close()
        # An error's traceback may keep this object for long; the windows and open files need not stay with it.
        self._pipeline, self._to_submit, self._rest = None, iter(()), None
        self._pending.clear()

    def _submit_rest(self) -> None:
        if self._rest:
            self._pending.appendleft((self._pool.submit(self._rest[0], urgent=True), self._rest[1]))
        self._rest = None

    def _has_room(self) -> bool:
        if len(self._pending) >= self._config.tasks:
            return False
        made = [task.result.size for task, _ in self._pending if task.done and task.error is None]
        steps = sum(steps for task, steps in self._pending if not task.done)
        return self._limit.has_room(self._config, len(self._pending), sum(made), steps)

    def _plan(self, pipeline: Pipeline, start: ResumePoint) -> Iterator[tuple[int, Steps] | None]:
        """The steps of each task, and the number of the first of them in the pass. None while it must wait for memory.

        An epoch's last step comes alone: it may be short, and TensorFlow must not take it along with the others. So
        does a step that lends it rows.
        """
        done, sharder = 0, self._schedule.sharder
        for epoch, position, lanes, steps in self._schedule.epochs_of_pass(start):
            step, alone = 0, 1 + bool(sharder.lent_from(position))
            while steps is None or step < steps:
                count = 1 if done + step < self._stride.singles else self._limit.bundle(self._config)
                count = count if steps is None else max(1, min(count, steps - alone - step))
                if (done + step) % self._stride.every == self._stride.first:
                    first = sharder.position_after(position, step)
                    if pool := pipeline.crowded_pool(epoch, first, lanes):
                        while pool.is_new and not all(task.done for task, _ in self._pending):
                            yield None
                        count = min(count, pool.steps)
                    yield done + step, Steps(epoch, first, lanes, count)
                step += count
            done += step

    def _steps_after(self, first: int, steps: Steps) -> float:
        return math.inf if self._length is None else self._length - first - steps.size

    def _submit(self, pipeline: Pipeline, first: int, steps: Steps) -> Task[ReadyBatches[Item]]:
        left, sharder = self._steps_after(first, steps), self._schedule.sharder
        hand_over = _HandOver(self._to_items, self._limit, self._mappers, first + steps.size, left < self._stride.every)
        task = pipeline.submit(steps, self._limit.task_bytes(self._config, steps.size), partial(hand_over, first))
        # The last steps may be short, and must not pass for a reason to read the next epoch.
        full_steps = left - 1 - bool(sharder.lent_from(steps.position))
        rows_to_come = math.inf if self._looks_beyond else full_steps * sharder.step_rows / steps.lanes
        due = self._pending[0][0] if self._pending else task
        pipeline.read_ahead(rows_to_come, self._schedule.lanes or steps.lanes, due)
        return task

    def _submit_copies(self, pipeline: Pipeline, first: int, steps: Steps) -> Task[ReadyBatches[Item]]:
        """For `synthetic()`."""
        model = self._first_batch = self._first_batch or pipeline.submit(steps._replace(size=1), math.inf, next)
        is_last, to_items, limit = self._steps_after(first, steps) < self._stride.every, self._to_items, self._limit

        def repeat() -> ReadyBatches[Item]:
            (original,) = model.result.bundles
            files = np.tile(original.files, steps.size)
            bundle = Bundle(_repeated(original.columns, steps.size), steps.size, files)
            limit.note(size := size_of(bundle.columns), steps.size)
            return ReadyBatches(to_items(bundle), first, steps.size, files, is_last, size)

        return self._pool.submit(repeat, [model], urgent=True)


def _repeated(columns: Batch, times: int) -> Batch:
    """Copies, since each batch is the user's to change."""
    if any(isinstance(column, pa.Array) for column in columns.values()):
        return {name: pa.concat_arrays([column] * times) for name, column in columns.items()}
    return copy.deepcopy(columns) if times == 1 else batches.join([columns] * times)
