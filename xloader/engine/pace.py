"""How many steps a task makes, and how many tasks run ahead."""

import math
from dataclasses import dataclass

from xloader.codecs import Pad
from xloader.engine.pipeline import Pipeline, count_rows
from xloader.ranks import default_threads

# Small batches are gathered several at a time, so that the Python around each column is paid once. A held batch pins
# the others' memory, which keeps this small.
_BUNDLE_BYTES = 4 << 20
_MANY_COLUMNS = 16  # These have twice as much.
_MOST_BUNDLED = 64
_LARGE_BATCH_BYTES = 16 << 20  # Fewer of these are made ahead.


@dataclass(frozen=True)
class Pace:
    """The most that a pass makes ahead: `tasks` of `bundle` steps each. `step_bytes` is an estimate for a batch."""

    threads: int
    bundle: int
    tasks: int
    step_bytes: int


def pace_of(pipeline: Pipeline) -> Pace:
    recipe = pipeline.recipe
    threads = recipe.threads or default_threads()
    row_bytes = max(source.selection.footprint(source.columns).row_bytes for source in recipe.inputs)
    row_bytes += sum(spec.dtype.itemsize * math.prod(size or 1 for size in spec.shape) for spec in pipeline.decoded)
    room = _BUNDLE_BYTES * (2 if len(recipe.inputs[0].columns) >= _MANY_COLUMNS else 1)
    fitting = room // max(1, row_bytes * (recipe.batch or 1))
    only_pads = all(isinstance(codec, Pad) for codec in recipe.inputs[0].decoders.values())
    may_bundle = not recipe.maps and (pipeline.decodes_steps_together or (only_pads and not recipe.mix))
    if recipe.mix:  # Each lap of a source in a bundle is a window to be held.
        for share, rows in zip(recipe.mix.shares, count_rows(recipe), strict=True):
            if share:
                fitting = min(fitting, rows * sum(recipe.mix.shares) // (share * (recipe.batch or 1)))
    bundle = max(1, min(_MOST_BUNDLED, fitting)) if may_bundle else 1
    step_bytes = row_bytes * (recipe.batch or 1)
    if recipe.prefetch is None:
        busy = max(threads, pipeline.processes)
        return Pace(threads, bundle, busy + 1 if step_bytes > _LARGE_BATCH_BYTES else 2 * busy + 1, step_bytes)
    bundle = max(1, min(bundle, recipe.prefetch // (threads + 1)))
    return Pace(threads, bundle, (recipe.prefetch + 1) // bundle, step_bytes)
