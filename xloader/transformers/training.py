"""The loader that a `Trainer` trains on, and where its state puts the `Trainer`'s own counts."""

import math
import sys
from dataclasses import dataclass
from typing import Any

from transformers import TrainerCallback

from xloader.engine.planning import state_at
from xloader.engine.recipe import Recipe
from xloader.errors import UsageError
from xloader.transformers.loader import InputLoader


@dataclass(frozen=True)
class RunPlan:
    """A run starts in `epoch`, after `batches_done` of it, and lasts until `max_steps` or the end of `epochs`."""

    epoch: int
    batches_done: int
    max_steps: int
    epochs: int


class TrainingLoader(InputLoader):
    """Gives a pass for each of the `Trainer`'s epochs, and knows which batches the optimizer has used."""

    def __init__(self, recipe: Recipe, trainer: Any) -> None:
        super().__init__(recipe, trainer)
        if not self.is_endless and not len(self):
            raise UsageError("The train_dataset has no batches. Check its filter, its slice and its remainder.")
        self._first_pass = self._pass_number()
        self._fetched_at, self._fetched = -1, 0
        self.epoch = 0

    @property
    def has_ended_its_pass(self) -> bool:
        return not self._tracker.is_amid_a_pass

    def note_fetch(self, batches: int) -> None:
        """The `Trainer` fetches all the batches of an optimizer step before it uses any."""
        if batches:
            self._fetched_at, self._fetched = self._trainer.state.global_step, batches

    def state_dict(self) -> dict[str, Any]:
        """The state after the latest optimizer step."""
        return state_at(self._recipe, self._schedule, self._tracker.point_before(self._unused()), self._shuffles)

    def set_epoch(self, epoch: int) -> None:
        if self.is_endless:
            self._tracker.go_on_from(self._tracker.point_before(self._unused()))
        else:
            super().set_epoch(self._first_pass + epoch)
        self.epoch, self._fetched = epoch, 0

    def plan(self, args: Any, steps_done: int) -> RunPlan:
        """What is left after `steps_done` optimizer steps, which may have had another global batch."""
        accumulation = args.gradient_accumulation_steps
        if self.is_endless:
            is_over = steps_done >= args.max_steps
            return RunPlan(sys.maxsize if is_over else 0, steps_done * accumulation, args.max_steps, sys.maxsize)
        epoch, left = self._pass_number() - self._first_pass, self._schedule.steps_left(self._tracker.start)
        if not left:
            epoch, left = epoch + 1, len(self)
        per_epoch, steps_left = math.ceil(len(self) / accumulation), math.ceil(left / accumulation)
        if args.max_steps > 0:
            to_come = args.max_steps - steps_done
        else:
            to_come = math.ceil(args.num_train_epochs * per_epoch) - (epoch + 1) * per_epoch + steps_left
        if to_come <= 0:
            epochs = epoch + (left < len(self))
            return RunPlan(epochs, 0, steps_done, epochs)
        # The Trainer's loop takes what is done for whole optimizer steps. To round down leaves room for every batch.
        batches_done = (len(self) - left) // accumulation * accumulation
        return RunPlan(
            epoch, batches_done, steps_done + to_come, epoch + 1 + math.ceil((to_come - steps_left) / per_epoch)
        )

    def _pass_number(self) -> int:
        return self._current_schedule().pass_number(self._tracker.start)

    def _unused(self) -> int:
        return self._fetched if self._trainer.state.global_step == self._fetched_at else 0


class EpochCallback(TrainerCallback):
    """Keeps the `Trainer` and its loader agreed on when an epoch is over."""

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        loader = others.get("train_dataloader")
        if isinstance(loader, TrainingLoader) and loader.has_ended_its_pass:
            state.epoch = loader.epoch + 1.0  # After a change of the global batch, its own count falls short.

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        loader = others.get("train_dataloader")
        if isinstance(loader, TrainingLoader) and control.should_epoch_stop and not control.should_training_stop:
            loader.set_epoch(loader.epoch + 1)
