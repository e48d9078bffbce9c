"""Refuses a chain of verbs that reads as something other than what the fixed order of the stages would do."""

from xloader.engine.recipe import Recipe
from xloader.errors import UsageError
from xloader.rows.selection import Selection
from xloader.rows.subset import FilteredPart, Subset

_AFTER_THE_ROWS = ("map", "shuffle", "shard", "bucket", "batch", "repeat", "take", "resume")
_SEQUENCE_VERBS = ("pack", "window", "bucket")
# For each verb, the verbs that it cannot follow.
_CANNOT_FOLLOW = {
    "slice": ("filter", "pack", "window", "balance", *_AFTER_THE_ROWS),
    "filter": ("pack", "window", "balance", "map", "take", "resume"),
    "random_split": ("pack", "window", "balance", *_AFTER_THE_ROWS),
    "balance": ("map", "take", "resume"),
    "pack": _AFTER_THE_ROWS,
    "window": _AFTER_THE_ROWS,
    "bucket": ("map", "take", "resume"),
    "shuffle": ("take", "resume"),
    "shard": ("take",),
    "fill_nulls": ("map",),
    "decode": ("map",),
    "repeat": ("take",),
}


def verbs_in(recipe: Recipe) -> set[str]:
    sources = recipe.sources
    present = {
        "filter": any(_ends_in_a_filter(source.selection) for source in sources),
        "pack": recipe.is_packed,
        "window": any(source.window_size for source in sources),
        "balance": any(source.balanced for source in sources),
        "bucket": recipe.bucket is not None,
        "shuffle": any(source.seed is not None for source in sources),
        "shard": recipe.shard is not None,
        "batch": recipe.batch is not None,
        "map": bool(recipe.maps),
        "repeat": recipe.repeat != 1,
        "take": recipe.take is not None,
        "resume": recipe.saved_state is not None,
        "synthetic": recipe.synthetic,
    }
    return {verb for verb, is_there in present.items() if is_there}


def check_stored_rows(recipe: Recipe, method: str, refused: tuple[str, ...] = ()) -> None:
    """For a method that answers from the stored rows of one source."""
    if recipe.mix:
        raise UsageError(f"A mix is endless, so it has no {method}. Ask its sources.")
    for earlier in sorted(verbs_in(recipe).intersection(refused)):
        raise UsageError(f"{method} sees the stored rows, and not what {earlier} gives. Call it before {earlier}.")


def _ends_in_a_filter(selection: Selection) -> bool:
    return isinstance(selection, FilteredPart) if isinstance(selection, Subset) else selection.condition is not None


def check_chain(recipe: Recipe, verb: str) -> None:
    before = verbs_in(recipe)
    if recipe.mix and verb in ("slice", "filter", "random_split", "pack", "window", "balance", "shuffle"):
        raise UsageError(f"A mix is endless, so {verb} cannot go on it. Call {verb} on each source, before mix.")
    if verb == "take" and "batch" not in before:
        raise UsageError("take counts batches, so it must follow batch. For the first n rows, use .slice(0, n).")
    if verb in ("shard", "batch", "balance", *_SEQUENCE_VERBS) and verb in before:
        raise UsageError(f"The dataset has had {verb} already. Call it once, on the dataset from before that.")
    if verb in _SEQUENCE_VERBS and "map" in before:
        raise UsageError(
            f"{verb} works on stored columns, so it cannot follow map. If it needs what the map gives, store that once "
            f"and go on from there: xl.write(dataset.batch(1000).map(fn), folder).{verb}(...). Otherwise put it first."
        )
    if verb in _SEQUENCE_VERBS:
        for earlier in before.intersection(_SEQUENCE_VERBS):
            raise UsageError(
                f"{verb} cannot follow {earlier}. Use one of them, or store what {earlier} gives with xl.write first."
            )
    if "balance" in {verb, *before} and (regrouping := {verb, *before} & {"pack", "window"}):
        raise UsageError(
            f"balance draws stored rows, so it cannot go with {min(regrouping)}. Use xl.mix of filtered datasets, or "
            f"store what {min(regrouping)} gives with xl.write and balance that."
        )
    if verb == "shuffle" and recipe.maps_after_batch:
        raise UsageError(
            "shuffle after batch and map reads as if the map got neighbouring rows, but rows are always shuffled "
            "first. Write .shuffle(...) before .batch(...)."
        )
    for earlier in _CANNOT_FOLLOW.get(verb, ()):
        if earlier in before:
            raise UsageError(
                f"{verb} after {earlier} reads as if it worked on what {earlier} gives, but it always runs first. "
                f"Write .{verb}(...) before .{earlier}(...)."
            )
