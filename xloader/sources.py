"""The two ways to begin a dataset: from files, and from other datasets."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from xloader.arguments import column_names, whole_number
from xloader.arrays import MAX_DEPTH
from xloader.chaining import verbs_in
from xloader.context import ReadContext
from xloader.dataset import Dataset
from xloader.errors import SchemaError, UsageError, unknown_column
from xloader.formats.unify import depth_of
from xloader.layouts import open_layout
from xloader.plan.blend import integer_shares
from xloader.recipe import Input, Mix, Recipe
from xloader.selection import Selection
from xloader.storage import Paths


def open(
    paths: Paths,
    *,
    columns: str | Sequence[str] | None = None,
    format: str | None = None,
    schema: pa.Schema | None = None,
    split: str | None = None,
    config: str | None = None,
    filesystem: Any = None,
    max_errors: int = 0,
) -> Dataset:
    """Finds the files and learns their schema and row counts.

    Args:
        paths: A file, folder, glob, `name@128`, URL or `Path`, or a list of these.
        columns: The columns to read, in this order. By default, all.
        format: "parquet" or "tfrecord", which the content otherwise tells; or "records" for unparsed payloads.
        schema: Types that override the inferred ones, for the columns that it names.
        split: The split to read, in a folder that has several.
        config: The configuration to read, in a folder whose Hugging Face card lists several.
        filesystem: A pyarrow or fsspec filesystem to find `paths` in.
        max_errors: How many damaged records or row groups to log and mask by `_valid`, instead of raising.
    """
    names = None if columns is None else column_names(columns, "columns=")
    max_errors = whole_number(max_errors, "max_errors", 0)
    if schema is not None and not isinstance(schema, pa.Schema):
        raise UsageError(
            f'schema= takes a pyarrow.Schema, such as pa.schema({{"x": pa.int32()}}), not {type(schema).__name__}.'
        )
    if not isinstance(config, str | None):
        raise UsageError(f"config takes the name of one configuration, such as 'default', not {config!r}.")
    context = ReadContext(max_errors=max_errors)
    layout = open_layout(
        paths,
        columns=names or None,
        format=format,
        schema=schema,
        split=split,
        config=config,
        filesystem=filesystem,
        context=context,
    )
    selection, stored = Selection.everything(layout.source), layout.source.schema.names
    names = names or layout.default_columns
    if not names and selection.stop:
        raise SchemaError('The files have rows but no columns. If they are TFRecord files, try format="records".')
    for name in sorted(set(names).difference(stored), key=names.index):
        raise unknown_column(name, stored, "columns=")
    for name in names:
        if (depth := depth_of(layout.source.schema.field(name).type)) > MAX_DEPTH:
            raise SchemaError(
                f"Column {name!r} of {layout.source.files[0].url} is nested {depth} deep, and a batch can hold "
                f"{MAX_DEPTH} levels. Leave it out with columns=, or write it again with a flatter schema."
            )
    return Dataset(Recipe((Input(layout, names, selection, max_errors),)))


def mix(datasets: Sequence[Dataset], *, weights: Sequence[float] | None = None, seed: int = 0) -> Dataset:
    """An endless stream in which each dataset repeats, and has its weight's share of the rows; by default, equal ones.

    A source keeps its own slice, filter, shuffle, decode and map. Shard, batch and take go on the mix.
    """
    if (
        isinstance(datasets, Dataset)
        or not (listed := list(datasets))
        or not all(isinstance(each, Dataset) for each in listed)
    ):
        raise UsageError("mix takes a list of datasets from xl.open.")
    recipes = [dataset._recipe for dataset in listed]
    for index, recipe in enumerate(recipes):
        if recipe.mix:
            raise UsageError(
                f"Source {index} is a mix itself. Give all sources to one mix, with their weights multiplied."
            )
        for verb in sorted(verbs_in(recipe) & {"shard", "batch", "take", "resume", "synthetic"}):
            raise UsageError(f"Source {index} of the mix has had {verb}. Call {verb} on the mix instead.")
        if recipe.repeat not in (1, None):
            raise UsageError(
                f"Source {index} of the mix has had repeat({recipe.repeat}), but a source never ends. Leave it out."
            )
    weights = [1] * len(recipes) if weights is None else list(weights)
    usable = all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights)
    if len(weights) != len(recipes) or not usable or not any(weights):
        raise UsageError(f"weights must be {len(recipes)} numbers, none negative and not all 0, not {weights!r}.")
    mixed = Recipe(
        tuple(recipe.inputs[0] for recipe in recipes),
        Mix(integer_shares([float(weight) for weight in weights]), whole_number(seed, "seed")),
        repeat=None,
    )
    threads = [recipe.threads for recipe in recipes if recipe.threads is not None]
    prefetch = [recipe.prefetch for recipe in recipes if recipe.prefetch is not None]
    mixed = replace(mixed, prefetch_bytes=min(filter(None, (each.prefetch_bytes for each in recipes)), default=None))
    return Dataset(replace(mixed, threads=min(threads, default=None), prefetch=min(prefetch, default=None)))
