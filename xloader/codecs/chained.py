"""Two codecs on one column."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.codecs.base import Codec
from xloader.columns import batches
from xloader.columns.values import Spec, Value


@dataclass(frozen=True)
class ChainedCodec(Codec):
    """A codec that applies `second` to the result of `first`, as when `Pad` follows one that a dataset declares."""

    first: Codec
    second: Codec

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        self.first.outputs(field)
        return self.second.outputs(self._apply_first(field, pa.array([], field.type), np.empty(0, np.uint64))[0])

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        return self.second.decode(*self._apply_first(field, column, keys), keys)

    def _apply_first(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> tuple[pa.Field, pa.Array]:
        decoded = batches.to_arrow(self.first.decode(field, column, keys)[field.name])
        return field.with_type(decoded.type), decoded
