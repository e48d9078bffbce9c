"""How `xloader convert` encodes a column of any type as Example features, and how it is read back.

This is a stored format: see "Converted data" in docs/compatibility.md. Inside a list, a feature holds all of a row's
values in one run, and `bounds` says where each row's run starts. Outside any list, `bounds` is None.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns.nested import assemble, fixed_list_items, is_ragged, list_parts, null_mask
from xloader.errors import SchemaError, printable
from xloader.formats.arrow_types import is_bytes, storage, storage_type
from xloader.utils.ranges import bounds_of

Bounds: TypeAlias = "NDArray[np.int64] | None"
Features = Mapping[str, pa.Array]

_COUNTS = pa.list_(pa.int64())


@dataclass(frozen=True)
class ColumnEncoding(ABC):
    """The mapping between Example features and one part of a column's type, `depth` lists down."""

    key: str
    kind: pa.DataType
    depth: int

    @property
    def nulls_key(self) -> str:
        return f"{self.key}:nulls{self.depth}"

    @property
    def is_absent_when_null(self) -> bool:
        return False

    def fields(self) -> list[pa.Field]:
        """Every feature that it may write. One that lists nulls is written only where there are some."""
        return self._fields() + ([] if self.is_absent_when_null else [pa.field(self.nulls_key, _COUNTS)])

    def write(self, array: pa.Array, bounds: Bounds = None) -> dict[str, pa.Array]:
        array = storage(array)
        features = self._write(array, bounds)
        if array.null_count and not self.is_absent_when_null:
            bounds = _each_row(len(array)) if bounds is None else bounds
            places = np.flatnonzero(null_mask(array))
            cuts = places.searchsorted(bounds)
            in_row = places - np.repeat(bounds[:-1], np.diff(cuts))
            features[self.nulls_key] = pa.ListArray.from_arrays(cuts, in_row, mask=pa.array(np.diff(cuts) == 0))
        return features

    def read(self, features: Features, bounds: Bounds = None) -> pa.Array:
        """Raises `ValueError` if the features do not agree."""
        nulls = None
        if self.nulls_key in features:
            in_row, cuts = list_parts(features[self.nulls_key])
            rows = _each_row(len(cuts) - 1) if bounds is None else bounds
            starts, stops = (np.repeat(ends, np.diff(cuts)) for ends in (rows[:-1], rows[1:]))
            places = starts + in_row.to_numpy()
            if ((places < starts) | (places >= stops)).any():
                raise ValueError(f"{self.nulls_key!r} names a value that is not there")
            mask = np.zeros(rows[-1], np.bool_)
            mask[places] = True
            nulls = pa.array(mask, mask=mask)
        array = self._read(features, bounds, nulls)
        return pa.ExtensionArray.from_storage(self.kind, array) if array.type != self.kind else array

    @abstractmethod
    def _fields(self) -> list[pa.Field]: ...

    @abstractmethod
    def _write(self, array: pa.Array, bounds: Bounds) -> dict[str, pa.Array]: ...

    @abstractmethod
    def _read(self, features: Features, bounds: Bounds, nulls: pa.Array | None) -> pa.Array:
        """The result is null where `nulls` is."""


@dataclass(frozen=True)
class _Leaf(ColumnEncoding):
    """One value as one feature. It is viewed as `via`, or cast to it if that is text, and then cast to `wire`."""

    feature: str
    via: pa.DataType
    wire: pa.DataType

    @property
    def is_absent_when_null(self) -> bool:
        return not self.depth

    def _fields(self) -> list[pa.Field]:
        return [pa.field(self.feature, pa.list_(self.wire) if self.depth else self.wire)]

    def _write(self, array: pa.Array, bounds: Bounds) -> dict[str, pa.Array]:
        values = _reinterpret(array, self.via).cast(self.wire)
        if bounds is not None:
            filled = values.fill_null(b"" if self.wire == pa.binary() else 0) if values.null_count else values
            values = pa.ListArray.from_arrays(bounds, filled)
        return {self.feature: values}

    def _read(self, features: Features, bounds: Bounds, nulls: pa.Array | None) -> pa.Array:
        values = features[self.feature] if bounds is None else _run(features, self.feature, bounds)
        if pa.types.is_null(self.kind):
            return pa.nulls(len(values))
        if nulls is not None:
            values = pc.if_else(nulls.is_null(), None, values)
        return _reinterpret(values.cast(self.via), storage_type(self.kind))


