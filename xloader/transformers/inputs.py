"""Turns a NumPy batch into a model's arguments, as the `Trainer` and its collator would turn the rows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import DataCollatorWithPadding, DefaultDataCollator, default_data_collator

from xloader.codecs.chained import final_pad
from xloader.columns import batches
from xloader.columns.values import Batch, Ragged, Value, leaves, map_leaves
from xloader.engine.recipe import VALID, Recipe
from xloader.errors import UsageError
from xloader.facades.torch.tensors import to_torch
from xloader.integrations.transformers import is_packed
from xloader.transformers.models import IGNORED, is_causal, takes
from xloader.transformers.packing import causal_inputs

_LABELS = ("labels", "label", "label_ids")


class Inputs(dict[str, Any]):
    """A model's arguments, for some real `rows`. Without any, they are stand-ins that keep the processes in step.

    `weight` is the number of terms in the batch's mean loss. `token_mask` marks what is no padding in a packed batch.
    """

    rows: int
    weight: int
    token_mask: torch.Tensor | None = None


@dataclass(frozen=True)
class InputMaker:
    """Makes the `Inputs` of a `recipe`'s batches. With `wanted`, only those columns are used."""

    recipe: Recipe
    model: torch.nn.Module
    collator: Callable[[list[dict[str, Any]]], Mapping[str, Any]]
    wanted: Collection[str] | None

    def __call__(self, batch: Batch) -> Inputs:
        valid = batch.pop(VALID, None)
        rows = batches.row_count(batch)
        if not rows:
            raise UsageError(
                "A map gave a batch without rows, or with columns of unequal length. To leave rows out, use .filter(), "
                f"or return a {VALID!r} that is false for them. To reshape a batch, use a data_collator."
            )
        if valid is not None and not valid.all():
            rows = int(np.count_nonzero(valid))
            batch = batches.join([batch], np.flatnonzero(valid)) if rows else batch
        if self.recipe.is_packed and not is_packed(batch):
            raise UsageError(
                "A map has left out 'position_ids' or 'segment_ids', so packed documents would see each other. Keep "
                "both, as in `return batch | {...}`. To train without them, store the map's result with xl.write."
            )
        inputs = self._packed(batch) if is_packed(batch) else self._unpacked(batch)
        inputs.rows, inputs.weight = rows, rows and count_targets(inputs, self.model, rows)
        return inputs

    def _packed(self, batch: Batch) -> Inputs:
        if not (self._only_stacks or type(self.collator) is DataCollatorWithPadding):
            raise UsageError("A packed batch is padded already, and gets its own labels. Leave out the data_collator.")
        needed = {name: batch[name] for name in ("segment_ids", "attention_mask", "shift_labels") if name in batch}
        columns = _stacked(self._used(batch) | needed)
        inputs = Inputs(causal_inputs(columns, self.model))
        inputs.token_mask = columns["segment_ids"] != 0
        return inputs

    def _unpacked(self, batch: Batch) -> Inputs:
        columns = self._used(batch)
        self._check_padding(columns)
        inputs = Inputs(_stacked(columns) if self._only_stacks and columns else {})
        if columns and not self._only_stacks:
            inputs.update(self.collator(_rows(columns)))
        if not inputs:
            raise UsageError(
                f"The model takes none of the columns {list(batch)}. Give them its arguments' names in a map, or pass "
                "a data_collator that does, with remove_unused_columns=False."
            )
        return inputs

    @property
    def _only_stacks(self) -> bool:
        return self.collator is default_data_collator or type(self.collator) is DefaultDataCollator

    def _used(self, batch: Batch) -> Batch:
        return {name: value for name, value in batch.items() if self.wanted is None or name in self.wanted}

    def _check_padding(self, columns: Batch) -> None:
        """`Pad` leaves no trace in a batch, so a model would take its padding for tokens."""
        for source in self.recipe.sources:
            pads = {name: pad for name, each in source.codecs.items() if (pad := final_pad(each)) and name in columns}
            if "input_ids" in pads and "attention_mask" not in columns and takes(self.model, "attention_mask"):
                raise UsageError(
                    "'input_ids' is padded, but there is no 'attention_mask', so the model would attend to the "
                    "padding. Make one in a map, or leave out xl.Pad and pass processing_class=tokenizer."
                )
            if "input_ids" in pads and is_causal(self.model) and _has_labels_in_padding(columns):
                raise UsageError(f"The loss would count the padding. Set 'labels' to {IGNORED} where the mask is 0.")
            if "labels" in pads and columns["labels"].dtype.kind in "iu" and pads["labels"].value != IGNORED:
                raise UsageError(f"The loss would count the padding of 'labels'. Use xl.Pad(value={IGNORED}).")


