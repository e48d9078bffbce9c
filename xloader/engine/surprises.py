"""Warns of settings that work, but probably not as the user meant."""

import warnings

from xloader.errors import LoaderWarning
from xloader.plan.schedule import Point, Schedule
from xloader.ranks import ALONE, find_placement
from xloader.recipe import Recipe

_MANY_LANES = 8


def warn_of_surprises(recipe: Recipe, schedule: Schedule, start: Point) -> None:
    dealer = schedule.dealer
    shuffled = any(source.seed is not None for source in recipe.inputs)
    if recipe.shard is None and shuffled and (job := find_placement() or ALONE).world_size > 1:
        _warn(
            f"This process is one of {job.world_size} ranks, but the dataset is not sharded, so all ranks get the "
            "same rows. Add .shard(), or .shard(0, 1) if that is meant."
        )
    if left_out := dealer.unreachable_from(start.position) or dealer.unreachable_from(0):
        _warn(
            f"The last {left_out} rows of an epoch are left out, too few for {dealer.world_size} "
            'ranks. Use .batch(n, remainder="pad") to keep them.'
        )
    if dealer.rows and not dealer.steps_from(0) and dealer.remainder == "drop":
        _warn(f'There are no batches: remainder="drop" needs {dealer.step_rows} rows, and there are {dealer.rows}.')
    held = -(-start.lanes // dealer.world_size)
    if shuffled and held > _MANY_LANES:
        _warn(
            f"This rank holds {held} of {start.lanes} lanes, and each may take the shuffle's full memory. "
            f"Pass lanes={dealer.world_size} to shard(); it takes effect at the next epoch."
        )
    if recipe.mix and schedule.lanes not in (None, start.lanes):
        _warn(f"lanes={schedule.lanes} has no effect: a mix has no epochs, and keeps its {start.lanes}.")


def _warn(message: str) -> None:
    warnings.warn(message, LoaderWarning, stacklevel=5)
