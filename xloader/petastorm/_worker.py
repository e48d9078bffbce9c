"""Reads pieces on the core's threads, and makes named tuples of them."""

import math
import threading
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.errors import BadRowError, DataError, SchemaError, UsageError, unknown_column
from xloader.petastorm import _batch_columns
from xloader.petastorm._dataset import Piece, Store
from xloader.petastorm._row_groups import permutation
from xloader.petastorm._row_values import cells_for
from xloader.petastorm.predicates import PredicateBase
from xloader.petastorm.transform import TransformSpec, transform_schema
from xloader.petastorm.unischema import Unischema
from xloader.runtime.threads import ThreadPool

Result = TypeVar("Result")

_MAX_DECODED_ROWS = 1024
_MAX_DECODED_BYTES = 6 << 20
_ASSUMED_COMPRESSION = 8  # Of an image or array whose shape varies.


@dataclass(frozen=True)
class _Rows:
    """Some rows of a row group, with their numbers in it."""

    unit: int
    numbers: NDArray[np.int64]
    table: pa.Table

    def __getitem__(self, part: slice) -> "_Rows":
        return _Rows(self.unit, self.numbers[part], self.table[part])


class Reading:
    """What happens to each piece. `seed` shuffles its rows. `one_at_a_time` is for code that is unsafe in threads."""

    def __init__(
        self,
        store: Store,
        selected: Unischema,
        batched: bool,
        predicate: PredicateBase | None,
        transform: TransformSpec | None,
        seed: int | None,
        one_at_a_time: bool,
    ) -> None:
        self._users_turn = threading.Lock() if one_at_a_time else nullcontext()
        self._store, self._batched, self._seed = store, batched, seed
        self._predicate, self._transform = predicate, transform or TransformSpec()
        self._judged = list(predicate.get_fields()) if predicate else []
        if predicate and not self._judged:
            raise UsageError("The predicate's get_fields() names no field.")
        for name in set(self._judged).difference(store.schema.fields):
            raise unknown_column(name, store.schema.fields, "The predicate")
        self._judges_groups = bool(predicate) and set(self._judged) == set(store.layout.partitions)
        self.schema = transform_schema(selected, transform) if transform else selected
        if not self.schema.fields:
            raise SchemaError(f"The TransformSpec leaves none of the fields {list(selected.fields)}.")
        # Only the function can make these, or else they are misspelt, and the field that was meant would stay.
        known = {*store.schema.fields, *store.left_out, *(edit[0] for edit in self._transform.edit_fields)}
        self._removed_extras = [name for name in self._transform.removed_fields if name not in known]
        if not self._transform.func:
            self._check_removed(())
            self._transform._check_result(selected.fields, self.schema)
        self._names = list((selected if self._transform.func else self.schema).fields)
        self._row_type = self.schema._get_namedtuple()
        fields = [store.schema.fields[name] for name in (*self._names, *self._judged)]
        for name in {field.name for field in fields}.difference(store.reader.schema.names):
            raise SchemaError(
                f"The store declares {name!r}, but its files have no such column. If it is a partition, open the "
                "folder above and pass filters=. Otherwise leave it out of schema_fields."
            )
        self._cells = {field.name: cells_for(field) for field in fields}

    def keeps(self, group: Piece) -> bool:
        """False if the predicate reads just the partitions, and rules this group out."""
        if not self._judges_groups:
            return True
        return bool(self._judge_rows(_Rows(group.unit, np.zeros(1, np.int64), self._store.partition_of(group)))[0])

    def run(
        self, visits: Iterable[tuple[Piece, int]], workers: ThreadPool, threads: int, waiters: int
    ) -> Generator[list[Any], None, None]:
        """The reader's items, some at a time and in order. Stops `workers` when it ends or is dropped."""
        try:
            if self._batched:
                yield from workers.in_order(self._read_batch, visits, 2 * threads + waiters)
            else:
                # A group waits encoded, and is decoded a little at a time: decoded, it can be many times larger.
                groups = workers.in_order(self._read, visits, 1 + waiters)
                parts = (part for rows in groups if rows for part in self._split(rows))
                yield from workers.in_order(self._make_rows, parts, 2 * threads)
        finally:
            workers.stop()

    def _read(self, visit: tuple[Piece, int]) -> _Rows | None:
        piece, epoch = visit
        places = np.arange(piece.stop - piece.start)
        if self._predicate and not self._judges_groups:
            judged = _Rows(piece.unit, places + piece.start, self._table(piece, self._judged))
            places = places[self._judge(judged, self._predicate)]
            if not len(places):
                return None
        table = self._table(piece, self._names)
        if self._seed is not None:
            places = places[permutation(len(places), self._seed, epoch, *piece)]
        if self._seed is not None or len(places) < len(table):
            table = table.take(places)
        return _Rows(piece.unit, places + piece.start, table)

    def _table(self, piece: Piece, names: Sequence[str]) -> pa.Table:
        table = self._store.read(piece, names)
        return _batch_columns.in_nanoseconds(table, self._store.int96) if self._batched and self._store.int96 else table

    def _judge(self, rows: _Rows, predicate: PredicateBase) -> NDArray[np.bool_]:
        if not self._batched or predicate._by_row:
            return np.concatenate([self._judge_rows(part) for part in self._split(rows)])
        frame = self._frame(rows)
        with self._users_turn:
            mask = np.asarray(predicate.do_include(frame), np.bool_)
        if mask.shape != rows.numbers.shape:
            raise UsageError(
                "Under make_batch_reader a predicate gets whole columns, and must give one truth value for each row: "
                f"{len(rows.numbers)} here, not an array of shape {mask.shape}."
            )
        return mask

    def _judge_rows(self, rows: _Rows) -> NDArray[np.bool_]:
        assert self._predicate
        dicts = self._dicts(rows)
        with self._users_turn:
            return np.array([bool(self._predicate.do_include(row)) for row in dicts])

    def _split(self, rows: _Rows) -> Iterator[_Rows]:
        row_bytes = 1.0
        for name, column in zip(rows.table.column_names, rows.table.columns, strict=True):
            field = self._store.schema.fields[name]
            if None in field.shape:
                row_bytes += _ASSUMED_COMPRESSION * column.nbytes / len(column)
            else:
                row_bytes += math.prod(filter(None, field.shape)) * np.dtype(field.numpy_dtype).itemsize
        step = min(_MAX_DECODED_ROWS, math.ceil(_MAX_DECODED_BYTES / row_bytes))
        return (rows[start : start + step] for start in range(0, len(rows.numbers), step))

    def _make_rows(self, rows: _Rows) -> list[Any]:
        function = self._transform.func
        if not function:
            return list(map(self._row_type._make, self._tuples(rows)))
        dicts = self._dicts(rows)
        with self._users_turn:
            return [self._row_type._make(self._chosen(function(row))) for row in dicts]

    def _chosen(self, row: object) -> Iterator[Any]:
        if not isinstance(row, Mapping):
            raise UsageError(f"The transform must return a dict, not {type(row).__name__}.")
        self._check_removed(row)
        if row.keys() != self.schema.fields.keys():
            self._transform._check_result(row, self.schema)
        return map(row.__getitem__, self.schema.fields)

    def _check_removed(self, made: Container[str]) -> None:
        for name in self._removed_extras:
            if name not in made:
                raise unknown_column(name, self._store.schema.fields, "removed_fields")

    def _frame(self, rows: _Rows) -> Any:
        self._convert(rows, lambda _, column: _batch_columns.check_exact(column))
        return _batch_columns.as_frame(rows.table)

    def _read_batch(self, visit: tuple[Piece, int]) -> list[Any]:
        if (rows := self._read(visit)) is None:
            return []
        if not self._transform.func:
            return [self._row_type._make(self._convert(rows, lambda _, column: _batch_columns.as_array(column)))]
        frame = self._frame(rows)
        with self._users_turn:
            frame = self._transform.func(frame)
        if not hasattr(frame, "iloc") or frame.ndim != 2:
            raise UsageError(f"Under make_batch_reader the transform must return a DataFrame, not {type(frame)}.")
        self._check_removed(frame.columns)
        self._transform._check_result(list(frame.columns), self.schema)
        columns = (_batch_columns.from_series(frame[name], field) for name, field in self.schema.fields.items())
        return [self._row_type._make(columns)] if len(frame) else []

    def _dicts(self, rows: _Rows) -> Iterator[dict[str, Any]]:
        names = rows.table.column_names
        return (dict(zip(names, values, strict=True)) for values in self._tuples(rows))

    def _tuples(self, rows: _Rows) -> Iterator[tuple[Any, ...]]:
        def cells(name: str, column: pa.ChunkedArray) -> list[Any]:
            return self._cells[name](column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())

        return zip(*self._convert(rows, cells), strict=True)

    def _convert(self, rows: _Rows, convert: Callable[[str, pa.ChunkedArray], Result]) -> Sequence[Result]:
        columns = []
        for name, column in zip(rows.table.column_names, rows.table.columns, strict=True):
            try:
                columns.append(convert(name, column))
            except BadRowError as error:
                place = self._store.reader.place(rows.unit, int(rows.numbers[error.row]))
                raise DataError(f"{place}, column {name!r}: {error.problem}") from None
        return columns
