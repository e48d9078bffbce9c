"""Holds the text and bytes that repeat as codes, so that a shuffle moves small numbers and each has one object."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader._native.rows import Interner
from xloader.columns import buffers, nulls
from xloader.columns.buffers import export
from xloader.columns.plain_types import recast
from xloader.columns.strings import TEXT_TYPES, is_large
from xloader.rows.base import GatherIndices

CODE = pa.uint16()  # As it is held. A window's size is planned without the codes, so they are narrow.
_INDEX = pa.int32()


class InternedColumn:
    """A column of `kind` that is held as two: its codes, and the `rest`, which has the values whose code is 0.

    Its objects take `max_bytes` at most. Nulls become `blank`, an array of one value, if that is given.
    """

    def __init__(self, kind: pa.DataType, as_str: bool, max_bytes: int, blank: pa.Array | None) -> None:
        self._kind, self._is_large, self._blank = kind, is_large(kind), blank
        self._interner = Interner(kind in TEXT_TYPES, as_str, max_bytes)
        self._for_null = 0 if blank is None else int(self._intern(blank, 0)[0][0])
        self._repeats = True

    def split(self, column: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The rest and the codes of a column that may have its dictionary."""
        rows = len(column)
        if not self._repeats or not self._keeps_dictionary(column):
            column = recast(column, self._kind)
        elif column.type.index_type != _INDEX or column.type.value_type != self._kind:
            entries = recast(column.dictionary, self._kind)
            column = pa.DictionaryArray.from_arrays(column.indices.cast(_INDEX), entries, safe=False)
        codes, missed = self._intern(column, self._for_null) if self._repeats else (None, rows)
        if codes is None or 2 * missed > rows:
            self._repeats = not self._interner.is_full
            return self._filled(recast(column, self._kind)), _as_arrow(np.zeros(rows, np.uint16))
        held = _as_arrow(codes.astype(np.uint16))
        offsets = pa.py_buffer(np.zeros(rows + 1, np.int64 if self._is_large else np.int32))
        rest = pa.Array.from_buffers(self._kind, rows, [None, offsets, pa.py_buffer(b"")])
        if missed:
            rest = pc.if_else(held.cast(pa.bool_()), rest, self._filled(recast(column, self._kind)))
        return rest, held

    def objects(self, codes: NDArray[np.uint16], indices: GatherIndices, rest: int) -> NDArray[np.object_] | None:
        """The values of gathered `codes`, with those of column `rest` in the windows. `None` if one is unfit."""
        out = np.empty(len(codes), object)
        return out if self._interner.gather(codes.astype(np.int32), indices, rest, self._is_large, out) else None

    def restore(self, rest: pa.Array, codes: pa.Array) -> pa.Array:
        """The values of both columns, as a gather has given them."""
        widened = buffers.view(codes, np.dtype(np.uint16)).astype(np.int32)
        parts = self._interner.restore(widened, export(rest), self._is_large)
        kind = pa.large_string() if self._kind in TEXT_TYPES else pa.large_binary()
        return pa.Array.from_buffers(kind, len(rest), [rest.buffers()[0], *map(pa.py_buffer, parts)])

    def _intern(self, column: pa.Array, for_null: int) -> tuple[NDArray[np.int32], int]:
        return self._interner.intern(export(column), self._is_large, for_null)

    def _filled(self, column: pa.Array) -> pa.Array:
        return column if self._blank is None else nulls.fill(column, self._blank[0].as_py())

    @staticmethod
    def _keeps_dictionary(column: pa.Array) -> bool:
        return pa.types.is_dictionary(column.type) and len(column.dictionary) <= len(column)


def _as_arrow(codes: NDArray[np.uint16]) -> pa.Array:
    return pa.Array.from_buffers(CODE, len(codes), [None, pa.py_buffer(codes)])
