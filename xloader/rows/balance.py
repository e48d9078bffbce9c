"""The rows of `balance`, which differ from epoch to epoch. `plan/balance.py` says how they are numbered."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.errors import DataError, UsageError
from xloader.formats.base import CHUNK_BYTES, Chunks, Footprint, FormatReader, LostRows
from xloader.plan.balance import EpochDraw, Quotas, quotas_for
from xloader.rows.base import RowSet
from xloader.rows.classes import Classes
from xloader.rows.picking import HeldRows, numbers_in, read_rows, through_cells
from xloader.rows.rare_rows import RareRows, gather_rare_rows
from xloader.rows.row_list import RowList, lists_rows
from xloader.rows.row_map import UnitMap, plain_columns
from xloader.rows.selection import Selection
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges, clip

_MAX_GROUP_ROWS = 1 << 17


class _Shares:
    """What all epochs have in common."""

    def __init__(self, classes: Classes, weights: Mapping[Any, float] | None) -> None:
        self.classes = classes
        self._weights = None if weights is None else {_key(value): float(weight) for value, weight in weights.items()}
        self._rare: dict[tuple[tuple[str, ...], bool, int], RareRows | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shares, (self.classes, self._weights)

    def rare_rows(self, schema: pa.Schema, context: ReadContext, threads: int | None) -> RareRows | None:
        if (key := (tuple(schema.names), context.verify, context.max_errors)) not in self._rare:
            self._rare[key] = gather_rare_rows(self.classes, self.quotas, schema, context, threads)
        return self._rare[key]

    @cached_property
    def quotas(self) -> Quotas:
        rows, weights = self.classes.before[-1], self._listed_weights()
        if rows[0] and not weights:
            raise DataError(f"Column {self.classes.columns[0]!r} is damaged in every row. Run `xloader check`.")
        return Quotas(rows, quotas_for([0, *(weights or [0])], int(rows.sum())))

    @cached_property
    def weights_digest(self) -> str | None:
        named = sorted(f"{value!r} {weight!r}" for value, weight in (self._weights or {}).items())
        return hashlib.blake2b(ascii(named).encode(), digest_size=8).hexdigest() if named else None

    def _listed_weights(self) -> list[float]:
        values, column = self.classes.values, self.classes.columns[0]
        if self._weights is None or not values:
            return [1.0] * len(values)
        keys = list(map(_key, values))
        for value in (value for value, key in zip(values, keys, strict=True) if key not in self._weights):
            raise UsageError(
                f"balance's weights lack {value!r}, a value of {column!r}. Give each value of "
                f".value_counts({column!r}) a weight, and 0 to leave it out."
            )
        present = set(keys)
        for key in (key for key, weight in self._weights.items() if weight and key not in present):
            raise UsageError(
                f"balance's weights give {key!r} a share, but no row has it in {column!r}. Give it 0, or leave it out."
            )
        return [self._weights[key] for key in keys]


def _key(value: Any) -> Any:
    """Text names bytes too, since TFRecord does not tell them apart."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return math.nan if value != value else value


