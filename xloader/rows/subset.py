"""The parts of `random_split`, and what a later `slice` or `filter` leaves of them."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns.plain_types import plain_schema
from xloader.errors import DataError, printable
from xloader.formats.base import Chunks, Footprint, FormatReader, LostRows
from xloader.plan.keys import key_for
from xloader.plan.split import DealtPart, part_sizes, parts_of_hashes
from xloader.rows import expressions
from xloader.rows.count_cache import Counts
from xloader.rows.picking import numbers_in, read_rows, through_cells
from xloader.rows.row_codes import Coded, RowCodes
from xloader.rows.row_list import RowList, lists_rows
from xloader.rows.row_map import RowMap
from xloader.rows.scanning import scan
from xloader.rows.selection import Selection
from xloader.rows.value_hash import hash_values
from xloader.storage import origin
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, runs_of

MAX_PARTS = 255

_AnySubset = TypeVar("_AnySubset", bound="Subset")


def random_parts(selection: Selection, shares: tuple[float, ...], by: str | None, seed: int) -> list[Selection]:
    """`shares` are fractions, or without `by` also numbers of rows."""
    chain = selection.chain if isinstance(selection, Subset) else ()
    # With one seed, a part's values would otherwise all fall in the same part again.
    depth = sum(isinstance(each, RandomPart | KeyedPart) and each.by == by for each in chain)
    key, parts = key_for("split", seed, depth), range(len(shares))
    call = f"random_split({list(shares)}{'' if by is None else f', by={by!r}'}, seed={seed})"
    if by is None:
        return [RandomPart.of(selection, f"{call}[{part}]", shares=shares, part=part, key=key) for part in parts]
    codes = _PartCodes(selection, by, shares, key)
    lost_to = shares.index(max(shares))
    return [
        KeyedPart.of(selection, f"{call}[{part}]", codes=codes, code=part + 1, has_the_lost=part == lost_to, by=by)
        for part in parts
    ]


@dataclass(frozen=True, kw_only=True)
class Subset(Selection):
    """Some of the rows of a `parent`, which the call `verb` keeps. The inherited fields are those of the parent."""

    parent: Selection
    verb: str

    @classmethod
    def of(cls: type[_AnySubset], parent: Selection, verb: str, **own: Any) -> _AnySubset:
        inherited = (parent.reader, parent.start, parent.stop, parent.condition, parent.condition_columns)
        return cls(*inherited, parent=parent, verb=verb, **own)

    @property
    def chain(self) -> tuple[Subset, ...]:
        """The subsets from the first split on."""
        return (*(self.parent.chain if isinstance(self.parent, Subset) else ()), self)

    @property
    def is_dealt_by_position(self) -> bool:
        return any(isinstance(each, RandomPart) for each in self.chain)

    @property
    def split_calls(self) -> str:
        return ".".join(each.verb for each in self.chain if not isinstance(each, FilteredPart))

    def over(self, reader: FormatReader) -> Selection:
        parent = self.parent.over(reader)
        return self.of(parent, self.verb, **self._settings_over(parent))

    def sliced(self, start: int | None, stop: int | None) -> Selection:
        return SlicedPart.of(self, f"slice({start}, {stop})", kept=slice(start, stop))

    def filtered(self, condition: pc.Expression) -> Selection:
        condition = expressions.with_typed_times(condition, plain_schema(self.reader.schema))
        codes = _MatchCodes(self, condition)
        return FilteredPart.of(self, f"filter({str(condition)[:200]})", codes=codes, code=2, has_the_lost=True)

    def count(self, context: ReadContext, threads: int | None) -> int:
        self.parent.count(context, threads)
        return self.rows

    def cache_key(self, columns: tuple[str, ...], *settings: object) -> str | None:
        return self.parent.cache_key(columns, self.verb, *settings)

    @cached_property
    def row_map(self) -> RowMap:
        whole = self.parent.row_map
        rows = np.diff(self._rows_before(whole.bounds))
        return RowMap(whole.unit[rows > 0], rows[rows > 0], whole.stored[rows > 0])

    @cached_property
    def facts(self) -> dict[str, Any]:
        digests = [each.codes.digest for each in self.chain if isinstance(each, FilteredPart)]
        facts = self.chain[0].parent.facts
        digest = "+".join(filter(None, [facts["filter_digest"], *digests])) or None
        return facts | {"split": self.split_calls, "filter_digest": digest, "rows": self.rows}

    def footprint(self, columns: tuple[str, ...]) -> Footprint:
        return self.parent.footprint(columns)

    def seek_rows(self, columns: tuple[str, ...], ranges: int = 1) -> int:
        return self.parent.seek_rows(columns, ranges) * self.rows // max(1, self.parent.rows)

    def read(self, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
        for rows in numbers_in(ranges):
            yield from read_rows(self.parent, self._in_parent(rows), schema, context)

    def place(self, row: int, context: ReadContext, within: int = 0) -> str:
        return self.parent.place(int(self._in_parent(np.array([row]))[0]), context)

    def _settings_over(self, parent: Selection) -> dict[str, Any]:
        """The fields that a subclass adds, as they would be for another parent."""
        return {field.name: getattr(self, field.name) for field in fields(self)[len(fields(Subset)) :]}

    @abstractmethod
    def _rows_before(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many of these rows lie before each of some rows of the parent."""

    @abstractmethod
    def _in_parent(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The parent's numbers for ascending rows."""


@dataclass(frozen=True, kw_only=True)
class SlicedPart(Subset):
    """A slice of a part."""

    kept: slice

    def seek_rows(self, columns: tuple[str, ...], ranges: int = 1) -> int:
        return self.parent.seek_rows(columns, ranges)

    def read(self, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
        return self.parent.read(self._in_parent(ranges), schema, context)

    def _rows_before(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        kept = range(self.parent.rows)[self.kept]
        return np.clip(rows - kept.start, 0, len(kept))

    def _in_parent(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return rows + range(self.parent.rows)[self.kept].start


@dataclass(frozen=True, kw_only=True)
class _SubsetInCells(Subset):
    """A subset that is counted by cells of the parent's rows, and works out a cell's rows when they are read."""

    @property
    @abstractmethod
    def _cells(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The edges of the cells, and the rows of this subset before each."""

    @abstractmethod
    def _rows_in(self, cell: int) -> NDArray[np.int64]: ...

    def _rows_before(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        edges, bounds = self._cells
        cells = edges.searchsorted(rows, "right") - 1
        before = bounds[cells]
        for run in runs_of(cells):
            if rows[run.stop - 1] > edges[cell := int(cells[run.start])]:
                before[run] += self._rows_in(cell).searchsorted(rows[run])
        return before

    def _in_parent(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        bounds = self._cells[1]
        if lists_rows(self.reader):
            listed: RowList = self.__dict__.setdefault("_listed", RowList())
            return listed.at(rows, lambda: map(self._rows_in, np.flatnonzero(np.diff(bounds)).tolist()))
        return through_cells(rows, bounds, self._rows_in)


@dataclass(frozen=True, kw_only=True)
class RandomPart(_SubsetInCells):
    """A part of a split by the rows' numbers, for which nothing is read."""

    shares: tuple[float, ...]
    part: int
    key: int
    by = None

    @cached_property
    def _dealt(self) -> DealtPart:
        are_rows = all(isinstance(share, int) for share in self.shares)
        sizes = list(map(int, self.shares)) if are_rows else part_sizes(self.shares, self.parent.rows)
        return DealtPart(sizes, self.part, self.key)

    @property
    def _cells(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self._dealt.edges, self._dealt.bounds

    def _rows_in(self, cell: int) -> NDArray[np.int64]:
        return self._dealt.rows_in(cell)


@dataclass(frozen=True, kw_only=True)
class _CodedSubset(_SubsetInCells):
    """The rows with one `code`. If it `has_the_lost`, also those whose code is unknown, which are never read."""

    codes: _PartCodes | _MatchCodes
    code: int
    has_the_lost: bool

    def count(self, context: ReadContext, threads: int | None) -> int:
        self.codes.count(context, threads)
        return self.rows

    def cache_key(self, columns: tuple[str, ...], *settings: object) -> str | None:
        return super().cache_key(columns, self.codes.digest, *settings)

    def read(self, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
        for rows in map(self._in_parent, numbers_in(ranges)):
            codes = self.codes.codes[rows].astype(np.int64)
            for run in runs_of(codes):
                if codes[run.start]:
                    yield from read_rows(self.parent, rows[run], schema, context)
                else:
                    yield LostRows(run.stop - run.start)

    def _settings_over(self, parent: Selection) -> dict[str, Any]:
        return super()._settings_over(parent) | {"codes": self.codes.over(parent)}

    @cached_property
    def _cells(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        before = self.codes.before  # It has no column for a last code that no row has.
        return self.codes.edges, before[:, self.code : self.code + 1].sum(1) + before[:, 0] * self.has_the_lost

    def _rows_in(self, cell: int) -> NDArray[np.int64]:
        codes = self.codes.in_cell(cell)
        return self.codes.edges[cell] + np.flatnonzero((codes == self.code) | ((codes == 0) & self.has_the_lost))


@dataclass(frozen=True, kw_only=True)
class KeyedPart(_CodedSubset):
    """A part of a split by the values of a column. All parts share their `codes`."""

    by: str


@dataclass(frozen=True, kw_only=True)
class FilteredPart(_CodedSubset):
    """The rows of a part that meet a condition."""


class _PartCodes(RowCodes):
    """Each row's part, from 1."""

    def __init__(self, selection: Selection, by: str, fractions: tuple[float, ...], key: int) -> None:
        super().__init__(selection, (by,), "random_split", fractions, key)
        self._fractions, self._key = fractions, key

    def over(self, selection: Selection) -> _PartCodes:
        selection.check_columns(self.columns)
        return _PartCodes(selection, self.columns[0], self._fractions, self._key)

    def _scan(self, context: ReadContext, threads: int | None, notes: Counts) -> Coded:
        def parts(chunk: pa.RecordBatch) -> NDArray[np.integer]:
            return (parts_of_hashes(self._fractions, hash_values(chunk.column(0), self._key)) + 1).astype(self.dtype)

        return scan("random_split", self.selection, self.columns, parts, context, threads)


class _MatchCodes(RowCodes):
    """2 for a row that meets a condition, and 1 for another."""

    def __init__(self, selection: Selection, condition: pc.Expression) -> None:
        columns = selection.columns_of(condition) or (selection.reader.schema.names[0],)
        super().__init__(selection, columns, "filter", expressions.identity(condition))
        self._condition = condition

    def over(self, selection: Selection) -> _MatchCodes:
        return _MatchCodes(selection, self._condition)

    def _scan(self, context: ReadContext, threads: int | None, notes: Counts) -> Coded:
        reader = self.selection.reader

        def matches(chunk: pa.RecordBatch) -> NDArray[np.integer]:
            try:
                return expressions.matches(self._condition, chunk).astype(self.dtype) + 1
            except pa.ArrowInvalid as error:
                raise DataError(
                    f"{printable(origin(reader.files))}: the filter fails on a value ({printable(error)}). "
                    "Make it hold for every row."
                ) from None

        possible = reader.may_match(self._condition)
        return scan("filter", self.selection, self.columns, matches, context, threads, possible)
