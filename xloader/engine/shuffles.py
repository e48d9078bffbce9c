"""The shuffle of each input: fitted to its rows, or taken over from a state."""

from xloader.plan.mixings import Mixings
from xloader.plan.schedule import Point
from xloader.plan.shuffle import DEFAULT_MEMORY, MOST_PLACES, Shuffle
from xloader.plan.state import Resumption
from xloader.recipe import Recipe


def memories_of(recipe: Recipe) -> list[int]:
    """The bytes that each input may hold for mixing. Sources of a mix share the default, half of it by weight."""
    shares = recipe.mix.shares if recipe.mix else (1,)
    sharing = [
        share
        for source, share in zip(recipe.inputs, shares, strict=True)
        if source.seed is not None and not source.memory
    ]
    count, total = max(1, len(sharing)), max(1, sum(sharing))
    return [
        source.memory or (DEFAULT_MEMORY // count + DEFAULT_MEMORY * share // total) // 2
        for source, share in zip(recipe.inputs, shares, strict=True)
    ]


def shuffles_of(recipe: Recipe) -> list[Shuffle | None]:
    shares = recipe.mix.shares if recipe.mix else (1,)
    return [
        None
        if source.seed is None
        else Shuffle.fitted(
            source.seed,
            source.memory,
            memory,
            source.selection.footprint(source.columns).row_bytes,
            MOST_PLACES * share // sum(shares),
        )
        for source, share, memory in zip(recipe.inputs, shares, memories_of(recipe), strict=True)
    ]


def mixings_for(recipe: Recipe, resumption: Resumption | None = None, through: Point | None = None) -> Mixings:
    """A state's own shuffles hold for what is begun at its point, or at the later one `through`."""
    shuffles, resumption = shuffles_of(recipe), resumption or recipe.resumption
    if resumption is None:
        return Mixings.fresh(shuffles)
    point = through or resumption.point
    if recipe.mix is None:
        return resumption.mixings.continued(shuffles[0], point)
    rows = [source.selection.rows for source in recipe.inputs]
    return resumption.mixings.continued_mix(shuffles, point, recipe.mix.shares, recipe.mix.seed, rows)
