"""The loader of one evaluation or prediction, and the tally that counts each of its rows once."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from accelerate.utils import recursively_apply

from xloader.engine.planning import placement_of, schedule_for
from xloader.engine.recipe import Recipe
from xloader.errors import UsageError
from xloader.integrations.accelerate import announced_loop
from xloader.transformers.inputs import Inputs
from xloader.transformers.loader import InputLoader


class EvaluationLoader(InputLoader):
    """Without a shuffle, each process gets one lane as it is stored. So their rows, end to end, are in order."""

    def __init__(self, recipe: Recipe, trainer: Any) -> None:
        if recipe.take is None and recipe.saved_state is None and recipe.sources[0].seed is None:
            recipe = replace(recipe, shard=recipe.shard and replace(recipe.shard, lanes=None), bucket=None)
        if schedule_for(recipe, placement_of(recipe)).sharder.unreachable_from(0):
            recipe = replace(recipe, remainder="pad")
        super().__init__(recipe, trainer)
        if self.is_endless:
            raise UsageError("An endless dataset cannot be evaluated. Leave out .repeat(), or add .take(steps).")

    def __iter__(self) -> Generator[Inputs, None, None]:
        with announced_loop() as status, closing(super().__iter__()) as batches:
            for inputs in batches:
                status.end_of_dataloader = not self._tracker.is_amid_a_pass
                yield inputs


class Tally:
    """Gathers an evaluation's results from processes whose batches differ in size.

    Of `copies` neighbouring processes, which get the same rows, the first counts.
    """

    def __init__(self, accelerator: Any, copies: int) -> None:
        self._accelerator, self._counts = accelerator, accelerator.process_index % copies == 0
        self._has_rows = False
        self._steps: list[Any] = []  # For each step and process: its rows, its loss's weight, and that loss.

    @property
    def rows(self) -> int:
        return int(self._table[..., 0].sum())

    @property
    def loss(self) -> float | None:
        _, weights, losses = self._table.reshape(-1, 3).T
        return float(np.average(losses[weights > 0], weights=weights[weights > 0])) if weights.any() else None

    def add_step(self, inputs: Inputs, loss: torch.Tensor | None) -> None:
        self._has_rows = self._counts and inputs.rows > 0
        weight = inputs.weight if self._has_rows and loss is not None else 0
        own = [inputs.rows * self._has_rows, weight, float(loss) if loss is not None and weight else 0.0]
        own_row = torch.tensor([own], dtype=torch.float32, device=self._accelerator.device)
        self._steps.append(self._accelerator.gather(own_row).cpu().numpy())

    def gather(self, results: Any) -> Any:
        """The latest step's results for the real rows of all processes."""
        accelerator = self._accelerator

        def gather_one(tensor: torch.Tensor) -> torch.Tensor:
            tensor = torch.atleast_1d(tensor)
            own_size = torch.tensor([len(tensor) * self._has_rows], device=tensor.device)
            sizes, padded = accelerator.gather(own_size).tolist(), accelerator.pad_across_processes(tensor)
            parts = accelerator.gather(padded).chunk(len(sizes))
            return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

        return results if accelerator.num_processes == 1 and self._has_rows else recursively_apply(gather_one, results)

    def losses(self, steps: slice) -> list[Any]:
        """For each of these steps, its rows' losses, which are those of their batches."""
        return [np.repeat(step[:, 2], step[:, 0].astype(int)) for step in self._steps[steps]]

    def in_order(self, results: Any, is_joined: bool) -> Any:
        """Results by process and then by step. They are arrays if `is_joined`, and otherwise a list of the steps'."""
        sizes = self._table[..., 0].astype(int)
        if results is None or np.count_nonzero(sizes.sum(0)) < 2:
            return results
        if is_joined:
            processes = np.repeat(np.indices(sizes.shape)[1].ravel(), sizes.ravel())
            return _take(results, np.argsort(processes, kind="stable"), len(processes))
        stops = sizes.cumsum(1)
        return [
            _take(
                results[step], slice(stops[step, process] - sizes[step, process], stops[step, process]), stops[step, -1]
            )
            for process, step in zip(*sizes.T.nonzero(), strict=True)
        ]

    @property
    def _table(self) -> Any:
        return np.array(self._steps, np.float64).reshape(-1, self._accelerator.num_processes, 3)


def _take(results: Any, index: Any, rows: int) -> Any:
    """An output without an entry for each row, such as a model's auxiliary loss, is left as it is."""
    take: Callable[[Any], Any] = lambda array: array[index] if len(array) == rows else array  # noqa: E731
    return recursively_apply(take, results, test_type=lambda value: isinstance(value, np.ndarray))