@dataclass(frozen=True)
class _Struct(ColumnEncoding):
    """A struct, as the features of its fields."""

    children: tuple[ColumnEncoding, ...]

    def _fields(self) -> list[pa.Field]:
        return [field for child in self.children for field in child.fields()]

    def _write(self, array: pa.Array, bounds: Bounds) -> dict[str, pa.Array]:
        parts = (child.write(part, bounds) for child, part in zip(self.children, array.flatten(), strict=True))
        return {key: feature for part in parts for key, feature in part.items()}

    def _read(self, features: Features, bounds: Bounds, nulls: pa.Array | None) -> pa.Array:
        parts = [child.read(features, bounds) for child in self.children]
        return assemble(storage_type(self.kind), len(parts[0]), parts, nulls_of=nulls)


@dataclass(frozen=True)
class _FixedList(ColumnEncoding):
    """A fixed-size list, as its items end to end."""

    item: ColumnEncoding
    size: int

    def _fields(self) -> list[pa.Field]:
        return self.item.fields()

    def _write(self, array: pa.Array, bounds: Bounds) -> dict[str, pa.Array]:
        bounds = _each_row(len(array)) if bounds is None else bounds
        return self.item.write(fixed_list_items(array), bounds * self.size)

    def _read(self, features: Features, bounds: Bounds, nulls: pa.Array | None) -> pa.Array:
        bounds = _each_row(len(next(iter(features.values())))) if bounds is None else bounds
        items = self.item.read(features, bounds * self.size)
        return assemble(storage_type(self.kind), int(bounds[-1]), [items], nulls_of=nulls)


@dataclass(frozen=True)
class _CountedList(ColumnEncoding):
    """A list, as its items end to end and a feature for its lengths."""

    item: ColumnEncoding

    @property
    def _lengths_key(self) -> str:
        return f"{self.key}:lengths{self.depth}"

    def _fields(self) -> list[pa.Field]:
        return [*self.item.fields(), pa.field(self._lengths_key, _COUNTS)]

    def _write(self, array: pa.Array, bounds: Bounds) -> dict[str, pa.Array]:
        bounds = _each_row(len(array)) if bounds is None else bounds
        items, offsets = list_parts(array)
        lengths = pa.ListArray.from_arrays(bounds, np.diff(offsets))
        return self.item.write(items, offsets[bounds]) | {self._lengths_key: lengths}

    def _read(self, features: Features, bounds: Bounds, nulls: pa.Array | None) -> pa.Array:
        bounds = _each_row(len(features[self._lengths_key])) if bounds is None else bounds
        offsets = bounds_of(_run(features, self._lengths_key, bounds).to_numpy())
        # No row holds more values than a record has bytes, so a larger claim is refused before memory is sought for it.
        if (np.diff(offsets) < 0).any() or offsets.min() < 0 or offsets[-1] >= 1 << 31:
            raise ValueError(f"{self._lengths_key!r} holds an impossible length")
        items = self.item.read(features, offsets[bounds])
        return assemble(storage_type(self.kind), len(offsets) - 1, [items], offsets, nulls)


@dataclass(frozen=True)
class _PlainList(ColumnEncoding):
    """An outermost list whose items are `width` values each: its one feature's length says how many there are."""

    item: ColumnEncoding
    width: int

    @property
    def is_absent_when_null(self) -> bool:
        return True

    def _fields(self) -> list[pa.Field]:
        return self.item.fields()

    def _write(self, array: pa.Array, bounds: Bounds) -> dict[str, pa.Array]:
        features = self.item.write(*list_parts(array))
        key, values = next(iter(features.items()))
        return features | {key: _rewrap(values.type, *list_parts(values), array)}

    def _read(self, features: Features, bounds: Bounds, nulls: pa.Array | None) -> pa.Array:
        values = features[self._fields()[0].name]
        offsets = list_parts(values)[1] // self.width
        return _rewrap(storage_type(self.kind), self.item.read(features, offsets), offsets, values)


