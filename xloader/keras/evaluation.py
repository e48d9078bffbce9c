"""An evaluation that gives the figures of one process, on any number of them.

Keras averages the losses of batches, so with a mask or weights the result depends on which rows share a batch. So the
ranks divide the very batches of one process among them, and not each step's rows as `shard` does.
"""

from dataclasses import replace
from typing import Any

import keras
import numpy as np

from xloader.api.dataset import Dataset
from xloader.columns import batches
from xloader.columns.values import Batch
from xloader.engine.planning import placement_of
from xloader.engine.recipe import VALID
from xloader.errors import UsageError
from xloader.keras import ranks
from xloader.keras.inputs import Input, steps_left
from xloader.utils.arguments import whole_number


def evaluate(
    model: keras.Model, x: Any, *, steps: int | None = None, callbacks: Any = None, verbose: int | str = "auto"
) -> dict[str, Any]:
    """Like `model.evaluate(x, return_dict=True)` in one process that has all the rows and no padding.

    Every rank must call it, and gets the same result. The processes of `torch.distributed` share the work, and take
    the first one's non-trainable weights, such as moving averages. Any other process evaluates all the rows itself.

    Args:
        model: A compiled model.
        x: From `to_tf()` or `to_torch()`. It is read from its start at each call. Rows that are not `_valid` are left
            out, with or without `weight="_valid"`.
        steps: The most batches for each rank. An endless dataset needs it.
        callbacks: As for `model.evaluate`.
        verbose: As for `model.evaluate`.
    """
    data, (rank, world_size) = Input.of(x, "evaluate"), ranks.placement()
    dataset, total = in_one_process(data.dataset, steps)
    facts = (dataset.state_after(0), dataset._recipe.batch, total)
    if any(other != facts for other in ranks.gather(facts)):
        raise UsageError(
            "The ranks have different data to evaluate. Open the same files on each, with the same verbs and batch "
            "size, and let .shard() divide them."
        )
    if world_size > 1:
        weights = model.non_trainable_weights
        values = ranks.broadcast([] if rank else list(map(keras.ops.convert_to_numpy, weights)))
        for weight, value in zip(weights, values, strict=True):
            weight.assign(value)

    each, extra = divmod(total, world_size)
    first, count = rank * each + min(rank, extra), each + (rank < extra)
    # The torch back end sums the metrics over the ranks after each step and at the end, so all must do so as often.
    keras_sums = keras.backend.backend() == "torch"
    if keras_sums and extra and count == each:
        model.test_on_batch(*keras.utils.unpack_x_y_sample_weight(data.first_batch()))
    logs = {}
    if count:
        share = data.over(dataset.resume(dataset.state_after(first)).take(count))
        logs = model.evaluate(share, callbacks=callbacks, verbose=verbose, return_dict=True)
    elif keras_sums:
        model.reset_metrics()
        model.get_metrics_result()
    if world_size > 1 and not keras_sums:
        logs = _summed(model, logs)
    return ranks.broadcast(logs)


def in_one_process(dataset: Dataset, steps: int | None) -> tuple[Dataset, int]:
    """The dataset without its shard and stand-ins, and how many of its batches count."""
    recipe = dataset._recipe
    lanes = recipe.shard.lanes if recipe.shard else None
    whole = Dataset(replace(recipe, shard=None, take=None)).shard(0, 1, lanes=lanes)
    limits = [recipe.take, None if steps is None else whole_number(steps, "steps", 1)]
    counts = [limit * placement_of(recipe).world_size for limit in limits if limit is not None]
    if (length := steps_left(whole)) is not None:
        counts.append(length)
    if not counts:
        raise UsageError("The data to evaluate is endless. Give steps= or validation_steps=, or leave .repeat() out.")
    if not min(counts):
        raise UsageError('The data to evaluate has no batches. Check its filter, its slice and remainder="drop".')
    return whole.map(_real_rows) if recipe.marks_valid else whole, min(counts)


def _real_rows(batch: Batch) -> Batch:
    valid = batch.get(VALID)
    if valid is None or valid.all():
        return batch
    columns = {name: value for name, value in batch.items() if batches.row_count({name: value}) == len(valid)}
    return batch | batches.join([columns], np.flatnonzero(valid))


def _summed(model: keras.Model, logs: dict[str, Any]) -> dict[str, Any]:
    """The `logs` of all ranks together. A rank without batches has none, and may not have built its metrics."""
    own = list(map(keras.ops.convert_to_numpy, model.metrics_variables)) if logs else []
    parts = list(filter(None, ranks.gather(own)))
    if not logs:
        return logs
    for variable, *values in zip(model.metrics_variables, *parts, strict=True):
        variable.assign(sum(values))
    results = {name: keras.ops.convert_to_numpy(value) for name, value in model.get_metrics_result().items()}
    return logs | {name: value if value.ndim else float(value) for name, value in results.items() if name in logs}
