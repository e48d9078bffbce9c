"""Splits a batch into the features, label and weight that a trainer expects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from xloader.engine.recipe import VALID
from xloader.errors import UsageError, unknown_column
from xloader.utils.arguments import column_names

Names = str | Sequence[str]


@dataclass(frozen=True)
class Targets:
    """The columns of `label=` and `weight=`. A single name stands for that column, and several for a dict of them."""

    label: str | tuple[str, ...] | None
    weight: str | tuple[str, ...] | None

    @classmethod
    def of(cls, label: Names | None, weight: Names | None) -> "Targets":
        if weight is not None and label is None:
            raise UsageError("weight= needs label= too: batches are then (features, label, weight).")
        return cls(_checked(label, "label="), _checked(weight, "weight="))

    def check(self, columns: Collection[str]) -> None:
        """Refuses names that are not among a batch's `columns`."""
        for argument, names in (("label=", self.label), ("weight=", self.weight)):
            for name in _listed(names):
                if name == VALID and name not in columns:
                    raise UsageError(f'Batches have no {VALID!r} here. It comes with .batch(n, remainder="pad").')
                if name not in columns:
                    raise unknown_column(name, columns, argument)

    def arrange(self, batch: dict[str, Any]) -> Any:
        """The batch itself, `(features, label)` or `(features, label, weight)`."""
        if self.label is None:
            return batch
        self.check(batch)
        taken = {*_listed(self.label), *_listed(self.weight)}
        features = {name: value for name, value in batch.items() if name not in taken}
        targets = (
            batch[names] if isinstance(names, str) else {name: batch[name] for name in names}
            for names in (self.label, self.weight)
            if names is not None
        )
        return (features, *targets)


def _checked(names: Names | None, argument: str) -> str | tuple[str, ...] | None:
    return names if names is None or isinstance(names, str) else column_names(names, argument)


def _listed(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()
