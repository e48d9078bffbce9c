"""Codecs that work value by value, which the engine may therefore run as soon as the rows are read."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.codecs.base import Codec
from xloader.columns import buffers, nested
from xloader.columns.converters import converter_for
from xloader.columns.values import Spec, Value
from xloader.formats.arrow_types import storage


class ElementwiseCodec(Codec):
    """A codec that turns each value into a number that depends on it alone, and that fails on none. Lists are kept."""

    @abstractmethod
    def check(self, field: pa.Field) -> None:
        """Raises `SchemaError` if the type does not fit."""

    @abstractmethod
    def numbers(self, values: pa.Array) -> NDArray[Any]:
        """A new array with a number for each of some flat values of a plain type, nulls included."""

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        return {field.name: converter_for(self.applied_field(field)).spec}

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        applied = self.apply(column)
        return {field.name: converter_for(field.with_type(applied.type)).convert(applied)}

    def applied_field(self, field: pa.Field) -> pa.Field:
        self.check(field)
        return pa.field(field.name, self.apply(pa.nulls(0, field.type)).type)

    def apply(self, column: pa.Array, for_null: Any = None, keep_null_rows: bool = False) -> pa.Array:
        """The numbers as Arrow, in the column's lists. A dictionary is worked on entry by entry.

        A null list becomes empty, and a null value becomes the number `for_null`, if that is given.
        """
        column = storage(given := column)
        kind, nulls_of = column.type, column if keep_null_rows and column.null_count else None
        if nested.is_any_list(kind):
            (items,), offsets = nested.take_apart(column)
            items = self.apply(items, for_null)
            lists = pa.list_(items.type, kind.list_size) if offsets is None else pa.large_list(items.type)
            applied = nested.assemble(lists, len(column), [items], offsets, nulls_of)
            if isinstance(tensor := given.type, pa.FixedShapeTensorType):
                tensor = pa.fixed_shape_tensor(items.type, tensor.shape, permutation=tensor.permutation)
                return pa.ExtensionArray.from_storage(tensor, applied)
            return applied
        numbers = self._flat(column, for_null)
        validity = None if nulls_of is None else nulls_of.is_valid().buffers()[1]
        return pa.Array.from_buffers(
            pa.from_numpy_dtype(numbers.dtype), len(numbers), [validity, pa.py_buffer(numbers)]
        )

    def _flat(self, values: pa.Array, for_null: Any) -> NDArray[Any]:
        if isinstance(values, pa.DictionaryArray):
            entries, indices = values.dictionary, values.indices
            if len(entries) > len(indices):
                return self._flat(_without_views(entries).take(indices), for_null)
            numbers = self._flat(entries, for_null)
            places = buffers.numbers(indices)
            if indices.null_count:
                numbers = np.append(numbers, self._flat(pa.nulls(1, entries.type), for_null))
                places = np.where(nested.null_mask(indices), np.int64(len(entries)), places.astype(np.int64))
            return numbers.take(places)
        numbers = self.numbers(_without_views(storage(values)))
        if for_null is not None and values.null_count:
            numbers[nested.null_mask(values)] = for_null
        return numbers


class AlreadyApplied(Codec):
    """Stands for an `ElementwiseCodec` that has run. It hands over the numbers as that would."""

    def outputs(self, field: pa.Field) -> dict[str, Spec]:
        return {field.name: converter_for(field).spec}

    def decode(self, field: pa.Field, column: pa.Array, keys: NDArray[np.uint64]) -> dict[str, Value]:
        return {field.name: converter_for(field).convert(column)}


def _without_views(values: pa.Array) -> pa.Array:
    return values.cast(pa.large_binary()) if isinstance(values, pa.StringViewArray | pa.BinaryViewArray) else values
