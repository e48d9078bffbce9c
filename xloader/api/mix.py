"""`xl.mix`: a dataset from other datasets."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace

from xloader.api.chaining import verbs_in
from xloader.api.dataset import Dataset
from xloader.engine.recipe import Mix, Recipe
from xloader.errors import UsageError
from xloader.plan.mix import integer_shares
from xloader.utils.arguments import whole_number


def mix(datasets: Sequence[Dataset], *, weights: Sequence[float] | None = None, seed: int = 0) -> Dataset:
    """An endless dataset in which each source has its weight's share of the rows.

    Each source repeats, in a new order each time if it is shuffled. The sources' columns and types must agree after
    their own `decode` and `map`. A source's own `map` gets that source's part of each batch. A mix has no `num_rows`,
    has a `len()` only after `take`, and cannot be a source of another.

    | Goes on | Verbs |
    |---|---|
    | each source | `slice`, `filter`, `random_split`, `pack`, `window`, `balance`, `shuffle` |
    | the mix | `shard`, `batch`, `take`, `resume`, `synthetic` |
    | either | `fill_nulls`, `decode`, `map`, `cache`, `options`, `allow_new_files` |

    `bucket` sorts the rows of all sources together. So it goes on the mix, or alike on every source.

    Args:
        datasets: The sources.
        weights: A number for each source. By default, all are equal.
        seed: Decides which sources meet in a batch.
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
    if len({recipe.bucket for recipe in recipes}) > 1:
        raise UsageError(
            "The sources of the mix differ in bucket, but their rows share each batch. Call bucket on the mix instead."
        )
    weights = [1] * len(recipes) if weights is None else list(weights)
    usable = all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights)
    if len(weights) != len(recipes) or not usable or not any(weights):
        raise UsageError(f"weights must be {len(recipes)} numbers, none negative and not all 0, not {weights!r}.")
    mixed = Recipe(
        tuple(recipe.sources[0] for recipe in recipes),
        Mix(integer_shares([float(weight) for weight in weights]), whole_number(seed, "seed")),
        bucket=recipes[0].bucket,
        repeat=None,
    )
    threads = [recipe.threads for recipe in recipes if recipe.threads is not None]
    prefetch = [recipe.prefetch for recipe in recipes if recipe.prefetch is not None]
    mixed = replace(mixed, prefetch_bytes=min(filter(None, (each.prefetch_bytes for each in recipes)), default=None))
    return Dataset(replace(mixed, threads=min(threads, default=None), prefetch=min(prefetch, default=None)))
