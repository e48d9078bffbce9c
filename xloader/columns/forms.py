"""Gives a value the form that its column has in other batches, where its own rows leave that open."""

from typing import Any

import numpy as np

from xloader.columns.values import DenseSpec, Ragged, RaggedSpec, Spec


def has_items(value: Any) -> bool:
    """Without any, a value says nothing of its type, or of how deep its lists go."""
    if isinstance(value, dict):
        return any(map(has_items, value.values()))
    return has_items(value.values) if isinstance(value, Ragged) else bool(value.size)


def ragged_rank(form: Any) -> int:
    """The dimensions that vary in a value or a spec."""
    return 1 + ragged_rank(form.values) if isinstance(form, Ragged | RaggedSpec) else 0


def conform(value: Any, spec: Spec) -> Any:
    """The same rows in the form of `spec`, as far as that changes no item. What cannot fit is left as it is."""
    if isinstance(value, dict):
        specs = spec if isinstance(spec, dict) else {}
        return {name: conform(child, specs[name]) if name in specs else child for name, child in value.items()}
    if isinstance(value, Ragged):
        if isinstance(spec, RaggedSpec):
            return Ragged(conform(value.values, spec.values), value.offsets)
        return _stacked(value, spec) if isinstance(spec, DenseSpec) else value
    if value.shape == (0,):
        return _empty(spec)
    if isinstance(spec, RaggedSpec) and value.ndim > 1:
        rows, length, *rest = value.shape
        offsets = np.arange(rows + 1, dtype=np.int64) * length
        return conform(Ragged(value.reshape(rows * length, *rest), offsets), spec)
    return np.empty(value.shape, spec.dtype) if isinstance(spec, DenseSpec) and not value.size else value


def _stacked(value: Ragged, spec: DenseSpec) -> Any:
    lengths = np.unique(value.lengths)
    if not spec.shape or len(lengths) != 1:
        return value
    items = conform(value.values, DenseSpec(spec.dtype, spec.shape[1:]))
    return value if isinstance(items, Ragged) else items.reshape(len(value), lengths[0], *items.shape[1:])


def _empty(spec: Spec) -> Any:
    if isinstance(spec, dict):
        return {name: _empty(child) for name, child in spec.items()}
    if isinstance(spec, RaggedSpec):
        return Ragged(_empty(spec.values), np.zeros(1, np.int64))
    return np.empty((0, *(size or 0 for size in spec.shape)), spec.dtype)
