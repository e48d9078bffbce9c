"""The rows that `slice` and `filter` leave, numbered in stored order, and how to read them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns.plain_types import plain_schema
from xloader.errors import unknown_column
from xloader.formats.base import Chunks, Footprint, FormatReader
from xloader.layouts.tables.reader import snapshot_keys
from xloader.rows import expressions
from xloader.rows.base import RowSet
from xloader.rows.count_cache import cache_key
from xloader.rows.filter import Filter, Matches, count_matches
from xloader.rows.row_map import RowMap, block_stride
from xloader.rows.sizing import heavy_row_bytes
from xloader.rows.small_units import read_units
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, cut, lengths_of, ranges_of


@dataclass(frozen=True)
class Selection(RowSet):
    """A dataset's rows: those from `start` to `stop` that meet `condition`. They are counted when first needed."""

    reader: FormatReader
    start: int
    stop: int
    condition: pc.Expression | None = None
    condition_columns: tuple[str, ...] = ()
    slices: tuple[tuple[int | None, int | None], ...] = ()  # The calls that gave `start` and `stop`.

    @classmethod
    def everything(cls, reader: FormatReader) -> Selection:
        return cls(reader, 0, int(reader.units.rows.sum()))

    @property
    def is_dealt_by_position(self) -> bool:
        """Whether it is in a part of `random_split` that would hold other rows if files were added."""
        return False

    @property
    def split_calls(self) -> str | None:
        """The calls of `random_split`, and of `slice` after it, as a state records them."""
        return None

    def over(self, reader: FormatReader) -> Selection:
        """What the same calls select of another snapshot's rows."""
        selection = Selection.everything(reader)
        for start, stop in self.slices:
            selection = selection.sliced(start, stop)
        return selection if self.condition is None else selection.filtered(self.condition)

    def check_columns(self, columns: Iterable[str]) -> None:
        known = dict.fromkeys(self.reader.schema.names)
        for name in (name for name in columns if name not in known):
            raise unknown_column(name, known, "The dataset")

    def sliced(self, start: int | None, stop: int | None) -> Selection:
        kept = range(self.start, self.stop)[start:stop]
        return replace(self, start=kept.start, stop=max(kept.start, kept.stop), slices=(*self.slices, (start, stop)))

    def filtered(self, condition: pc.Expression) -> Selection:
        condition = expressions.with_typed_times(condition, plain_schema(self.reader.schema))
        columns = self._with_condition(self.columns_of(condition)) or (self.reader.schema.names[0],)
        both = condition if self.condition is None else self.condition & condition
        return replace(self, condition=both, condition_columns=columns)

    def columns_of(self, condition: pc.Expression) -> tuple[str, ...]:
        return expressions.columns_of(condition, plain_schema(self.reader.schema))

    def count(self, context: ReadContext, threads: int | None) -> int:
        if self.condition is not None and "_counted" not in self.__dict__:
            test = Filter(self.reader, self.condition, self.condition_columns)
            self.__dict__["_counted"] = count_matches(test, self._within_slice, self.cache_key(()), context, threads)
        return self.rows

    def cache_key(self, columns: tuple[str, ...], *settings: object) -> str | None:
        """Names a count of `columns` of these rows in the cache. `None` if it must not be kept."""
        condition = b"" if self.condition is None else expressions.identity(self.condition)
        if condition is None:
            return None
        settings += snapshot_keys(self.reader)
        return cache_key(self.reader, self._with_condition(columns), self.start, self.stop, condition, *settings)

    @property
    def row_map(self) -> RowMap:
        return self._matches.blocks if self._matches else self._within_slice

    @cached_property
    def order1_ranges(self) -> tuple[Ranges, NDArray[np.int64]]:
        """What `order1.cut_blocks` takes."""
        starts = self.row_map.stored[:, 0]
        strides = [0 if self._matches else block_stride(self.reader, unit) for unit in self.row_map.unit.tolist()]
        return ranges_of(starts, starts + self.row_map.rows), np.array(strides, np.int64)

    @cached_property
    def facts(self) -> dict[str, Any]:
        digest = hashlib.blake2b(self.reader.units.rows.astype("<i8").tobytes(), digest_size=8)
        paths = [PurePath(file.path).parts for file in self.reader.files]
        folders = zip(*(path[:-1] for path in paths), strict=False)
        shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, folders))
        for file, path in zip(self.reader.files, paths, strict=True):
            digest.update(f"{'/'.join(path[shared:])}/{file.size}/".encode(errors="surrogatepass"))
        return {
            "files": len(self.reader.files),
            "files_digest": digest.hexdigest(),
            "slice": [self.start, self.stop],
            "filter_digest": self._matches.digest if self._matches else None,
            "rows": self.rows,
        }

    def footprint(self, columns: tuple[str, ...]) -> Footprint:
        known = self.__dict__.setdefault("_footprints", {})
        if columns not in known:
            held, read = self.reader.footprint(columns), self._with_condition(columns)
            reader = held if read == columns else self.reader.footprint(read)
            heavy = heavy_row_bytes(self.reader, self.row_map.unit, self.row_map.rows, columns)
            known[columns] = Footprint(max(held.row_bytes, heavy), reader.reader_bytes)
        return known[columns]

    def seek_rows(self, columns: tuple[str, ...], ranges: int = 1) -> int:
        known = self.__dict__.setdefault("_seeks", {})
        if (key := (columns, ranges)) not in known:
            known[key] = self.reader.seek_rows(self._with_condition(columns), ranges)
            if self._matches:
                cells = self._matches.cells
                stored = max(1, int(lengths_of(cells.stored).sum()))
                known[key] = (known[key] + self._matches.cell_rows) * self.rows // stored
        return known[key]

    def read(self, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
        if self._matches:
            yield from self._matches.read(ranges, schema, context)
            return
        row_map = self.row_map
        ranges, _, entry = cut(ranges, row_map.bounds)
        stored = ranges + (row_map.stored[entry, 0] - row_map.bounds[entry])[:, None]
        yield from read_units(self.reader, row_map.unit[entry], stored, schema, context)

    def place(self, row: int, context: ReadContext, within: int = 0) -> str:
        row_map = self.row_map
        entry = row_map.holding(row)
        stored = row + int(row_map.stored[entry, 0] - row_map.bounds[entry])
        stored = self._matches.stored_row(row, context) if self._matches else stored
        return self.reader.place(int(row_map.unit[entry]), stored)

    @property
    def _matches(self) -> Matches | None:
        return None if self.condition is None else self.__dict__["_counted"]

    @cached_property
    def _within_slice(self) -> RowMap:
        rows = self.reader.units.rows
        firsts = np.cumsum(rows) - rows
        start, stop = np.clip(self.start - firsts, 0, rows), np.clip(self.stop - firsts, 0, rows)
        unit = np.flatnonzero(stop > start)
        return RowMap(unit, (stop - start)[unit], ranges_of(start[unit], stop[unit]))

    def _with_condition(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(columns + self.condition_columns))
