"""Where selected rows are stored, and how to read stored rows in plain types."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.plain import plain_schema, recast_batch
from xloader.context import ReadContext
from xloader.formats.base import Chunks, Lost, Source, most_seek_points
from xloader.ranges import Ranges, bounds_of, cut, runs_of
from xloader.waiting import check_stopped


@dataclass(frozen=True)
class Stretches:
    """Stored rows `start` to `stop` of `unit`, of which `rows` are selected, one at least."""

    unit: NDArray[np.int64]
    start: NDArray[np.int64]
    stop: NDArray[np.int64]
    rows: NDArray[np.int64]

    @cached_property
    def bounds(self) -> NDArray[np.int64]:
        """The number of each one's first selected row, and then the total."""
        return bounds_of(self.rows)

    def holding(self, rows: Any) -> Any:
        return self.bounds.searchsorted(rows, "right") - 1

    def by_unit(self, ranges: Ranges) -> Iterator[tuple[int, Ranges, NDArray[np.int64]]]:
        """Each unit that ascending `ranges` reach: its part of them, cut by stretches, and the stretch of each."""
        ranges, _, stretch = cut(ranges, self.bounds)
        units = self.unit[stretch]
        return ((int(units[run.start]), ranges[run], stretch[run]) for run in runs_of(units))


def block_stride(source: Source, unit: int) -> int:
    """The power of two at whose multiples a unit may be cut into blocks, or 0. Stored states depend on it."""
    units = source.units
    if not units.seekable[unit]:
        return 0
    points = most_seek_points(source.files[units.file[unit]].size)
    return 1 << ((int(units.rows[unit]) - 1) // points).bit_length()


def plain_columns(source: Source, columns: Sequence[str]) -> pa.Schema:
    return plain_schema(pa.schema([source.schema.field(name) for name in columns]))


def read_stored(source: Source, unit: int, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
    with closing(source.read_ranges(unit, ranges, schema.names, context)) as chunks:
        for chunk in chunks:
            check_stopped()
            yield chunk if isinstance(chunk, Lost) else recast_batch(chunk, schema)
