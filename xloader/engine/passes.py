"""One pass: keeps a few tasks under way, and gives their batches in order."""

import copy
import itertools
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
        head_start: HeadStart | None = None,
        looks_beyond: bool = False,
    ) -> None:
        self._schedule, self._present, self._stride = schedule, present, stride
        self._synthetic = pipeline.recipe.synthetic
        self._pace = pace_of(pipeline)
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
        self._tickets = self._plan(start)
        self._pending: deque[Task[Delivery[Item]]] = deque()
        self._model: Task[list[Bundle]] | None = None

    def next(self) -> Delivery[Item] | None:
        self._workers.check_running()
        for ticket in itertools.islice(self._tickets, self._pace.tasks - len(self._pending)):
            self._pending.append(self._submit(ticket))
        return self._workers.result(self._pending.popleft()) if self._pending else None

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

    def _plan(self, start: Point) -> Iterator[_Ticket]:
        """An epoch's last step comes alone: it may be short, and TensorFlow must not take it along with the others."""
        done = 0
        step_rows = self._schedule.dealer.step_rows
        for epoch, position, lanes, steps in self._schedule.legs(start):
            step = 0
            while steps is None or step < steps:
                count = self._pace.bundle if steps is None else max(1, min(self._pace.bundle, steps - 1 - step))
                count = 1 if done + step < self._stride.singles else count
                if (done + step) % self._stride.every == self._stride.first:
                    yield _Ticket(epoch, position + step * step_rows, lanes, done + step, count)
                step += count
            done += step

    def _submit(self, ticket: _Ticket) -> Task[Delivery[Item]]:
        left = math.inf if self._steps is None else self._steps - ticket.first - ticket.steps
        is_last, present = left < self._stride.every, self._present
        if self._synthetic:
            return self._submit_copies(ticket, is_last)
        after, make = self._assembler.plan(ticket.epoch, ticket.position, ticket.lanes, ticket.steps)
        # The last step may be short, and must not pass for a reason to read the next epoch.
        rows_to_come = math.inf if self._looks_beyond else (left - 1) * self._schedule.dealer.step_rows / ticket.lanes
        self._assembler.read_ahead(rows_to_come, self._schedule.lanes or ticket.lanes)

        def deliver() -> Delivery[Item]:
            bundles = make()
            files = bundles[0].files if len(bundles) == 1 else np.concatenate([bundle.files for bundle in bundles])
            items = [item for bundle in bundles for item in present(bundle)]
            return Delivery(items, ticket.first, ticket.steps, files, is_last)

        return self._workers.submit(deliver, after, urgent=True)

    def _submit_copies(self, ticket: _Ticket, is_last: bool) -> Task[Delivery[Item]]:
        if self._model is None:
            after, make = self._assembler.plan(ticket.epoch, ticket.position, ticket.lanes, 1)
            self._model = self._workers.submit(make, after, urgent=True)
        model, present = self._model, self._present

        def deliver() -> Delivery[Item]:
            (first,) = model.result
            files = np.tile(first.files, ticket.steps)
            bundle = Bundle(_repeated(first.columns, ticket.steps), ticket.steps, files)
            return Delivery(present(bundle), ticket.first, ticket.steps, files, is_last)

        return self._workers.submit(deliver, [model], urgent=True)


def _repeated(columns: Batch, times: int) -> Batch:
    """Copies, since each batch is the user's to change."""
    if any(isinstance(column, pa.Array) for column in columns.values()):
        return {name: pa.concat_arrays([column] * times) for name, column in columns.items()}
    return copy.deepcopy(columns) if times == 1 else batches.join([columns] * times)
