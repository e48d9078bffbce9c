"""Infers the specs of what a dataset's maps give, by running them on a few batches."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from xloader.columns.values import Batch, DenseSpec, Spec, innermost, leaves, map_leaves
from xloader.engine.recipe import Map, Recipe
from xloader.errors import SchemaError
from xloader.facades.numpy import numpy_loader
from xloader.facades.tensorflow.signature import REMEDY, Signature, common_spec, spec_of_value


class _Samples(NamedTuple):
    """What some maps were given, and what they made. Of a mix, only the latter is known."""

    given: list[Batch]
    made: list[Batch]


def infer_specs(recipe: Recipe, before_maps: dict[str, Spec]) -> dict[str, Spec]:
    """The specs of the columns after the maps. A dimension is static if it is the same in all samples."""
    has_text = any(innermost(spec).dtype == object for spec in leaves(before_maps))
    may_vary = has_text or not Signature(before_maps, None).is_regular
    given, made = _sample(recipe, 4 if may_vary else 1)
    if not made:
        raise SchemaError(f"to_tf() learns what a map gives from a first batch, and the dataset has none. {REMEDY}")
    if may_vary:
        # The longest rows of full batches are often equally long, so single rows are tried too, if the map takes them.
        with suppress(Exception):
            singles = _sample(replace(recipe, batch=1), 8)
            given, made = given + singles.given, made + singles.made
    doubtful = _constant_by_chance(before_maps, _common_specs(given)) if given else set()

    def loosen(spec: Any) -> Any:
        if type(spec) is not DenseSpec:
            return spec
        return replace(spec, shape=tuple(None if size in doubtful else size for size in spec.shape))

    return map_leaves(loosen, _common_specs(made))


def _sample(recipe: Recipe, steps: int) -> _Samples:
    given: list[Batch] = []

    def record(batch: Batch) -> Batch:
        given.append(batch)
        return batch

    first = () if recipe.mix else (Map(record, wants_rng=False),)
    # The stored order spares the filling of a window.
    sources = tuple(replace(source, seed=None, maps=(*first, *source.maps)) for source in recipe.sources)
    fresh = replace(recipe, sources=sources, saved_state=None, shard=None, repeat=None if recipe.mix else 1)
    with numpy_loader(replace(fresh, take=steps, prefetch=0)) as loader:
        return _Samples(given, list(loader))


def _constant_by_chance(allowed: dict[str, Spec], seen: dict[str, Spec]) -> set[int]:
    """The sizes of dimensions that may vary before the maps, and did not in the samples."""
    return {
        size
        for name in allowed
        for spec, found in zip(leaves(allowed[name]), leaves(seen[name]), strict=True)
        if isinstance(spec, DenseSpec)
        for fixed, size in zip(spec.shape, found.shape, strict=True)
        if fixed is None and size is not None
    }


def _common_specs(samples: list[Batch]) -> dict[str, Spec]:
    return {name: _column_spec([sample[name] for sample in samples if name in sample]) for name in samples[0]}


def _column_spec(values: list[Any]) -> Spec:
    """An empty array says little of its type. A value that fits no common spec is refused when its batch comes."""
    specs = [spec_of_value(value) for value in values if getattr(value, "size", 1)] or [spec_of_value(values[0])]
    return reduce(lambda common, spec: common_spec(common, spec) or common, specs, common_spec(specs[0], specs[0]))
