"""Lightning.

Its fit loop loads a loader's state only in some restarts, and ends a resumed epoch by its own count of batches. What it
means to do shows in the loop itself, which is on the stack whenever it calls.
"""

from typing import Any

from xloader.facades.torch.dataset import EndlessDataset, TorchDataset
from xloader.runtime.call_stack import caller


def starting_fit_loop() -> Any:
    """The fit loop, if this call comes from its start of an epoch."""
    call = caller("loops.fit_loop", "on_advance_start")
    return call and call["self"]


def unused_batches() -> int:
    """While a checkpoint is saved: a batch whose step has not run, and one fetched ahead of an endless loader."""
    call = caller("loops.fit_loop", "on_save_checkpoint")
    if call is None:
        return 0
    counts = call["self"].epoch_loop.batch_progress.current
    return counts.ready - counts.processed + _fetched_ahead(call["self"])


def start_epoch(loop: Any, dataset: TorchDataset) -> bool:
    """Moves the dataset to where the loop is. Returns whether the epoch is to have any batches."""
    _load_missed_state(loop, dataset)
    if loop.restarting:
        _recount(loop, dataset)
        done = loop.epoch_loop.batch_progress.current.processed
        if done < loop.trainer.num_training_batches:
            if dataset.starts_within_a_pass:
                return True
        elif not getattr(loop.epoch_loop, "restarted_on_train_batch_end", False):
            # The restart enters a finished epoch again, and would take one batch of the next for it.
            return False
    if isinstance(dataset, EndlessDataset):
        # A run's first iterator is made before this call. A later one is made after it, and drops what was fetched.
        if loop.trainer.current_epoch and not (loop.restarting or getattr(loop, "is_resuming", False)):
            dataset.give_back(_fetched_ahead(loop))
        return True
    # The number that the sampler is given runs ahead after some restarts.
    dataset.set_epoch(loop.trainer.current_epoch)
    return True


def _load_missed_state(loop: Any, dataset: TorchDataset) -> None:
    """A restart passes the states over at an epoch's end, and whenever `estimated_stepping_batches` was read."""
    states = getattr(loop, "_combined_loader_states_to_load", None)
    if not states or not getattr(loop, "is_resuming", loop.restarting):
        return
    stateful = (each for each in loop._combined_loader.flattened if hasattr(each, "load_state_dict"))
    for loader, state in zip(stateful, states, strict=False):
        if getattr(loader, "batches", None) is dataset:
            dataset.load_state_dict(state)
            if _fetched_ahead(loop):
                iter(loop._data_fetcher)


def _recount(loop: Any, dataset: TorchDataset) -> None:
    """The count of the epoch's batches that are done is wrong if the global batch has changed."""
    if isinstance(dataset, EndlessDataset) or len(loop._combined_loader.flattened) > 1:
        return
    progress = loop.epoch_loop.batch_progress
    if loop.trainer.num_training_batches == len(dataset) and (dataset.starts_within_a_pass or progress.is_last_batch):
        left = dataset.steps_left if dataset.starts_within_a_pass else 0
        change = len(dataset) - left - progress.current.processed
        for name in ("ready", "started", "processed", "completed"):
            setattr(progress.current, name, getattr(progress.current, name) + change)


def _fetched_ahead(loop: Any) -> int:
    return len(getattr(loop._data_fetcher, "batches", ()))
