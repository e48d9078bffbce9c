"""torch's own `DataLoader`, and torchdata's, around `loader.batches`."""

from collections.abc import Callable
from typing import Any

from torch.utils.data import default_collate

from xloader.errors import UsageError
from xloader.integrations import probes
from xloader.runtime.call_stack import direct_caller, is_in


def refuse_batching() -> None:
    """Called as a loop starts. A `DataLoader` that starts it holds its `collate_fn`, whatever the variable's name."""
    caller = direct_caller()
    if is_in(caller, *probes.TORCH.packages) and any(map(_stacks_rows, caller.f_locals.values())):
        raise UsageError(
            "This dataset gives whole batches, which the DataLoader would stack into batches of batches. "
            "Pass batch_size=None to it, and set the size with .batch(n). For Hugging Face's Trainer, give the "
            "dataset to xloader.transformers.Trainer."
        )


def count_batches(dataset: object, report: Callable[[int], None]) -> bool:
    """Has the iterator that is starting workers for `dataset` report how many batches it has given, after each.

    Workers read ahead by a number that depends on timing, and the main process never calls the dataset. Yet all ranks
    must agree on whether a loop was a peek, and on where it stopped. Returns `False` if there is no such iterator, or
    if its batches are not the dataset's own.
    """
    call = probes.DATALOADER_START.find()
    if call is None or call.self._dataset is not dataset or call.self._auto_collation:
        return False

    def count(iterator: Any, batch: Any) -> Any:
        report(iterator._num_yielded + 1)
        return batch

    probes.wrap_method(call.self, "_next_data", count)
    return True


def _stacks_rows(collate: object) -> bool:
    is_hugging_faces = callable(collate) and str(getattr(collate, "__module__", "")).startswith("transformers.")
    return collate is default_collate or is_hugging_faces
