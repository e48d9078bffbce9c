"""The readers that are timed. Each module has `passes(job)`, and is imported only in the process that times it."""

import importlib
import warnings
from collections.abc import Callable
from typing import Any

from xloader.tools.bench.job import Passes, TimingJob

# The usual reader of each format, for those who have no xloader.
NATIVE_READERS = {"parquet": "pyarrow", "tfrecord": "tf.data", "records": "tf.data"}
TF_DATA_SETTINGS = ("parallel readers", "one reader", "AUTOTUNE")
ARROW_THREADS, WITHOUT_TF_DATA = "Arrow's threads", "tensors without tf.data"
PYARROW_SETTINGS = ("a thread for each core", ARROW_THREADS)

_MODULES = {"xloader": "xloader_defaults", "tf.data": "tf_data", "pyarrow": "pyarrow_loop"}


def settings_for(reader: str, framework: str) -> tuple[str, ...]:
    if reader == "pyarrow":
        return (*PYARROW_SETTINGS, WITHOUT_TF_DATA) if framework == "tensorflow" else PYARROW_SETTINGS
    return TF_DATA_SETTINGS if reader == "tf.data" else ("defaults",)


def import_reader(reader: str) -> Callable[[TimingJob], Passes]:
    return importlib.import_module(f"{__name__}.{_MODULES[reader]}").passes


def from_numpy(framework: str) -> Callable[[Any], Any]:
    """A function that hands a NumPy array to torch, or leaves it as it is."""
    if framework != "torch":
        return lambda array: array
    import torch

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    return lambda array: array if array.dtype == object else torch.from_numpy(array)
