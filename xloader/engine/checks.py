"""Refuses a loop that would lose or repeat rows unasked, and warns of settings that were probably not meant."""

import warnings

from xloader.engine.recipe import Recipe
from xloader.errors import LoaderWarning, UsageError
from xloader.plan.schedule import ResumePoint, Schedule
from xloader.runtime.jobs import Job
from xloader.runtime.ranks import find_job

_SHARD = "Add .shard() to give each its own rows, or .shard(0, 1) if all are to get the same."


def check_loop(recipe: Recipe, schedule: Schedule, start: ResumePoint, known: Job | None = None) -> None:
    sharder, shuffled = schedule.sharder, _is_shuffled(recipe)
    if recipe.shard is None and shuffled and (job := find_job(known)) and job.trains_together:
        raise UsageError(f"This process is one of {job.world_size} ranks, but the dataset has no shard. {_SHARD}")
    left_out = max(sharder.unreachable_from(0), sharder.unreachable_from(start.position))
    # A shuffle leaves out other rows in each epoch, unless those are all the rows.
    if left_out and (not shuffled or left_out == sharder.rows) and _reaches_an_epochs_end(schedule):
        raise UsageError(
            f"The last {left_out} rows of an epoch are too few for {sharder.world_size} ranks, and no step before can "
            'lend any. Use .batch(n, remainder="pad") to keep them, or "drop" to leave them out.'
        )


def warn_of_settings(recipe: Recipe, schedule: Schedule, start: ResumePoint) -> None:
    sharder, shuffled = schedule.sharder, _is_shuffled(recipe)
    if recipe.shard is None and shuffled and (job := find_job()) and job.world_size > 1:
        _warn(f"This process is one of {job.world_size} tasks, and the dataset has no shard. {_SHARD}")
    if sharder.rows and not sharder.steps_from(0) and sharder.remainder == "drop":
        _warn(f'There are no batches: remainder="drop" needs {sharder.step_rows} rows, and there are {sharder.rows}.')
    for source in recipe.sources:
        if source.window_size and source.regrouped and source.selection.rows and not source.regrouped.rows:
            _warn(f"{source.regrouped.verb} gives no rows: no run is that long. A run's rows must be stored together.")
    if recipe.mix and schedule.lanes not in (None, start.lanes):
        _warn(f"lanes={schedule.lanes} has no effect: a mix has no epochs, and keeps its {start.lanes}.")


def _is_shuffled(recipe: Recipe) -> bool:
    return any(source.seed is not None for source in recipe.sources)


def _reaches_an_epochs_end(schedule: Schedule) -> bool:
    return schedule.take is None or schedule.repeat is None or schedule.take >= (schedule.sharder.steps_from(0) or 0)


def _warn(message: str) -> None:
    warnings.warn(message, LoaderWarning, stacklevel=5)
