"""Decodes the rows of `window`: as stored rows, which then gain the window's dimension."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.values import Batch, DenseSpec, Ragged, RaggedSpec, map_leaves
from xloader.engine.read.early import EarlyDecoder
from xloader.engine.recipe import Source
from xloader.engine.stages.decode import DecodeFailure, Decoder
from xloader.engine.stages.gather import Gathered
from xloader.storage.context import ReadContext


class WindowDecoder(Decoder):
    """A `Decoder` for windows of `size` rows. Those share their random bits, so a clip's frames are cropped alike."""

    def __init__(self, source: Source, early: EarlyDecoder, context: ReadContext, keep_arrow: bool, size: int) -> None:
        super().__init__(source, early, context, keep_arrow)
        self._size, self._row_forms = size, super().forms
        self.specs = map_leaves(partial(_windowed_spec, size), self.specs)
        self.decoded_specs = {name: self.specs[name] for name in self.decoded_specs}

    @property
    def forms(self) -> dict[str, Any]:
        if not self._keep_arrow:
            return self.specs
        return {
            name: pa.list_(form, self._size) if isinstance(form, pa.DataType) else f"windows of {self._size} of {form}"
            for name, form in self._row_forms.items()
        }

    @property
    def text_kinds(self) -> dict[str, str]:
        return {name: f"windows of {self._size} of {kind}" for name, kind in super().text_kinds.items()}

    def decode(self, gathered: Gathered) -> Batch:
        try:
            return map_leaves(partial(_windowed, self._size), super().decode(gathered))
        except DecodeFailure as failure:
            failure.cause.row, failure.within = divmod(failure.cause.row, self._size)
            raise

    def _columns(self, batch: pa.RecordBatch) -> list[pa.Array]:
        views = batch.column(0)  # A gather gives each window rows of its own, one after another.
        return views.values.slice(views.offset * self._size, len(views) * self._size).flatten()

    def _keys(self, gathered: Gathered) -> NDArray[np.uint64]:
        return np.repeat(super()._keys(gathered), self._size)


def _windowed_spec(size: int, spec: DenseSpec | RaggedSpec) -> DenseSpec | RaggedSpec:
    return DenseSpec(spec.dtype, (size, *spec.shape)) if isinstance(spec, DenseSpec) else RaggedSpec(spec)


def _windowed(size: int, rows: NDArray[Any] | Ragged | pa.Array) -> Any:
    if isinstance(rows, pa.Array):
        return pa.FixedSizeListArray.from_arrays(rows, size)
    if isinstance(rows, Ragged):
        return Ragged(rows, np.arange(0, len(rows) + 1, size, dtype=np.int64))
    return rows.reshape(len(rows) // size, size, *rows.shape[1:])
