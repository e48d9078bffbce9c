"""`loader.batches`. It holds the position, because trainers rebuild the `DataLoader` around it."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from xloader.engine.passes import StepStride
from xloader.engine.recipe import Recipe
from xloader.engine.stages.collect import Bundle
from xloader.errors import UsageError
from xloader.facades.targets import Targets
from xloader.facades.torch.tensors import step_tensors
from xloader.facades.torch.transfer import Transfer
from xloader.facades.torch.workers import MultiprocessLoader, WorkerIterator
from xloader.integrations import keras, transformers
from xloader.integrations.accelerate import refuse_second_sharding
from xloader.integrations.dataloader import refuse_batching


class TorchDataset(MultiprocessLoader, IterableDataset[Any]):
    """An `IterableDataset` of whole batches of tensors."""

    is_endless = False
    _feeds_a_trainer = False  # What the main process leaves for a worker.

    def __init__(self, recipe: Recipe, targets: Targets, transfer: Transfer) -> None:
        super().__init__(recipe, partial(_to_items_in_worker, targets))
        if not recipe.maps:
            targets.check(self._stages.specs)
        self.transfer, self._targets = transfer, targets

    @property
    def is_sharded(self) -> bool:
        return self._recipe.shard is not None

    @property
    def has_snapshots(self) -> bool:
        return any(source.layout.reopen for source in self._recipe.sources)

    @property
    def resumes_after_a_break(self) -> bool:
        """Whether a pass that is left early is followed by its next batch, and not by the next epoch."""
        return self._recipe.repeat is None

    @property
    def is_between_passes(self) -> bool:
        return not self._tracker.is_amid_a_pass

    @property
    def starts_within_a_pass(self) -> bool:
        start = self._tracker.start
        return bool(start.steps_in_pass if self._recipe.take is not None else start.position or start.epochs_in_pass)

    @property
    def steps_left(self) -> int:
        """The batches of the next pass, which must have an end."""
        return self._current_schedule().steps_left(self._tracker.start) or 0

    @property
    def rows(self) -> int:
        """The rows of a whole pass, over all ranks."""
        return self._current_schedule().rows

    def __iter__(self) -> Any:
        refuse_batching()
        if not self._is_in_a_worker():
            return transformers.checked_batches(self._loop()) if self._check_trainer() else self._loop()
        if self.transfer.device is not None and self.transfer.device.type != "cpu":
            raise UsageError("device= cannot be used in worker processes. Leave it out, or use the loader itself.")
        return transformers.checked_batches(WorkerIterator(self)) if self._feeds_a_trainer else WorkerIterator(self)

    def peek(self) -> Iterator[Any]:
        """A pass that leaves the position alone, even if it reaches the end."""
        return self._peek()._loop()

    def give_back(self, steps: int) -> None:
        """Makes an endless stream go on where it was left, but for `steps` batches that were fetched and not used."""
        with self._synchronized():
            self._tracker.go_on_from(self._tracker.point_before(steps))

    def set_epoch(self, epoch: int) -> None:
        refuse_second_sharding()
        super().set_epoch(epoch)
        keras.note_position(self)

    def _check_trainer(self) -> bool:
        """Whether Hugging Face's `Trainer` starts this loop. If that would go wrong, it is refused."""
        if is_fetching := transformers.is_fetching():
            transformers.check_use(self)
        return is_fetching

    def _expect_child(self) -> None:
        super()._expect_child()
        if get_worker_info() is None and self._refusal is None:
            try:
                self._feeds_a_trainer = self._check_trainer()
            except UsageError as error:  # A hook for forks cannot raise, so the worker does.
                self._refusal = error.with_traceback(None)

    def _loop(self) -> Generator[Any, None, None]:
        send, targets = self.transfer.start(), self._targets

        def to_items(bundle: Bundle) -> list[Any]:
            """The steps share one iterator, which may leave a step's work until it is taken."""
            return [send(bundle.columns, bundle.steps)] * bundle.steps

        self._leave_workers()
        try:
            with closing(self._iterate(StepStride(), to_items)) as items:
                for item in items:
                    if self._position_file and self.is_between_passes:
                        self._tell_workers()
                    yield targets.arrange(next(item))
        finally:
            self._tell_workers()


class EndlessDataset(TorchDataset):
    """A `TorchDataset` that hides `__len__`, which Keras calls if it is there. `len()` still says why there is none."""

    is_endless = True

    def __getattribute__(self, name: str) -> Any:
        if name == "__len__":
            raise AttributeError(name)
        return super().__getattribute__(name)


def _to_items_in_worker(targets: Targets, bundle: Bundle) -> list[Any]:
    """For the worker processes of an outer `DataLoader`. A loop in this process has its own, in `_loop`."""
    return list(map(targets.arrange, step_tensors(bundle.columns, bundle.steps)))
