"""What a trial's process is asked to do."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

# Starts a pass, and gives each batch with its number of rows.
Passes = Callable[[], Iterable[tuple[Any, int]]]


@dataclass(frozen=True)
class Feature:
    """How tf.data parses one feature. `size` is 0 for a scalar, and `None` for a length that varies."""

    key: str
    dtype: str
    size: int | None
    is_sequence: bool


@dataclass(frozen=True)
class Job:
    """`paths` to `columns` are for xloader. The native readers get what a person would have typed in: the rest."""

    reader: str
    framework: str
    setting: str
    batch: int
    seconds: float
    cores: int
    image: str | None
    paths: list[str]
    split: str | None
    format: str
    columns: list[str]
    files: list[str]
    stored_columns: list[str]
    features: list[Feature]
    compression: str
    buffer_rows: int
    config: str | None = None


IMAGE_SIZE = (224, 224)


def receiver(framework: str) -> Callable[[Any], Any]:
    """Hands a NumPy array to torch, or leaves it as it is."""
    if framework != "torch":
        return lambda array: array
    import torch

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    return lambda array: array if array.dtype == object else torch.from_numpy(array)
