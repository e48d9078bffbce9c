"""`RowSet`, which is all that the engine knows of a dataset's rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader._native import rows as native
from xloader.columns.buffers import import_batch
from xloader.formats.base import Chunks, Footprint, FormatReader
from xloader.rows.row_map import UnitMap
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges

# Rows that overlap are cut into parts of at least so many times the overlap, which each part holds again.
OVERLAPS_IN_A_PART = 8
# What the native gather takes: rows in memory, each with the indices of those that are wanted.
GatherIndices = list[tuple[native.ChunkedRows, NDArray[np.uint32]]]


class RowSet(ABC):
    """Rows that can be read by their numbers. Of the methods, only `count` may be called before they are counted.

    Until they are gathered, rows may be held in a form that takes less room, which `held_schema` names.
    """

    crosses_units = False  # Whether a unit's last rows need the first of the next unit.

    if TYPE_CHECKING:  # A subclass may have it as a field.

        @property
        def reader(self) -> FormatReader: ...

    @property
    def schema(self) -> pa.Schema:
        """The columns that can be selected, as the decode stage gets them."""
        return self.reader.schema

    @abstractmethod
    def count(self, context: ReadContext, threads: int | None) -> int:
        """The number of rows. The first call may have to read some columns."""

    @property
    def rows(self) -> int:
        return int(self.row_map.bounds[-1])

    @property
    @abstractmethod
    def row_map(self) -> UnitMap:
        """The unit in which each row begins."""

    @property
    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What a resume state records of the data. Nothing in it depends on where the files lie."""

    @abstractmethod
    def footprint(self, columns: tuple[str, ...]) -> Footprint:
        """As `FormatReader.footprint`, for rows as they are held."""

    def batch_row_bytes(self, columns: tuple[str, ...]) -> int:
        """What a row takes once it is gathered."""
        return self.footprint(columns).row_bytes

    def overlap_bytes(self, columns: tuple[str, ...]) -> int:
        """What a block of neighbouring rows holds beyond its rows' own share."""
        return 0

    @abstractmethod
    def seek_rows(self, columns: tuple[str, ...], ranges: int = 1) -> int:
        """As `FormatReader.seek_rows`, in these rows."""

    def files_of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.reader.units.file[self.row_map.unit[self.row_map.holding(rows)]]

    def held_schema(self, schema: pa.Schema) -> pa.Schema:
        """The form in which the columns of a plain `schema` are read and held."""
        return schema

    @abstractmethod
    def read(self, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
        """The rows of `ranges`, which ascend and do not touch, in a `held_schema`."""

    def in_epoch(self, seed: int, epoch: int) -> RowSet:
        """The rows that an epoch's numbers stand for. Only `balance` has others in each epoch, and as many."""
        return self

    def prepared(self, columns: tuple[str, ...], context: ReadContext, threads: int | None) -> RowSet:
        """The same rows, after any work that makes whole epochs of `columns` cheaper to read."""
        return self

    def gather(self, schema: pa.Schema, indices: GatherIndices) -> pa.RecordBatch:
        """Some rows that are held in `schema`, as a batch in which they share nothing."""
        return import_batch(schema, native.gather(schema.__arrow_c_schema__(), indices))

    @abstractmethod
    def place(self, row: int, context: ReadContext, within: int = 0) -> str:
        """Names a row for a message. `within` picks one of the stored rows of a window."""
