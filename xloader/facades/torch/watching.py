"""Counts the batches that a `DataLoader` with worker processes hands over.

Its workers read ahead by a number that depends on timing, and it calls nothing of the dataset's in the main process.
Yet all ranks must agree on whether a loop was a peek, and on where it stopped. So its iterator is found on the stack
while it starts the workers, and made to report each batch.
"""

import weakref
from collections.abc import Callable
from typing import Any

from xloader.runtime.call_stack import caller


def watch_starting_iterator(dataset: object, report: Callable[[int], None]) -> bool:
    """Tells whether an iterator straight over `dataset` is starting. `report` gets its count of batches so far."""
    call = caller("dataloader", "__init__")
    iterator = call and call.get("self")
    if getattr(iterator, "_dataset", None) is not dataset or getattr(iterator, "_auto_collation", True):
        return False
    if not hasattr(iterator, "_next_data") or not hasattr(iterator, "_num_yielded"):
        return False
    reference = weakref.ref(iterator)  # The workers end when the iterator is dropped.

    def next_data() -> Any:
        watched: Any = reference()
        batch = type(watched)._next_data(watched)
        report(watched._num_yielded + 1)
        return batch

    vars(iterator)["_next_data"] = next_data
    return True
