"""Hugging Face's own `Trainer`, when it is handed a torch loader. `xloader.transformers` has one that takes datasets.

That `Trainer` knows nothing of a loader's state, its stand-ins or its uneven batches. It may train on one where none of
those matter. Everything else is refused.
"""

import json
import math
import sys
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from xloader.engine.recipe import VALID
from xloader.errors import UsageError
from xloader.integrations import probes
from xloader.runtime.call_stack import direct_caller, is_in

REMEDY = "Give the dataset itself, without .to_torch(), to xloader.transformers.Trainer."
_MODULE = "transformers.trainer"
_GO_BETWEENS = ("torch", "torchdata", "accelerate", "multiprocessing")


def is_packed(batch: Mapping[str, Any]) -> bool:
    return "segment_ids" in batch and "position_ids" in batch


def is_fetching() -> bool:
    """Whether the `Trainer` itself asks for batches, and not a callback that has a loop of its own."""
    if _MODULE not in sys.modules:
        return False
    return is_in(direct_caller(*_GO_BETWEENS), _MODULE) or probes.TRANSFORMERS_FETCH.find() is not None


def resumed_epoch() -> int | None:
    """The epoch in which the `Trainer` skips batches, if one is running."""
    call = probes.TRANSFORMERS_TRAIN.find()
    return int(call.self.state.epoch or 0) if call else None


def check_use(dataset: Any) -> None:
    """Called as the `Trainer` starts a loop over a `TorchDataset`."""
    call = probes.TRANSFORMERS_TRAIN.find()
    if call is None or probes.TRANSFORMERS_EVALUATE.find():
        raise _refusal("would miscount the rows of an evaluation or a prediction")
    if dataset._recipe.is_packed:
        raise _refusal("would let packed documents see each other")
    trainer = call.self
    is_direct = getattr(trainer.callback_handler.train_dataloader, "batches", None) is dataset
    if trainer.args.world_size > 1 and not (is_direct and dataset.is_sharded):
        raise _refusal("would lose or repeat rows on several processes, unless it gets a sharded loader as it is")
    if call.resume_from_checkpoint and not (
        is_direct and _finds_its_place(trainer, dataset, Path(call.resume_from_checkpoint))
    ):
        raise _refusal(
            "cannot find its place in this dataset again",
            " That needs ignore_data_skip=True for this checkpoint, and starts its epoch again.",
        )


def checked_batches(batches: Any) -> Generator[Any, None, None]:
    with closing(batches):
        for batch in batches:
            if isinstance(batch, Mapping) and VALID in batch:
                raise _refusal(f"would train on rows that are not {VALID!r}")
            if isinstance(batch, Mapping) and is_packed(batch):
                raise _refusal("would let packed documents see each other")
            yield batch


def _finds_its_place(trainer: Any, dataset: Any, checkpoint: Path) -> bool:
    """It skips as many batches as it has counted, which is right if the epochs and the processes are as they were."""
    args, state = trainer.args, trainer.state
    if (
        args.ignore_data_skip
        or state.global_step > json.loads((checkpoint / "trainer_state.json").read_bytes())["global_step"]
    ):
        return True
    if dataset.is_endless:
        return False
    epochs, steps = divmod(state.global_step, math.ceil(len(dataset) / args.gradient_accumulation_steps))
    is_same_job = len(list(checkpoint.glob("rng_state*.pth"))) == args.world_size
    epoch = epochs + steps * args.gradient_accumulation_steps / len(dataset)
    return math.isclose(epoch, state.epoch, rel_tol=1e-12) and (is_same_job or not steps)


def _refusal(problem: str, more: str = "") -> UsageError:
    return UsageError(f"transformers.Trainer {problem}. {REMEDY}{more}")
