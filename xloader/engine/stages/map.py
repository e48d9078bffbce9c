"""Applies the user's functions to a batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xloader._native.rows import own_dicts, replaced_columns
from xloader.columns.batches import size_of, spec_of
from xloader.columns.forms import conform, has_items, ragged_rank
from xloader.columns.values import Batch, DenseSpec
from xloader.engine.guard.kept_arrays import MapCall
from xloader.engine.guard.map_guard import MapGuard
from xloader.engine.recipe import VALID, Map
from xloader.engine.stages.mask import map_with_mask
from xloader.errors import SchemaError
from xloader.plan.keys import key_for
from xloader.runtime.processes import ProcessPool


class _Forms:
    """The form that each of a map's columns had when it first had items, which its later batches get too."""

    def __init__(self, producer: str) -> None:
        self._producer = producer
        self._specs: dict[tuple[str, ...], Any] = {}
        self._dense: set[str] = set()
        self._passed_on: set[str] = set()  # Dense columns that came as they were given, whose form holds already.

    def keep(self, batch: Batch, given: Batch) -> Batch:
        for name in replaced_columns(batch, given, self._passed_on):
            if name in self._dense and type(value := batch[name]) is np.ndarray and value.size:  # It fits as it is.
                if value is given.get(name):
                    self._passed_on.add(name)
                continue
            batch[name] = self._keep(batch[name], (name,))
            if isinstance(self._specs.get((name,)), DenseSpec):
                self._dense.add(name)
        return batch

    def _keep(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {name: self._keep(child, (*path, name)) for name, child in value.items()}
        if path not in self._specs and not has_items(value):
            return value
        spec = self._specs.get(path) or self._specs.setdefault(path, spec_of(value))
        value = conform(value, spec)
        if ragged_rank(value) > ragged_rank(spec):
            raise SchemaError(
                f"{self._producer} gave {path[0]!r} as an array in one batch, and with rows of varying length in "
                "another. Return lists of lists or xl.Ragged in all. For a tokenizer, leave out return_tensors, or pad."
            )
        return value


class Mapper:
    """Runs some maps in turn, each on the calling thread or in its own processes.

    `seed` starts the arguments of `key_for` that give their random numbers.
    """

    def __init__(self, maps: Sequence[Map], seed: tuple[Any, ...]) -> None:
        self.guards: list[MapGuard] = []
        self._functions: list[Callable[[Batch, int | None], Batch]] = []
        for step in maps:
            if step.processes:
                apply = partial(_apply_in_process, step, step.name, set())
                self._functions.append(ProcessPool(apply, step.processes, step.name))
            else:
                self.guards.append(guard := MapGuard(step))
                self._functions.append(partial(_apply, step, step.name, guard))
        self._maps, self._seed, self._forms = maps, seed, [_Forms(step.name) for step in maps]
        self.input_bytes = 0  # The most that any of the functions was given, of the latest batch that was measured.

    def apply(self, batch: Batch, moment: tuple[int, ...], measures: bool) -> Batch:
        """`moment` names the step and the rank, so that a resumed run draws the same numbers."""
        largest = 0
        for index, step in enumerate(self._maps):
            if measures:
                largest = max(largest, size_of(batch))
            key = key_for("map", key_for(*self._seed, *moment), index) if step.wants_rng else None
            batch = self._forms[index].keep(self._functions[index](batch, key), batch)
        if measures:
            self.input_bytes = largest
        return batch

    def close(self) -> None:
        for step in self._functions:
            if isinstance(step, ProcessPool):
                step.close()


def _apply(step: Map, name: str, guard: MapGuard, batch: Batch, key: int | None) -> Batch:
    return guard.call(partial(_with_mask, step, name, key), batch)


def _apply_in_process(step: Map, name: str, numbers: set[str], batch: Batch, key: int | None) -> Batch:
    """A process makes one call at a time."""
    return _with_mask(step, name, key, MapCall(name, numbers), own_dicts(batch))


def _with_mask(step: Map, name: str, key: int | None, call: MapCall, batch: Batch) -> Batch:
    function = step.function if key is None else partial(_with_rng, step.function, key)
    if VALID in batch:
        return map_with_mask(partial(call.result, function), batch, name)
    return call.result(function, batch)


def _with_rng(function: Callable[..., Any], key: int, batch: Batch) -> Any:
    return function(batch, rng=np.random.default_rng(key))
