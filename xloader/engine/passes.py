"""One pass: keeps a few tasks under way, and gives their batches in order."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns import batches
from xloader.engine.assembly import Assembler, Bundle
from xloader.engine.pace import pace_of
from xloader.engine.pipeline import Pipeline
from xloader.engine.prefetch import PrefetchLimit, size_of
from xloader.plan.mixings import Mixings
from xloader.plan.schedule import Point, Schedule
from xloader.values import Batch
from xloader.workers import Task, Workers

Item = TypeVar("Item")

# Turns a bundle into what a facade hands over: an item for each step, or one for all of them. It runs on a worker.
Present = Callable[[Bundle], Sequence[Item]]


class Stride(NamedTuple):
    """Every `every`-th step, from step `first` of the pass: for processes that share one rank's steps.

    The pass's first `singles` steps are each delivered alone.
    """

    first: int = 0
    every: int = 1
    singles: int = 0


@dataclass(frozen=True)
class Delivery(Generic[Item]):
    """`items` stand for `steps` steps, from step `first` of the pass."""

    items: Sequence[Item]
    first: int
    steps: int
    files: NDArray[np.int32]
    is_last: bool
    size: int


@dataclass(frozen=True)
class HeadStart:
    """What one pass has read of the next, without a thread. It serves only a pass with the same `course`."""

    course: tuple[Schedule, Mixings, Point]
    workers: Workers
    assembler: Assembler


class _Ticket(NamedTuple):
    epoch: int
    position: int
    lanes: int
    first: int
    steps: int


class Pass(Generic[Item]):
    """With `looks_beyond`, it reads ahead into the next pass as it does within its own."""

    def __init__(
        self,
        pipeline: Pipeline,
        schedule: Schedule,
        mixings: Mixings,
        start: Point,
        present: Present[Item],
        stride: Stride,
        prefetch: PrefetchLimit,
        head_start: HeadStart | None = None,
        looks_beyond: bool = False,
    ) -> None:
        self._schedule, self._present, self._stride = schedule, present, stride
        self._synthetic = pipeline.recipe.synthetic
        self._pace, self._prefetch, self._mappers = pace_of(pipeline), prefetch, pipeline.mappers
        if stride.every > 1:
            self._pace = replace(self._pace, threads=max(1, self._pace.threads // stride.every), bundle=1)
        self._steps = schedule.steps_left(start)
        self._mixings, self._start = mixings, start
        self._looks_beyond = looks_beyond and schedule.is_seamless and stride.every == 1 and not self._synthetic
        if head_start and head_start.course == (schedule, mixings, start) and head_start.workers.resume():
            self._workers, self._assembler = head_start.workers, head_start.assembler
        else:
            if head_start:
                head_start.assembler.close()
            self._workers = pipeline.workers(self._pace.threads)
            self._assembler = Assembler(pipeline, schedule.dealer, mixings, self._workers, self._pace.threads)
        self._workers.helpers = self._pace.threads - 1
        self._tickets = self._plan(start)
        self._pending: deque[tuple[Task[Delivery[Item]], int]] = deque()  # With the steps of each.
        self._model: Task[list[Bundle]] | None = None

    def next(self) -> Delivery[Item] | None:
        self._workers.check_running()
        while self._has_room() and (ticket := next(self._tickets, None)):
            self._pending.append((self._submit(ticket), ticket.steps))
        self._workers.helpers = self._pace.threads - 1 if len(self._pending) < self._pace.threads else 0
        return self._workers.result(self._pending.popleft()[0]) if self._pending else None

    def finish(self) -> HeadStart | None:
        """Stops after the last delivery."""
        head_start = None
        if self._looks_beyond and self._workers.pause():
            following = self._schedule.next_pass(self._start)
            self._assembler.forget_before(following.epoch)
            head_start = HeadStart((self._schedule, self._mixings, following), self._workers, self._assembler)
            self._workers = Workers(0)  # So that stopping this pass leaves the next alone.
            del self._assembler
        self.stop()
        return head_start

    def stop(self) -> None:
        self._workers.stop()
        # An error's traceback may keep this object for long; the windows and open files need not stay with it.
        self._pending.clear()
        if assembler := self.__dict__.pop("_assembler", None):
            assembler.close()
        self._tickets = iter(())

    def _has_room(self) -> bool:
        if len(self._pending) >= self._pace.tasks:
            return False
        made = [task.result.size for task, _ in self._pending if task.done and task.error is None]
        steps = sum(steps for task, steps in self._pending if not task.done)
        return self._prefetch.has_room(self._pace, len(self._pending), sum(made), steps)

    def _plan(self, start: Point) -> Iterator[_Ticket]:
        """An epoch's last step comes alone: it may be short, and TensorFlow must not take it along with the others.

        So does a step that lends it rows.
        """
        done, dealer = 0, self._schedule.dealer
        for epoch, position, lanes, steps in self._schedule.legs(start):
            step, alone = 0, 1 + bool(dealer.lent_from(position))
            while steps is None or step < steps:
                count = 1 if done + step < self._stride.singles else self._prefetch.bundle(self._pace)
                count = count if steps is None else max(1, min(count, steps - alone - step))
                if (done + step) % self._stride.every == self._stride.first:
                    yield _Ticket(epoch, dealer.position_after(position, step), lanes, done + step, count)
                step += count
            done += step

    def _submit(self, ticket: _Ticket) -> Task[Delivery[Item]]:
        left = math.inf if self._steps is None else self._steps - ticket.first - ticket.steps
        is_last, present = left < self._stride.every, self._present
        if self._synthetic:
            return self._submit_copies(ticket, is_last)
        after, make = self._assembler.plan(ticket.epoch, ticket.position, ticket.lanes, ticket.steps)
        # The last steps may be short, and must not pass for a reason to read the next epoch.
        full_steps = left - 1 - bool(self._schedule.dealer.lent_from(ticket.position))
        rows_to_come = math.inf if self._looks_beyond else full_steps * self._schedule.dealer.step_rows / ticket.lanes
        self._assembler.read_ahead(rows_to_come, self._schedule.lanes or ticket.lanes)
        prefetch, mappers = self._prefetch, self._mappers

        def deliver() -> Delivery[Item]:
            bundles = make()
            files = bundles[0].files if len(bundles) == 1 else np.concatenate([bundle.files for bundle in bundles])
            size = sum(size_of(bundle.columns) for bundle in bundles)
            # While a map runs, it holds its input, however little it gives.
            prefetch.note(max(size, *(mapper.input_bytes for mapper in mappers)), ticket.steps)
            items = [item for bundle in bundles for item in present(bundle)]
            return Delivery(items, ticket.first, ticket.steps, files, is_last, size)

        return self._workers.submit(deliver, after, urgent=True)

    def _submit_copies(self, ticket: _Ticket, is_last: bool) -> Task[Delivery[Item]]:
        if self._model is None:
            after, make = self._assembler.plan(ticket.epoch, ticket.position, ticket.lanes, 1)
            self._model = self._workers.submit(make, after, urgent=True)
        model, present, prefetch = self._model, self._present, self._prefetch

        def deliver() -> Delivery[Item]:
            (first,) = model.result
            files = np.tile(first.files, ticket.steps)
            bundle = Bundle(_repeated(first.columns, ticket.steps), ticket.steps, files)
            prefetch.note(size := size_of(bundle.columns), ticket.steps)
            return Delivery(present(bundle), ticket.first, ticket.steps, files, is_last, size)

        return self._workers.submit(deliver, [model], urgent=True)


def _repeated(columns: Batch, times: int) -> Batch:
    """Copies, since each batch is the user's to change."""
    if any(isinstance(column, pa.Array) for column in columns.values()):
        return {name: pa.concat_arrays([column] * times) for name, column in columns.items()}
    return copy.deepcopy(columns) if times == 1 else batches.join([columns] * times)