@dataclass(frozen=True)
class Balanced(RowSet):
    """One epoch of a `selection` in which each value of a column has its share. `in_epoch` gives the others."""

    selection: Selection
    shares: _Shares
    seed: int = 0
    epoch: int = 0
    rare: RareRows | None = None

    @classmethod
    def of(cls, selection: Selection, column: str, weights: Mapping[Any, float] | None) -> Balanced:
        return cls(selection, _Shares(Classes(selection, column), weights))

    def over(self, selection: Selection) -> Balanced:
        """The same call on other rows."""
        return Balanced.of(selection, self.column, self.shares._weights)

    @property
    def reader(self) -> FormatReader:
        return self.selection.reader

    @property
    def column(self) -> str:
        return self.shares.classes.columns[0]

    @property
    def rows(self) -> int:
        return self.selection.rows

    def count(self, context: ReadContext, threads: int | None) -> int:
        self.shares.classes.count(context, threads)
        return int(self.shares.quotas.rows.sum())

    def in_epoch(self, seed: int, epoch: int) -> Balanced:
        return replace(self, seed=seed, epoch=epoch)

    def prepared(self, columns: tuple[str, ...], context: ReadContext, threads: int | None) -> Balanced:
        return replace(self, rare=self.shares.rare_rows(plain_columns(self.reader, columns), context, threads))

    @cached_property
    def row_map(self) -> UnitMap:
        """The repeats come from all over, and count as rows of the unit in which the rare classes begin."""
        classes, stored = self.shares.classes, self.selection.row_map
        units = stored.unit[stored.holding(classes.edges[:-1])]
        rows = np.append(np.diff(self._bounds), self.rows - self._bounds[-1])
        if rows[-1]:
            units = np.append(units, units[classes.before[1:, self.shares.quotas.repeats.argmax()].searchsorted(1)])
        return UnitMap(units[np.flatnonzero(rows)], rows[rows > 0])

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.selection.facts | {"balance": f"balance({self.column!r})", "weights": self.shares.weights_digest}

    def footprint(self, columns: tuple[str, ...]) -> Footprint:
        return self.selection.footprint(columns)

    def seek_rows(self, columns: tuple[str, ...], ranges: int = 1) -> int:
        return self.selection.seek_rows(columns, ranges)

    def read(self, ranges: Ranges, schema: pa.Schema, context: ReadContext) -> Chunks:
        firsts = int(self._bounds[-1])
        for rows in numbers_in(clip(ranges, 0, firsts)):
            yield from read_rows(self.selection, self._firsts_at(rows), schema, context)
        schema = plain_columns(self.reader, schema.names)  # Rows of many chunks can share no dictionary.
        at_most = min(_MAX_GROUP_ROWS, 2 * CHUNK_BYTES // max(1, self.footprint(tuple(schema.names)).row_bytes) + 1)
        for places in numbers_in(clip(ranges, firsts, self.rows) - firsts, at_most):
            yield from self._read_repeats(*self._draw.repeats_at(places), schema, context)

    def place(self, row: int, context: ReadContext, within: int = 0) -> str:
        if (repeat := row - self._bounds[-1]) < 0:
            (selected,) = through_cells(np.array([row]), self._bounds, self._firsts_in)
        else:
            (selected,) = self.shares.classes.rows_of(*self._draw.repeats_at(np.array([repeat])))
        return self.selection.place(int(selected), context)

    @cached_property
    def _draw(self) -> EpochDraw:
        return EpochDraw(self.shares.quotas, self.seed, self.epoch)

    @cached_property
    def _bounds(self) -> NDArray[np.int64]:
        """The firsts before each cell."""
        return self._draw.firsts_before(self.shares.classes.before, slice(None)).sum(1)

    def _firsts_at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        if lists_rows(self.reader):
            listed: RowList = self.__dict__.setdefault("_listed", RowList())
            return listed.at(places, lambda: map(self._firsts_in, np.flatnonzero(np.diff(self._bounds)).tolist()))
        return through_cells(places, self._bounds, self._firsts_in)

    def _firsts_in(self, cell: int) -> NDArray[np.int64]:
        classes = self.shares.classes
        return classes.edges[cell] + self._draw.firsts_in(cell, classes.in_cell(cell), classes.before[cell])

    def _read_repeats(
        self, classes: NDArray[np.int64], ranks: NDArray[np.int64], schema: pa.Schema, context: ReadContext
    ) -> Chunks:
        is_kept = self.rare.kept[classes] if self.rare else np.zeros(len(classes), np.bool_)
        chunks: list[pa.RecordBatch | LostRows] = []
        if self.rare:
            chunks += self.rare.take(classes[is_kept], ranks[is_kept], schema)
        if is_kept.all():
            yield from chunks
            return
        rows, nth = np.unique(self.shares.classes.rows_of(classes[~is_kept], ranks[~is_kept]), return_inverse=True)
        held, places = HeldRows.of_chunks([*chunks, *read_rows(self.selection, rows, schema, context)])
        order = np.cumsum(is_kept) - 1
        order[~is_kept] = np.count_nonzero(is_kept) + nth
        yield from held.take(places[order], schema)
