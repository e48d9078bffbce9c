"""`loader.batches`. It holds the position, because trainers rebuild the `DataLoader` around it."""

import os
import weakref
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import IterableDataset, default_collate, get_worker_info

from xloader.engine.checks import check_loop
from xloader.engine.loader import Loader
from xloader.engine.passes import StepStride
from xloader.engine.pipeline import Bundle
from xloader.engine.planning import shuffles_for
from xloader.engine.recipe import Recipe
from xloader.engine.tracker import PassClaim, PassTracker
from xloader.errors import StateError, UsageError
from xloader.facades.targets import Targets
from xloader.facades.torch.tensors import each_step
from xloader.facades.torch.transfer import DeviceCopier, Transfer
from xloader.facades.torch.watching import watch_starting_iterator
from xloader.facades.torch.worker_state import SharedPosition, WorkerSharedState
from xloader.integrations.accelerate import refuse_second_sharding
from xloader.plan.state import read_state, write_state
from xloader.runtime.call_stack import caller
from xloader.runtime.jobs import Job
from xloader.runtime.ranks import find_job


def _to_items(targets: Targets, bundle: Bundle) -> list[Any]:
    return list(map(targets.arrange, each_step(bundle.columns, bundle.steps)))


def _stacks_rows(collate: object) -> bool:
    return collate is default_collate or str(getattr(collate, "__module__", "")).startswith("transformers.")


