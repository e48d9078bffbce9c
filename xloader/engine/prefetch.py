"""How many batches are made ahead, and in how large tasks."""

import math
from dataclasses import dataclass

from xloader.codecs.chained import keeps_items
from xloader.engine.planning import count_rows
from xloader.engine.recipe import Recipe
from xloader.engine.stages import Stages
from xloader.formats.base import width_factor
from xloader.runtime.ranks import default_threads

# Small batches are gathered several at a time, so that the Python around each column is paid once. A held batch pins
# the others' memory, which keeps this small.
_BUNDLE_BYTES = 4 << 20
_MANY_COLUMNS = 16  # These have twice as much, as do sliding windows, which grow in the gather.
# Beside the windows of a default shuffle, larger ones hardly count. Packed rows need them, since their ids take most.
_LARGE_BUNDLE_BYTES = 16 << 20
_MAX_BUNDLED = 64
_LARGE_BATCH_BYTES = 16 << 20  # Fewer of these are made ahead.

_DEFAULT_BYTES = 128 << 20
_MIN_TASKS = 2  # One is handed over while the next is made.
_MIN_BUNDLES = 8  # In the limit, so that a smaller limit gives smaller bundles before it gives idle threads.
_DECAY = 0.9  # Of the expected size, for each smaller task.
_TASK_SECONDS = 0.02  # A bundle's steps are mapped one after another, so a slow map gets fewer of them.


@dataclass(frozen=True)
class PrefetchConfig:
    """The most that a pass makes ahead: `tasks` of `bundle` steps each. `step_bytes` is an estimate for a batch."""

    threads: int
    bundle: int
    tasks: int
    step_bytes: int


def prefetch_config(stages: Stages) -> PrefetchConfig:
    recipe = stages.recipe
    threads = recipe.threads or default_threads()
    row_bytes = max(source.row_set.batch_row_bytes(source.columns) for source in recipe.sources)
    row_bytes += sum(spec.dtype.itemsize * math.prod(size or 1 for size in spec.shape) for spec in stages.decoded)
    room = _BUNDLE_BYTES * (2 if len(recipe.sources[0].columns) >= _MANY_COLUMNS or recipe.sources[0].regrouped else 1)
    only_pads = all(keeps_items(codec) for source in recipe.sources for codec in source.decoders.values())
    # Other codecs take so long that their tasks would be too few.
    if recipe.is_packed or (only_pads and all(each.seed is not None and not each.memory for each in recipe.sources)):
        room = _LARGE_BUNDLE_BYTES
    room *= width_factor(len(recipe.sources[0].columns))
    fitting = room // max(1, row_bytes * (recipe.batch or 1))
    # Copies of one batch are bundled only if all their columns have rows.
    may_bundle = (stages.has_fixed_shapes or only_pads) and not (recipe.synthetic and recipe.maps)
    if recipe.mix:  # Each lap of a source in a bundle is a window to be held.
        for share, rows in zip(recipe.mix.shares, count_rows(recipe), strict=True):
            if share:
                fitting = min(fitting, rows * sum(recipe.mix.shares) // (share * (recipe.batch or 1)))
    bundle = max(1, min(_MAX_BUNDLED, fitting)) if may_bundle else 1
    step_bytes = row_bytes * (recipe.batch or 1)
    if stages.reseeds:  # With one task, the maps run only while the loop waits, and so draws nothing.
        return PrefetchConfig(threads, bundle if recipe.prefetch is None else 1, 1, step_bytes)
    if recipe.prefetch is None:
        busy = max(threads, stages.processes)
        tasks = busy + 1 if step_bytes > _LARGE_BATCH_BYTES else 2 * busy + 1
        return PrefetchConfig(threads, bundle, tasks, step_bytes)
    bundle = max(1, min(bundle, recipe.prefetch // (threads + 1)))
    return PrefetchConfig(threads, bundle, (recipe.prefetch + 1) // bundle, step_bytes)


class PrefetchLimit:
    """Keeps the batches that are made ahead within a number of bytes.

    Only a batch that is made shows what decoding and maps make of it. So those under way count as the largest of the
    latest, and a loader starts with few until it has seen one.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._limit = recipe.prefetch_bytes or (_DEFAULT_BYTES if recipe.prefetch is None else None)
        self._width_factor = width_factor(len(recipe.sources[0].columns))
        self._step_bytes: float | None = None
        self._has_maps = bool(recipe.maps)
        self._seen_steps, self._quick_steps = 0, 1

    def note(self, size: int, steps: int, step_seconds: float = 0) -> None:
        self._seen_steps += steps
        self._quick_steps = int(_TASK_SECONDS / max(step_seconds, 1e-6))
        self._step_bytes = max(size / steps, _DECAY * (self._step_bytes or 0), 1)

    def bundle(self, config: PrefetchConfig) -> int:
        """The steps for the next task."""
        most = config.bundle
        if self._has_maps:  # No more steps are under way than have shown what the maps make of them.
            most = max(1, min(most, self._quick_steps, self._seen_steps // config.tasks))
        if self._limit is None:
            return most
        bundles = max(max(_MIN_BUNDLES, config.threads + 1) // self._width_factor, _MIN_TASKS)
        step_bytes = max(self._step_bytes or 1, config.step_bytes)
        return max(1, min(most, int(self._limit // bundles // step_bytes)))

    def task_bytes(self, config: PrefetchConfig, steps: int) -> float:
        """What maps may add before a task is cut short: twice what is expected, or else its share of the limit."""
        limit = self._limit or _DEFAULT_BYTES
        return max(2 * steps * (self._step_bytes or 0), limit / max(config.tasks, _MIN_BUNDLES))

    def has_room(self, config: PrefetchConfig, tasks: int, made_bytes: int, steps_under_way: int) -> bool:
        if self._limit is None or tasks < _MIN_TASKS:
            return True
        if self._step_bytes is None:
            return False
        expected = (steps_under_way + self.bundle(config)) * max(self._step_bytes, config.step_bytes)
        return made_bytes + expected <= self._limit