def count_targets(inputs: Mapping[str, Any], model: torch.nn.Module, rows: int) -> int:
    """The labels that the loss counts. Where they are no tensor, the `rows`."""
    labels = inputs.get("shift_labels", inputs.get("labels"))
    if not isinstance(labels, torch.Tensor):
        return rows
    if labels.ndim > 1 and "shift_labels" not in inputs and is_causal(model):
        labels = labels[..., 1:]
    return int((labels != IGNORED).sum())


def _has_labels_in_padding(columns: Batch) -> bool:
    labels, mask = columns.get("labels"), columns.get("attention_mask")
    if not (isinstance(labels, np.ndarray) and isinstance(mask, np.ndarray)) or labels.shape != mask.shape:
        return False
    return bool((labels[mask == 0] != IGNORED).any())


def _stacked(columns: Batch) -> dict[str, Any]:
    """What the default collator makes of the rows: it calls the labels `labels`, and leaves out text."""
    labels = [name for name in _LABELS if name in columns]
    if len(labels) > 1:
        raise UsageError(f"Both {labels[0]!r} and {labels[1]!r} would be the labels. Leave one out with columns=.")
    tensors = {}
    for name, column in columns.items():
        dense = map_leaves(lambda leaf, name=name: _dense(leaf, name), column)  # type: ignore[misc]
        if not any(leaf.dtype == object for leaf in leaves(dense)):
            tensors["labels" if name in labels else name] = map_leaves(_tensor, dense)
        elif name in labels:
            raise UsageError(f"Column {name!r} is text, and labels must be numbers. Convert it in a map.")
    if isinstance(label := tensors.get("labels"), torch.Tensor) and not label.is_floating_point():
        tensors["labels"] = label.long()
    return tensors


def _dense(column: Any, name: str) -> Any:
    if not isinstance(column, Ragged):
        return column
    values, lengths = _dense(column.values, name), column.lengths
    if values.dtype == object:
        return values
    if len(set(lengths.tolist())) > 1:
        raise UsageError(
            f"The rows of {name!r} differ in length. Pass processing_class=tokenizer or a data_collator that pads "
            "them, or use .decode() with xl.Pad, or .pack()."
        )
    return values.reshape(len(lengths), lengths.max(initial=0), *values.shape[1:])


def _tensor(array: Any) -> torch.Tensor:
    """Models expect int64 and float32, as Python's numbers give. Images keep their bytes."""
    if array.dtype.kind in "iu" and not (array.dtype == np.uint8 and array.ndim > 2):
        array = array.astype(np.int64, copy=False)
    return to_torch(array.astype(np.float32) if array.dtype == np.float64 else array)


def _rows(column: Value) -> list[Any]:
    """Rows as collators expect them: Python's numbers and lists, and tensors where they have more dimensions."""
    if isinstance(column, dict):
        return [dict(zip(column, row, strict=True)) for row in zip(*map(_rows, column.values()), strict=True)]
    if isinstance(column, np.ndarray) and column.ndim > 2 and column.dtype != object:
        return list(_tensor(column))
    return column.tolist()
