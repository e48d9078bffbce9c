"""Refuses a chain of verbs that reads as something other than what the fixed order of the stages would do."""

from xloader.engine.recipe import Recipe
from xloader.errors import UsageError

# For each verb, the verbs that it cannot follow.
_CANNOT_FOLLOW = {
    "slice": ("filter", "shuffle", "shard", "batch", "map", "repeat", "take", "resume"),
    "filter": ("map", "take", "resume"),
    "shuffle": ("take", "resume"),
    "shard": ("take",),
    "fill_nulls": ("map",),
    "decode": ("map",),
    "repeat": ("take",),
}


def verbs_in(recipe: Recipe) -> set[str]:
    sources = recipe.sources
    present = {
        "filter": any(source.selection.condition is not None for source in sources),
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


def check_chain(recipe: Recipe, verb: str) -> None:
    before = verbs_in(recipe)
    if recipe.mix and verb in ("slice", "filter", "shuffle"):
        raise UsageError(f"A mix is endless, so {verb} cannot go on it. Call {verb} on each source, before mix.")
    if verb == "take" and "batch" not in before:
        raise UsageError("take counts batches, so it must follow batch. For the first n rows, use .slice(0, n).")
    if verb in ("shard", "batch") and verb in before:
        raise UsageError(f"The dataset has had {verb} already. Call it once, on the dataset from before that.")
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
