"""One data loader for TFRecord and Parquet files, into TensorFlow and PyTorch.

`open` gives a `Dataset`, whose verbs describe the batches. `to_torch()` or `to_tf()` then gives the thing to loop over.
"""

from xloader.api.dataset import Dataset
from xloader.api.mix import mix
from xloader.api.open import open
from xloader.api.write import write
from xloader.codecs import Array, Hash, Image, Pad, Vocabulary
from xloader.columns.values import Ragged
from xloader.engine.loader import Loader
from xloader.errors import (
    DataError,
    Error,
    LoaderWarning,
    MissingExtraError,
    PathError,
    SchemaError,
    StateError,
    StorageError,
    UsageError,
)
from xloader.limits import limits

__version__ = "0.1.0"

__all__ = [
    "Array",
    "DataError",
    "Dataset",
    "Error",
    "Hash",
    "Image",
    "Loader",
    "LoaderWarning",
    "MissingExtraError",
    "Pad",
    "PathError",
    "Ragged",
    "SchemaError",
    "StateError",
    "StorageError",
    "UsageError",
    "Vocabulary",
    "limits",
    "mix",
    "open",
    "write",
]
