"""Accelerate.

Its `prepare` would put a loader of its own around the dataset, which deals the batches to the ranks a second time and
reads a step ahead. So the loader declares itself prepared, and does for itself what remains: it goes to the
accelerator's device, joins its checkpoints, and says when an epoch ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xloader.errors import UsageError
from xloader.runtime.call_stack import caller
from xloader.runtime.ranks import find_job


@dataclass(frozen=True)
class Preparation:
    """What an `Accelerator` asks of the loaders that it prepares."""

    device: Any
    processes: int
    saves_state: bool


@dataclass(eq=False)
class Loop:
    """What `accumulate` and `gather_for_metrics` ask of the loader in use. No rows are added that they must cut."""

    end_of_dataloader: bool = False
    remainder: int = 0


def preparation_under_way() -> Preparation | None:
    call = caller("accelerate.accelerator", "prepare_data_loader")
    if call is None:
        return None
    accelerator = call["self"]
    places = accelerator.device_placement if call.get("device_placement") is None else call["device_placement"]
    ranks = job.world_size if (job := find_job()) else accelerator.num_processes
    return Preparation(accelerator.device if places else None, ranks, accelerator.use_stateful_dataloader)


def batches_to_skip() -> int | None:
    """`skip_first_batches` builds its own loader around `loader.dataset`, and takes that for batches."""
    call = caller("accelerate.data_loader", "skip_first_batches")
    return None if call is None else call["num_batches"]


def trainers_epoch() -> int | None:
    """Hugging Face's `Trainer` tells a resumed epoch only to the loader that skips, which does not pass it on."""
    call = caller("transformers.trainer", "train")
    return None if call is None else int(call["self"].state.epoch or 0)


@contextmanager
def announced_loop() -> Iterator[Loop]:
    from accelerate.state import GradientState

    state, loop = GradientState(), Loop()
    state._add_dataloader(loop)
    try:
        yield loop
    finally:
        state._remove_dataloader(loop)


def refuse_second_sharding() -> None:
    """Accelerate's own loaders call `set_epoch` on every rank as a loop starts, so all ranks fail together."""
    if caller("accelerate.data_loader", "set_epoch") and (job := find_job()) and job.world_size > 1:
        raise UsageError(
            "Accelerate would deal this DataLoader's batches to the ranks itself, and lose or repeat rows. "
            "Give accelerator.prepare() the loader from .shard().batch(n).to_torch(), with no DataLoader around it."
        )