class TorchDataset(Loader[Any], IterableDataset[Any]):
    def __init__(self, recipe: Recipe, targets: Targets, transfer: Transfer) -> None:
        super().__init__(recipe, partial(_to_items, targets))
        if not recipe.maps:
            targets.check(self._stages.specs)
        self.transfer, self._targets = transfer, targets
        self._home = os.getpid()
        self._board: WorkerSharedState | None = None
        # The rest is used only in a worker process.
        self._rounds = 0
        self._outer_job: Job | None = None
        self._is_watched = False
        self._state_to_load: Mapping[str, Any] | None = None
        self._round_start: dict[str, Any] | None = None
        self._ended_claim: PassClaim | None = None
        _alive.add(self)

    @property
    def is_sharded(self) -> bool:
        return self._recipe.shard is not None

    @property
    def is_between_passes(self) -> bool:
        return not self._tracker.is_amid_a_pass

    @property
    def starts_within_a_pass(self) -> bool:
        start = self._tracker.start
        return bool(start.steps_in_pass if self._recipe.take is not None else start.position or start.epochs_in_pass)

    @property
    def steps_left(self) -> int:
        """The batches of the next loop, which must have an end."""
        return self._current_schedule().steps_left(self._tracker.start) or 0

    @property
    def rows(self) -> int:
        """The rows of a whole loop, over all ranks."""
        return self._current_schedule().rows

    def __iter__(self) -> Any:
        fetcher = caller("_utils.fetch", "__init__")
        if fetcher and fetcher.get("dataset") is self and _stacks_rows(fetcher.get("collate_fn")):
            raise UsageError(
                "This dataset gives whole batches, which the DataLoader would stack into batches of batches. "
                "Pass batch_size=None to it, and set the size with .batch(n)."
            )
        return _WorkerLoop(self) if self._is_in_a_worker() else self._loop()

    def peek(self) -> Iterator[Any]:
        """A loop that leaves the position alone, even if it reaches the end."""
        return self._peek()._loop()

    def give_back(self, steps: int) -> None:
        """Makes an endless stream go on where it was left, but for `steps` batches that were fetched and not used."""
        with self._in_step():
            self._tracker.go_on_from(self._tracker.point_before(steps))

    def state_dict(self) -> dict[str, Any]:
        return self.state_before(0)

    def state_before(self, steps: int) -> dict[str, Any]:
        """The state without the last `steps` batches, which a trainer has fetched and not yet used."""
        if self._round_start is not None:
            return self._round_start
        with self._in_step() as notes:
            if notes and notes.is_amid_a_round:
                raise UsageError(
                    "Worker processes read ahead, so in the middle of their loop the dataset cannot tell which batches "
                    "were used. Use dataset.state_after(steps), torchdata's StatefulDataLoader, or the loader itself."
                )
            self._current_schedule()
            return write_state(self._recipe.fingerprint, self._tracker.point_before(steps), self._shuffles)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._is_in_a_worker():  # Every worker is given the state, and only the first to start may act on it.
            self._state_to_load = state
            return
        with self._in_step():
            super().load_state_dict(state)

    def set_epoch(self, epoch: int) -> None:
        refuse_second_sharding()
        with self._in_step():
            super().set_epoch(epoch)

    def __getstate__(self) -> dict[str, Any]:
        is_for_a_child = get_spawning_popen() is not None
        if is_for_a_child:
            self._expect_child()
        with self._in_step():
            return super().__getstate__() | ({} if is_for_a_child else {"_board": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _alive.add(self)

    def _loop(self) -> Generator[Any, None, None]:
        courier, targets = self.transfer.start(), self._targets
        # With nothing to send, a bundle's steps share one iterator, and each makes its tensors only when it is taken.
        is_lazy = type(courier) is DeviceCopier

        def to_items(bundle: Bundle) -> list[Any]:
            steps = each_step(bundle.columns, bundle.steps)
            return [steps] * bundle.steps if is_lazy else [courier.send(targets.arrange(batch)) for batch in steps]

        with self._in_step() as notes:
            self._current_schedule()
            if notes:
                notes.leave_rounds()
                notes.rounds.clear()
        try:
            with closing(self._iterate(StepStride(), to_items)) as parcels:
                for parcel in parcels:
                    if self._board and self.is_between_passes:
                        self._tell_workers()
                    yield targets.arrange(next(parcel)) if is_lazy else courier.receive(parcel)
        finally:
            self._tell_workers()

    def _tell_workers(self) -> None:
        """Those that live on must learn where a loop without them has ended."""
        with suppress(FileNotFoundError), self._in_step():  # At exit, the board may go before a loop does.
            pass

    def _note_taken(self, steps: int) -> None:
        with self._in_step() as notes:
            if notes and (claim := notes.watched_claim):
                self._tracker.hand_over(claim, steps)
                if steps == self._schedule.steps_left(claim.start):
                    self._tracker.finish(claim)

    def _hold_shuffles(self, state: Mapping[str, Any]) -> None:
        """The state names a loop's start, from which each worker skips on. So its order holds to that loop's end."""
        saved_state, start = read_state(self._recipe.fingerprint, state), self._tracker.start
        if (steps := self._schedule.steps_left(start)) is None:
            self._shuffles = saved_state.shuffles
        else:
            self._shuffles = shuffles_for(self._recipe, saved_state, self._schedule.after(start, steps))

    def _is_in_a_worker(self) -> bool:
        """A loader that a worker made for itself is that worker's alone."""
        return get_worker_info() is not None and self._home != os.getpid()

    def _expect_child(self) -> None:
        if get_worker_info() is not None:
            return
        # A spawned worker cannot see this process's group. If the job is half set up, the loop will say so.
        with self._in_step(), suppress(UsageError):
            self._outer_job = find_job()
            self._current_schedule()
        self._is_watched = watch_starting_iterator(self, self._note_taken)
        if self._board is None:
            self._board = WorkerSharedState(SharedPosition(self._tracker, self._shuffles))

    @contextmanager
    def _in_step(self) -> Iterator[SharedPosition | None]:
        """Learns how far the workers have come, and afterwards tells them of any move."""
        if self._board and self._board.owner != os.getpid() and get_worker_info() is None:
            self._board = None  # This is a rank that was started from the owner, and goes its own way.
        if self._board is None:
            yield None
            return
        with self._board.open() as notes:
            if notes.tracker.changes > self._tracker.changes or self._is_in_a_worker():
                self._tracker, self._shuffles = notes.tracker, notes.shuffles
            notes.tracker = self._tracker
            yield notes
            notes.shuffles = self._shuffles


class EndlessDataset(TorchDataset):
    """Keras calls `len()` if it finds `__len__`. That call does not come through here, and still explains itself."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__len__":
            raise AttributeError(name)
        return super().__getattribute__(name)


class _WorkerLoop(Iterator[Any]):
    """One worker's steps in one loop: every `num_workers`-th. `StatefulDataLoader` saves and loads its state."""

    def __init__(self, dataset: TorchDataset) -> None:
        worker: Any = get_worker_info()
        device = dataset.transfer.device
        if device is not None and device.type != "cpu":
            raise UsageError("device= cannot be used in worker processes. Leave it out, or use the loader itself.")
        self._dataset, self._stride = dataset, StepStride(worker.id, worker.num_workers)
        # The workers of one DataLoader share a base seed, and persistent ones start each loop together.
        self._key = (worker.seed - worker.id, dataset._rounds)
        dataset._rounds += 1
        with dataset._in_step() as notes:
            if notes is None:
                raise UsageError(
                    "This worker process has no link to the loader that it was copied from. Pass the dataset to the "
                    "DataLoader itself, not a pickle of it, and check that TMPDIR can be written to."
                )
            if dataset._ended_claim:  # A wrapper may loop again while slower workers are still in the loop before.
                notes.tracker.finish(dataset._ended_claim)
            if dataset._state_to_load is not None and notes.opens_a_round(self._key, worker.id):
                Loader.load_state_dict(dataset, dataset._state_to_load)
                dataset._hold_shuffles(dataset._state_to_load)
                notes.shuffles = dataset._shuffles
            self._round = notes.join(self._key, worker.id, worker.num_workers, dataset._is_watched)
        dataset._state_to_load = dataset._ended_claim = None
        dataset._round_start = write_state(dataset._recipe.fingerprint, self._round.claim.start, self._round.shuffles)
        self._schedule = dataset._current_schedule()
        check_loop(dataset._recipe, self._schedule, self._round.claim.start, dataset._outer_job)
        self._done = 0
        self._batches: Iterator[Any] | None = None
        self._end_if_done()

    def __next__(self) -> Any:
        if self._is_done():
            raise StopIteration
        if self._batches is None:
            dataset = self._dataset
            start = self._schedule.after(self._round.claim.start, self._done * self._stride.every)
            dataset._tracker, dataset._shuffles = PassTracker(self._schedule, start, True), self._round.shuffles
            self._batches = dataset._iterate(self._stride)
        batch = next(self._batches)
        self._done += 1
        if not self._round.is_watched:
            self._end_if_done()
        return batch

    def state_dict(self) -> dict[str, int]:
        return {"batches": self._done, "step_rows": self._schedule.sharder.step_rows}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if state["step_rows"] != (step_rows := self._schedule.sharder.step_rows):
            raise StateError(
                f"The workers' state is for a global batch of {state['step_rows']} rows, and this is {step_rows}. "
                "Keep the global batch: only a state taken without workers fits any other."
            )
        self._done = state["batches"]
        self._end_if_done()

    def _is_done(self) -> bool:
        steps = self._schedule.steps_left(self._round.claim.start)
        return steps is not None and self._stride.first + self._done * self._stride.every >= steps

    def _end_if_done(self) -> None:
        if self._is_done() and self._dataset._board:
            self._dataset._ended_claim = self._round.claim
            with self._dataset._board.open() as notes:
                notes.end(self._key, self._stride.first)


_alive: weakref.WeakSet[TorchDataset] = weakref.WeakSet()


def _before_fork() -> None:
    for dataset in list(_alive):
        dataset._expect_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
