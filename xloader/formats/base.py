"""What the rest of xloader asks of a set of files in one format."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges

# What one chunk of a read should come to, both as stored and as decoded: small enough to stay in the caches and to
# keep an open read cheap, large enough that the Python around it does not count.
CHUNK_BYTES = 2 << 20


@dataclass(frozen=True)
class Units:
    """The parts of the files that can be read on their own, in stored order: row groups, or whole record files.

    A `seekable` unit was cut into blocks by order 1, and still is by the digest of a filter's matches.
    """

    file: NDArray[np.int64]
    rows: NDArray[np.int64]
    seekable: NDArray[np.bool_]


def max_seek_points(size: int) -> int:
    """At how many rows a seekable file of `size` bytes may be cut into blocks.

    They are the multiples of the least power of two that has no more. Stored states depend on this.
    """
    gap = min(max(size // 128, 16 << 10), 1 << 20)
    return size * 3 // (2 * gap) + 1


@dataclass(frozen=True)
class Footprint:
    """The memory that reading some columns takes.

    The order of a shuffle depends on `row_bytes`, so that must follow from the files' content alone: not from a
    library's version, a buffer's size, a cache or an index.
    """

    row_bytes: int  # An average row, as Arrow.
    reader_bytes: int  # What a read of a large unit holds.


@dataclass(frozen=True)
class LostRows:
    """Stands in a read for rows that are damaged, and that `max_errors` lets pass."""

    num_rows: int


Chunks = Generator[pa.RecordBatch | LostRows, None, None]


@dataclass(frozen=True)
class SchemaVariant:
    """A schema as some files store it, before it is unified with the others'."""

    schema: pa.Schema
    files: list[File]


class FormatReader(ABC):
    """Files with one schema and known row counts. Picklable, holds nothing open, and is read from many threads."""

    format: str
    files: Sequence[File]
    schema: pa.Schema
    units: Units
    variants: Sequence[SchemaVariant] = ()  # Empty if the schema was declared.

    @abstractmethod
    def read(self, unit: int, start: int, stop: int, columns: Sequence[str], context: ReadContext) -> Chunks:
        """Yields exactly the unit's rows from `start` to `stop`, in chunks of about `CHUNK_BYTES`.

        A chunk has `columns`, in that order, with their types in `schema`. The generator may be resumed on another
        thread, or closed early. Damage goes to `context.tolerate`, and then a `LostRows` takes the rows' place.
        """

    def read_ranges(self, unit: int, ranges: Ranges, columns: Sequence[str], context: ReadContext) -> Chunks:
        """As `read`, for the rows of all `ranges` end to end. They ascend and do not touch. A chunk may span many."""
        for start, stop in ranges.tolist():
            yield from self.read(unit, start, stop, columns, context)

    def seek_rows(self, columns: Sequence[str], ranges: int = 1) -> int:
        """What it costs to start a read at any row of a large unit, as the rows that could be read for as much.

        That is for each of `ranges` in one read. It guides how much is read at a time, and never the order.
        """
        return int(self.units.rows.max(initial=1))

    @abstractmethod
    def footprint(self, columns: Sequence[str]) -> Footprint: ...

    @abstractmethod
    def place(self, unit: int, row: int) -> str:
        """Names a row of a unit for a message, as in "data/a.parquet, row group 2, row 17"."""

    def may_match(self, condition: pc.Expression) -> NDArray[np.bool_]:
        """For each unit, false if its metadata shows that no row meets `condition`."""
        return np.ones(len(self.units.rows), np.bool_)
