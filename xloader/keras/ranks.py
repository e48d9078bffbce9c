"""The processes that train together. Keras reaches them through `torch.distributed`, and so does this."""

import sys
from typing import TypeVar

import keras

from xloader.errors import UsageError
from xloader.runtime.frameworks import keras_distribution, torch_group
from xloader.runtime.jobs import Placement
from xloader.runtime.ranks import ALONE

_Value = TypeVar("_Value")


def placement() -> Placement:
    group, distribution = torch_group(), keras_distribution()
    if getattr(distribution, "num_processes", 1) > 1 and (
        group is None or isinstance(distribution, keras.distribution.ModelParallel)
    ):
        raise UsageError(
            "On several processes, xloader.keras needs torch.distributed, and the whole model in each of them. "
            "Use DataParallel on the torch back end, or model.fit and model.evaluate."
        )
    return group.placement if group else ALONE


def gather(value: _Value) -> list[_Value]:
    """Every rank's `value`, on every rank."""
    values = [value] * placement().world_size
    if len(values) > 1:
        sys.modules["torch.distributed"].all_gather_object(values, value)
    return values


def broadcast(value: _Value) -> _Value:
    """The first rank's `value`."""
    values = [value]
    if placement().world_size > 1:
        sys.modules["torch.distributed"].broadcast_object_list(values)
    return values[0]
