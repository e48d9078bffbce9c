"""The interface of a codec."""

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.values import Spec, Value


class Codec(ABC):
    """Turns one stored column into tensors. Immutable and picklable; `decode` runs on several threads at once."""

    @abstractmethod
    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        """The columns that `decode` gives, `field.name` among them. Raises `SchemaError` if the type does not fit."""

    @abstractmethod
    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        """Decodes one batch, which may be a slice, hold nulls or have no rows.

        `keys` holds 64 random bits for each row, fixed by the seed, the epoch and the row. Use no other randomness.
        Raises `BadRowError` with the row's index in `column`.
        """
