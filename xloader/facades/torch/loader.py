"""The `DataLoader`, and what it does for each trainer."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from torch.utils.data import DataLoader, Dataset, Sampler

from xloader.engine.recipe import Recipe
from xloader.engine.stats import Stats
from xloader.errors import UsageError
from xloader.facades.targets import Targets
from xloader.facades.torch.dataset import EndlessDataset, TorchDataset
from xloader.facades.torch.rows import CountedRows, Rows
from xloader.facades.torch.transfer import Device, Transfer
from xloader.integrations import accelerate, lightning
from xloader.runtime.call_stack import caller


class _EpochSampler(Sampler[None]):
    """Trainers announce an epoch to a loader's sampler, never to the loader. It picks no rows."""

    def __init__(self, dataset: TorchDataset) -> None:
        self._dataset = dataset
        self.skips_epoch = False

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)

    def set_epoch(self, epoch: int) -> None:
        # Keras counts from 1 in every fit(), whatever initial_epoch is. The loader's own count is the right one.
        if caller("torch_data_loader_adapter", "on_epoch_begin"):
            return
        if loop := lightning.starting_fit_loop():
            self.skips_epoch = not lightning.start_epoch(loop, self._dataset)
        else:
            self._dataset.set_epoch(epoch)


class TorchLoader(DataLoader[Any]):
    """Takes `DataLoader`'s arguments, because Lightning builds it anew from them."""

    batches: TorchDataset
    sampler: _EpochSampler

    def __init__(self, dataset: Rows, *arguments: Any, **options: Any) -> None:
        super().__init__(dataset, *arguments, **options)
        self.batches = dataset.batches
        # torch takes no sampler along with an iterable dataset, and refuses to have one assigned.
        vars(self)["sampler"] = _EpochSampler(self.batches)
        self._preparation: accelerate.Preparation | None = None

    @property
    def dataset(self) -> Rows | TorchDataset:
        """Has the length of a loop in rows. To loop over it in another `DataLoader`, take `batches`."""
        if (skipped := accelerate.batches_to_skip()) is None:
            return vars(self)["dataset"]
        if (epoch := accelerate.trainers_epoch()) is not None:
            self.batches.set_epoch(epoch)
        if skipped and self.batches.starts_within_a_pass:
            raise UsageError(
                f"This loader already goes on where it stopped, so skip_first_batches would lose {skipped} more "
                "batches. Leave that call out, and loop over the loader itself."
            )
        return self.batches

    @dataset.setter
    def dataset(self, rows: Dataset[Any]) -> None:
        vars(self)["dataset"] = rows  # Where Lightning looks for it.

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Keras looks at a few batches before it trains, which may be all that a resumed epoch has left.
        if caller("trainers.trainer", "_symbolic_build") or caller("torch_data_loader_adapter", "get_tf_dataset"):
            return self.batches.peek()
        return self._loop()

    def __len__(self) -> int:
        return len(self.batches)

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, Any]:
        """The state after the batches handed over so far: JSON-ready, and the same on every rank."""
        return self.batches.state_before(lightning.unused_batches())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from `state`."""
        self.batches.load_state_dict(state)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop the one with this number, but never goes back behind a loaded state."""
        self.batches.set_epoch(epoch)

    def stats(self) -> Stats:
        """Totals since the loader was made, for this rank."""
        return self.batches.stats()

    def close(self) -> None:
        """Stops the threads of any loop under way. The loader can be used again."""
        self.batches.close()

    def __enter__(self) -> "TorchLoader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether Accelerate's `save_state` and `load_state` include this loader."""
        return self._preparation is not None and self._preparation.saves_state

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Reading this is all that `Accelerator.prepare` does to a loader for which it is true."""
        if preparation := accelerate.preparation_under_way():
            if preparation.processes > 1 and not self.batches.is_sharded:
                raise UsageError(
                    f"accelerator.prepare() does not shard this loader, so all {preparation.processes} processes would "
                    "get the same rows. Add .shard() to the dataset, or .shard(0, 1) if that is meant."
                )
            if self.batches.transfer.device is None:
                self.batches.transfer = Transfer.of(self.batches.transfer.pin_memory, preparation.device)
            self._preparation = preparation
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """Accelerate marks what it has prepared."""

    def _loop(self) -> Generator[Any, None, None]:
        if self.sampler.skips_epoch:
            self.sampler.skips_epoch = False
            return
        with closing(iter(self.batches)) as batches:
            if self._preparation is None:
                yield from batches
                return
            with accelerate.announced_loop() as loop:
                for batch in batches:
                    loop.end_of_dataloader = self.batches.is_between_passes
                    yield batch


def torch_loader(recipe: Recipe, targets: Targets, pin_memory: bool, device: Device | None) -> TorchLoader:
    arguments = (recipe, targets, Transfer.of(pin_memory, device))
    is_endless = recipe.repeat is None and recipe.take is None
    rows = Rows(EndlessDataset(*arguments)) if is_endless else CountedRows(TorchDataset(*arguments))
    return TorchLoader(rows, batch_size=None)
