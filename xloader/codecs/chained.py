"""Two codecs on one column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.codecs.base import Codec
from xloader.columns import batches
from xloader.columns.values import Spec, Value
from xloader.errors import UsageError

Codecs = Codec | Sequence[Codec]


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


def as_codec(given: Codecs, name: str) -> Codec:
    """One codec for what `decode` was given for the column `name`."""
    codecs = given if isinstance(given, list | tuple) else [given]
    if not codecs or not all(isinstance(codec, Codec) for codec in codecs):
        raise UsageError(
            f"decode takes a codec such as xl.Image(...) or xl.Pad() for {name!r}, a list of them, or None, "
            f"not {given!r}. For a function of your own, use map."
        )
    return reduce(ChainedCodec, codecs)