@dataclass(frozen=True)
class _FeatureList(ColumnEncoding):
    """An outermost list of lists of values, which a SequenceExample holds as it is."""

    leaf: _Leaf

    @property
    def is_absent_when_null(self) -> bool:
        return True

    def _fields(self) -> list[pa.Field]:
        values, *null_places = self.leaf.fields()
        return [values.with_type(pa.list_(values.type)), *null_places]

    def _write(self, array: pa.Array, bounds: Bounds) -> dict[str, pa.Array]:
        steps, outer = list_parts(array)
        items, inner = list_parts(steps)
        features = self.leaf.write(items, inner[outer])
        values = features[self.leaf.feature]
        steps = _rewrap(values.type, values.values, inner, steps)
        return features | {self.leaf.feature: _rewrap(pa.list_(values.type), steps, outer, array)}

    def _read(self, features: Features, bounds: Bounds, nulls: pa.Array | None) -> pa.Array:
        kind, stored = storage_type(self.kind), features[self.leaf.feature]
        steps, outer = list_parts(stored)
        values, inner = list_parts(steps)
        runs = {**features, self.leaf.feature: pa.ListArray.from_arrays(inner[outer], values)}
        steps = _rewrap(kind.value_type, self.leaf.read(runs, inner[outer]), inner, steps)
        return _rewrap(kind, steps, outer, stored)


def encoding_of(field: pa.Field) -> ColumnEncoding:
    """The encoding of a field of a plain type. Raises `SchemaError` if no features can hold it."""

    def choose(key: str, kind: pa.DataType, depth: int) -> ColumnEncoding:
        stored = storage_type(kind)
        if pa.types.is_struct(stored) and stored.num_fields:
            return _Struct(key, kind, depth, tuple(choose(f"{key}/{part.name}", part.type, depth) for part in stored))
        if pa.types.is_fixed_size_list(stored) and stored.list_size:
            return _FixedList(key, kind, depth, choose(key, stored.value_type, depth + 1), stored.list_size)
        if is_ragged(stored):
            item = choose(key, stored.field(0).type, depth + 1)
            if not depth and (width := _width(item)):
                return _PlainList(key, kind, depth, item, width)
            if not depth and isinstance(item, _CountedList) and isinstance(item.item, _Leaf) and is_ragged(item.kind):
                return _FeatureList(key, kind, depth, item.item)
            return _CountedList(key, kind, depth, item)
        if "\0" not in key and (types := _wire_types(stored)):
            return _Leaf(key, kind, depth, f"{key}:float64" if stored == pa.float64() else key, *types)
        raise SchemaError(
            f"Column {field.name!r} cannot be written as TFRecord: no feature can hold {key!r}, which is "
            f"{printable(kind)}. Leave it out of columns=."
        )

    return choose(field.name, field.type, 0)


def _wire_types(kind: pa.DataType) -> tuple[pa.DataType, pa.DataType] | None:
    if kind in (pa.uint64(), pa.float64(), pa.null()):
        return pa.int64(), pa.int64()
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return kind, pa.int64()
    if pa.types.is_floating(kind):
        return kind, pa.float32()
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64(), pa.int64()
    if pa.types.is_decimal(kind):
        return pa.string(), pa.binary()
    return (kind, pa.binary()) if is_bytes(kind) or pa.types.is_fixed_size_binary(kind) else None


def _reinterpret(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    return array.cast(kind) if pa.string() in (array.type, kind) or array.type == pa.null() else array.view(kind)


def _width(item: ColumnEncoding) -> int:
    """The number of values in each item, or 0 if that varies."""
    return item.size * _width(item.item) if isinstance(item, _FixedList) else int(isinstance(item, _Leaf))


def _each_row(rows: int) -> NDArray[np.int64]:
    return np.arange(rows + 1, dtype=np.int64)


def _run(features: Features, key: str, bounds: NDArray[np.int64]) -> pa.Array:
    values, found = list_parts(features[key])
    if not np.array_equal(found, bounds):
        raise ValueError(f"{key!r} has the wrong number of values")
    return values


def _rewrap(kind: pa.DataType, items: pa.Array, offsets: NDArray[np.int64], nulls_of: pa.Array) -> pa.Array:
    return assemble(kind, len(offsets) - 1, [items], offsets, nulls_of)
