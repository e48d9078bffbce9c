"""Accelerate.

Its `prepare` would put a loader of its own around the dataset, which deals the batches to the ranks a second time and
reads a step ahead. So the loader declares itself prepared, and does for itself what remains: it goes to the
accelerator's device, joins its checkpoints, and says when an epoch ends.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xloader.errors import UsageError
from xloader.integrations import probes
from xloader.runtime.call_stack import direct_caller, frames_in, is_in
from xloader.runtime.ranks import find_job


@dataclass(frozen=True)
class Preparation:
    """What an `Accelerator` asks of the loaders that it prepares."""

    device: Any
    processes: int
    saves_state: bool


@dataclass(eq=False)
class LoopStatus:
    """What `accumulate` and `gather_for_metrics` ask of the loader in use. No rows are added that they must cut."""

    end_of_dataloader: bool = False
    remainder: int = 0


def preparation_under_way() -> Preparation | None:
    call = probes.ACCELERATE_PREPARE.find()
    if call is None:
        return None
    accelerator = call.self
    places = accelerator.device_placement if call.device_placement is None else call.device_placement
    ranks = job.world_size if (job := find_job()) else accelerator.num_processes
    return Preparation(accelerator.device if places else None, ranks, accelerator.use_stateful_dataloader)


def batches_to_skip() -> int | None:
    """The count given to `skip_first_batches`, if that is calling. It takes `loader.dataset` for batches."""
    call = probes.ACCELERATE_SKIP.find() if is_in(direct_caller(), "accelerate") else None
    return call.num_batches if call else None


@contextmanager
def announced_loop() -> Iterator[LoopStatus]:
    """Makes a loop the one whose end Accelerate waits for."""
    from accelerate.state import GradientState

    state, status = GradientState(), LoopStatus()
    probes.ACCELERATE_GRADIENT_STATE.check(state)
    state._add_dataloader(status)
    try:
        yield status
    finally:
        state._remove_dataloader(status)


def refuse_second_sharding() -> None:
    """Called by `set_epoch`, which Accelerate's own loaders call as a loop starts. So all ranks fail together."""
    is_wrapped = any(isinstance(frame.f_locals.get("self"), Iterable) for frame in frames_in("accelerate"))
    if is_wrapped and (job := find_job()) and job.world_size > 1:
        raise UsageError(
            "Accelerate would deal this DataLoader's batches to the ranks itself, and lose or repeat rows. "
            "Give accelerator.prepare() the loader from .shard().batch(n).to_torch(), with no DataLoader around it. "
            "For Hugging Face's Trainer, give the dataset to xloader.transformers.Trainer."
        )
