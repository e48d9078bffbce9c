"""Finds the loader behind what `to_tf()` or `to_torch()` gave."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from xloader.api.dataset import Dataset
from xloader.engine.loader import Loader
from xloader.engine.planning import placement_of, schedule_for, start_of, state_at
from xloader.engine.recipe import Recipe
from xloader.errors import UsageError


@dataclass(frozen=True)
class Input:
    """The `loader` of an argument to Keras, and how to `remake` that argument for another recipe."""

    loader: Loader[Any]
    remake: Callable[[Recipe], Any]

    @staticmethod
    def find(data: object) -> "Input | None":
        # Whoever has made one of these has imported its facade.
        if (facade := sys.modules.get("xloader.facades.tensorflow.dataset")) and (origin := facade.Origin.of(data)):
            return Input(origin.loader, origin.remake)
        if (facade := sys.modules.get("xloader.facades.torch.loader")) and isinstance(data, facade.TorchLoader):
            make, batches = facade.torch_loader, data.batches
            settings = (batches._targets, batches.transfer.pin_memory, batches.transfer.device)
            return Input(batches, lambda recipe: make(recipe, *settings))
        return None

    @staticmethod
    def of(data: object, function: str) -> "Input":
        if found := Input.find(data):
            return found
        raise UsageError(
            f"xloader.keras.{function} takes what to_tf() or to_torch() returns, not {type(data).__name__}. Of "
            "tf.data's stages, only map, prefetch and with_options may follow: put the others before to_tf()."
        )

    @property
    def dataset(self) -> Dataset:
        """As the user wrote it."""
        return Dataset(self.loader._recipe)

    def next_state(self) -> dict[str, Any]:
        """Where the loader's next pass starts. Its `state_dict` would count a peek."""
        loader = self.loader
        return state_at(loader._recipe, loader._current_schedule(), loader._tracker.start, loader._shuffles)

    def over(self, dataset: Dataset) -> Any:
        return self.remake(dataset._recipe)

    def first_batch(self) -> Any:
        """A batch that any back end takes, from a loader of its own."""
        dataset = Dataset(replace(self.loader._recipe, saved_state=None, take=1))
        # With a state, it is not moved to the epoch of a running `fit`.
        batch = next(iter(self.over(dataset.resume(dataset.state_after(0)))))
        return keras.tree.map_structure(_portable, batch)


def steps_left(dataset: Dataset) -> int | None:
    """The batches of the first pass, which is short after a resume. `None` if it has no end."""
    schedule = schedule_for(dataset._recipe, placement_of(dataset._recipe))
    return schedule.steps_left(start_of(dataset._recipe, schedule))


def _portable(tensor: Any) -> Any:
    if keras.ops.is_tensor(tensor):
        return tensor
    return keras.ops.convert_to_tensor(np.asarray(tensor.cpu() if hasattr(tensor, "is_cuda") else tensor))
