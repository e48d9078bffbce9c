"""Keeps the processes' batches to one shape. With another in each, a jitted step would hang or mix up their data.

The processes do not talk: each measures the same few batches, and holds its own to them.
"""

from dataclasses import replace
from typing import Any, NoReturn

from xloader.columns.values import Batch, DenseSpec
from xloader.engine.recipe import Recipe, Shard
from xloader.errors import UsageError
from xloader.facades.jax.dtypes import check_dense, map_columns
from xloader.facades.numpy import numpy_loader
from xloader.runtime.jobs import Job, Precedence

_SAMPLED_BATCHES = 8

Forms = dict[str, tuple[str, tuple[int, ...]]]  # The type and the shape of each column.


def check_fixed(name: str, spec: DenseSpec) -> None:
    if None in spec.shape:
        _refuse(f"column {name!r} has a size that varies from batch to batch")


class MappedShapes:
    """The shapes that a recipe's maps give to the first full batches of the stored order."""

    def __init__(self, recipe: Recipe) -> None:
        sample = replace(
            recipe,
            sources=tuple(replace(source, seed=None, balanced=None) for source in recipe.sources),
            shard=Shard(Job(0, 1, Precedence.USER), None),
            bucket=None,
            remainder="drop" if recipe.remainder == "keep" else recipe.remainder,
            repeat=None if recipe.mix else 1,
            take=_SAMPLED_BATCHES,
            saved_state=None,
        )
        self._batch = recipe.batch or 1
        self._may_be_short = recipe.remainder == "keep"
        if not recipe.mix:
            sample = replace(sample, batch=max(1, min(self._batch, recipe.sources[0].row_set.rows)))
        self._sampled_rows = sample.batch or 1
        with numpy_loader(sample) as loader:
            self._forms, *others = list(map(_forms, loader)) or [{}]
        for forms in others:
            _compare(forms, self._forms)

    def check(self, batch: Batch, rows: int) -> None:
        """`rows` went into the maps."""
        rows = rows if self._may_be_short else self._batch
        expected = {
            name: (dtype, (*(size * rows // self._sampled_rows for size in shape[:1]), *shape[1:]))
            for name, (dtype, shape) in self._forms.items()
        }
        _compare(_forms(batch), expected)


def _forms(batch: Batch) -> Forms:
    forms: Forms = {}

    def note(name: str, column: Any) -> None:
        check_dense(name, column)
        forms[name] = (str(column.dtype), column.shape)

    map_columns(note, batch)
    return forms


def _compare(forms: Forms, expected: Forms) -> None:
    for name in sorted({*forms, *expected}) if forms != expected else ():
        if forms.get(name) != expected.get(name):
            one, other = (
                f"{each[name][0]}{list(each[name][1])}" if name in each else "absent" for each in (expected, forms)
            )
            _refuse(f"after the map, column {name!r} is {one} in one batch and {other} in another")


def _refuse(reason: str) -> NoReturn:
    raise UsageError(
        f"The processes' batches form one array only if they have one shape and type, but {reason}. Give it a fixed "
        'size, as with xl.Pad(length), xl.Image(size) or a tokenizer\'s padding="max_length".'
    )
