"""The class of each row, for `balance`."""

from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.errors import UsageError
from xloader.formats.base import LostRows
from xloader.rows.count_cache import Counts
from xloader.rows.row_codes import Coded, RowCodes
from xloader.rows.scanning import scan
from xloader.rows.selection import Selection
from xloader.rows.value_counts import comparable, from_bytes, to_bytes
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import runs_of

_MAX_CLASSES = (1 << 16) - 1


class Classes(RowCodes):
    """Numbers the values of a column from 1, in the order in which they first occur."""

    dtype = np.dtype("<u2")

    def __init__(self, selection: Selection, column: str) -> None:
        super().__init__(selection, (column,), "balance")

    @cached_property
    def values(self) -> list[Any]:
        return from_bytes(self.notes["values"], self.columns[0])

    def rows_of(self, classes: NDArray[np.int64], ranks: NDArray[np.int64]) -> NDArray[np.int64]:
        """The number of each row that follows `ranks` others of its class."""
        rows, order = np.empty_like(ranks), np.lexsort((ranks, classes))
        for own in (order[run] for run in runs_of(classes[order])):
            code = int(classes[own[0]])
            before = self.before[:, code]
            cells = before.searchsorted(ranks[own], "right") - 1
            for run in runs_of(cells):
                members = np.flatnonzero(self.in_cell(cell := int(cells[run.start])) == code)
                rows[own[run]] = self.edges[cell] + members[ranks[own[run]] - before[cell]]
        return rows

    def _scan(self, context: ReadContext, threads: int | None, notes: Counts) -> Coded:
        def encode(chunk: pa.RecordBatch) -> pa.DictionaryArray:
            return comparable(chunk.column(0)).dictionary_encode(null_encoding="encode")

        known: pa.Array | None = None
        with closing(scan("balance", self.selection, self.columns, encode, context, threads)) as scanned:
            for first, found in scanned:
                if isinstance(found, LostRows):
                    yield first, found
                    continue
                known = pc.unique(found.dictionary if known is None else pa.concat_arrays([known, found.dictionary]))
                if len(known) > _MAX_CLASSES:
                    raise UsageError(
                        f"balance takes a column of classes, and {self.columns[0]!r} has over {_MAX_CLASSES:,} "
                        "different values. Store a coarser column with xl.write, and balance that."
                    )
                codes = pc.index_in(found.dictionary, known, skip_nulls=False).to_numpy() + 1
                yield first, codes[found.indices.to_numpy()]
        notes["values"] = to_bytes(pa.nulls(0) if known is None else known)
