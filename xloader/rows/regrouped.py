"""What `pack` and `window` share: new rows, each made of neighbouring selected rows when it is read."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.errors import DataError
from xloader.formats.base import CHUNK_BYTES, Chunks, FormatReader, LostRows
from xloader.rows.base import RowSet
from xloader.rows.count_cache import Counts, cached
from xloader.rows.row_map import UnitMap, plain_columns
from xloader.rows.scanning import scan, unit_starts
from xloader.rows.selection import Selection
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, bounds_of, counting_up, cut, lengths_of, ranges_of, runs_of, union

Summary = TypeVar("Summary")
Chunk: TypeAlias = pa.RecordBatch | LostRows

# Counts are kept for cells of neighbouring rows, and the detail is worked out when a cell is read.
MAX_CELLS = 1 << 21
GROUP_BYTES = 4 * CHUNK_BYTES  # What is made into new rows at a time.


class Inputs(NamedTuple):
    """The selected rows that some ranges of new rows are made of.

    `spans` has those of each range, and `places` says where each span lies among the rows of `batches`.
    """

    spans: Ranges
    places: Ranges
    batches: list[pa.RecordBatch]


@dataclass(frozen=True)
class Regrouped(RowSet):
    """New rows over a `selection`. A subclass says which of its rows each needs, and builds them."""

    selection: Selection
    crosses_units = True

    @property
    def reader(self) -> FormatReader:
        return self.selection.reader

    @property
    @abstractmethod
    def verb(self) -> str:
        """The call that gave these rows, with all that their number and order depend on. States record it."""

    @property
    @abstractmethod
    def counted_columns(self) -> tuple[str, ...]:
        """The stored columns that are read beforehand."""

    def count(self, context: ReadContext, threads: int | None) -> int:
        self.selection.count(context, threads)
        if "_counts" not in self.__dict__:
            key = self.selection.cache_key(self.counted_columns, self.verb, MAX_CELLS)
            counts = cached(key, lambda: self._count(context, threads)) if self.counted_columns else {}
            self.__dict__["_counts"] = counts
        return self.rows

    @cached_property
    def row_map(self) -> UnitMap:
        units, starts = unit_starts(self.selection)
        rows = np.diff(self._made_before(np.append(starts, self.selection.rows)))
        return UnitMap(units[rows > 0], rows[rows > 0])

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.selection.facts | {"regrouped": self.verb, "rows": self.rows}

    def seek_rows(self, columns: tuple[str, ...], ranges: int = 1) -> int:
        selected = self.selection.seek_rows(self._input_columns(columns), ranges) + self._spare_rows
        return selected * self.rows // max(1, self.selection.rows)

    def read(self, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
        columns = self._columns_in(schema)
        needed = self._input_columns(columns)
        stored_bytes, made_bytes = self.selection.footprint(needed).row_bytes, self.footprint(columns).row_bytes
        ranges = cut(ranges, self._marks(GROUP_BYTES // stored_bytes + 1, GROUP_BYTES // made_bytes + 1)).ranges
        spans = self._spans(ranges)
        wanted, places = union(spans)
        sizes = np.maximum(np.diff(places[:, 1], prepend=0) * stored_bytes, lengths_of(ranges) * made_bytes)
        with closing(self.selection.read(wanted, plain_columns(self.reader, needed), context)) as chunks:
            buffer = _Buffer(chunks)
            for group in runs_of(bounds_of(sizes)[:-1] // GROUP_BYTES):
                first, last = int(places[group.start, 0]), int(places[group.stop - 1, 1])
                inputs = Inputs(spans[group], places[group] - first, buffer.between(first, last))
                yield from self._make(ranges[group], inputs, schema)
            for _ in chunks:  # A format checks what follows its last row when asked for more.
                pass

    @abstractmethod
    def _count(self, context: ReadContext, threads: int | None) -> Counts:
        """Reads `counted_columns`. Under `max_errors`, "lost" has the ranges of rows that could not be read."""

    def _made_before(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many new rows begin before each of some selected rows, or before the next cell."""
        return self._counts["bounds"][self._counts["edges"].searchsorted(rows)]

    @abstractmethod
    def _marks(self, selected: int, made: int) -> NDArray[np.int64]:
        """Cuts the new rows into parts that take about so many `selected` rows, or are so many, at most."""

    @abstractmethod
    def _spans(self, ranges: Ranges) -> Ranges:
        """The selected rows that each of `ranges` needs. Their starts and stops never fall, but they may overlap."""

    @property
    @abstractmethod
    def _spare_rows(self) -> int:
        """About how many rows a span has beyond its share."""

    @abstractmethod
    def _columns_in(self, held: pa.Schema) -> tuple[str, ...]: ...

    @abstractmethod
    def _input_columns(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """The stored columns that `columns` need."""

    @abstractmethod
    def _build(self, ranges: Ranges, inputs: Inputs, schema: pa.Schema) -> pa.RecordBatch: ...

    @property
    def _counts(self) -> Counts:
        return self.__dict__["_counts"]

    def _cells(self, counted: Ranges) -> Ranges:
        """The cells that give each of some ranges of what they count."""
        bounds = self._counts["bounds"]
        return ranges_of(bounds.searchsorted(counted[:, 0], "right") - 1, bounds.searchsorted(counted[:, 1]))

    def _even_edges(self, least: int) -> NDArray[np.int64]:
        """Cells of `least` rows or more. Each unit begins one, so that no read starts in the unit before its own."""
        rows = self.selection.rows
        return np.union1d(
            np.arange(0, rows, max(least, -(-rows // MAX_CELLS))), np.append(unit_starts(self.selection)[1], rows)
        )

    def _scan(
        self, summarise: Callable[[pa.RecordBatch], Summary], context: ReadContext, threads: int | None
    ) -> Generator[tuple[int, Summary | LostRows], None, None]:
        verb = self.verb.partition("(")[0]
        return scan(verb, self.selection, self.counted_columns, summarise, context, threads, is_brief=True)

    def _make(self, ranges: Ranges, inputs: Inputs, schema: pa.Schema) -> Iterator[Chunk]:
        """Some `inputs` may be lost. So is a new row that needs one of those, or one that was lost in the count."""
        chunks = inputs.batches
        is_lost = [isinstance(chunk, LostRows) for chunk in chunks]
        if "lost" not in self._counts and not any(is_lost):
            yield self._build(ranges, inputs, schema)
            return
        wanted = union(inputs.spans)[0]
        bounds = bounds_of(np.array([chunk.num_rows for chunk in chunks]))
        rows = counting_up(ranges[:, 0], lengths_of(ranges))
        spans = self._spans(singles := ranges_of(rows, rows + 1))
        span = wanted[:, 0].searchsorted(spans[:, 0], "right") - 1
        places = spans + (bounds_of(lengths_of(wanted))[span] - wanted[span, 0])[:, None]
        is_hit = _overlaps(places, ranges_of(bounds[:-1], bounds[1:])[is_lost])
        is_hit |= _overlaps(spans, self._counts.get("lost", spans[:0]))
        for run in runs_of(is_hit.astype(np.int64)):
            if is_hit[run.start]:
                yield LostRows(run.stop - run.start)
                continue
            parts, _, numbers = cut(union(places[run])[0], bounds)
            own = [
                chunks[number].slice(start - bounds[number], stop - start)
                for (start, stop), number in zip(parts.tolist(), numbers.tolist(), strict=True)
            ]
            yield self._build(singles[run], Inputs(spans[run], union(spans[run])[1], own), schema)

    def _changed(self, row: int) -> DataError:
        file = self.reader.files[int(self.selection.files_of(np.array([row]))[0])]
        return DataError(
            f"{file.url}: the rows are not as they were when {self.verb} counted them. The files must not change, and "
            "a filter must give the same answer each time."
        )


def _overlaps(ranges: Ranges, others: Ranges) -> NDArray[np.bool_]:
    """Whether each of `ranges` shares a row with `others`, which ascend."""
    return others[:, 0].searchsorted(ranges[:, 1]) > others[:, 1].searchsorted(ranges[:, 0], "right")


class _Buffer:
    """Holds the chunks of a read for as long as later rows may need them."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._held: deque[tuple[int, Chunk]] = deque()
        self._stop = 0

    def between(self, start: int, stop: int) -> list[Chunk]:
        """Neither may be less than in the call before."""
        while self._held and self._held[0][0] + self._held[0][1].num_rows <= start:
            self._held.popleft()
        while self._stop < stop:
            if (chunk := next(self._chunks)).num_rows:
                self._held.append((self._stop, chunk))
                self._stop += chunk.num_rows
        parts: list[Chunk] = []
        for first, chunk in self._held:
            skipped, rows = max(0, start - first), min(stop - first, chunk.num_rows)
            parts.append(LostRows(rows - skipped) if isinstance(chunk, LostRows) else chunk[skipped:rows])
        return parts
