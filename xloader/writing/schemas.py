"""One schema for batches whose types drift. Only values count: a list that is empty says nothing of its items."""

import pyarrow as pa

from xloader.columns.nested import assemble, take_apart, with_child_types
from xloader.columns.type_names import type_text
from xloader.errors import SchemaError, printable
from xloader.formats.arrow_types import is_list, parts_of
from xloader.formats.casts import common_type, convert


class SchemaTracker:
    """Widens a schema as batches come.

    Attributes:
        seen: The types that hold all values so far, with `null` where there has been none.
        schema: The same, but with the type that a batch declared in place of each such `null`.
    """

    def __init__(self, first: pa.Schema) -> None:
        self.schema = first
        self.seen = pa.schema([(name, pa.null()) for name in first.names])
        self._is_settled = False

    def fit(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch in `schema`, which is first widened to hold it."""
        is_alike = batch.schema.equals(self.schema)
        if is_alike and self._is_settled:
            return batch
        found = pa.schema([(name, _without_unused_types(batch[name]).type) for name in batch.schema.names])
        self.seen = common_schema(self.seen, found)
        if not is_alike:
            self.schema = with_declared_types(with_declared_types(self.seen, self.schema), batch.schema)
        self._is_settled = not any(pa.null() in parts_of(kind) for kind in self.seen.types)
        return cast_batch(batch, self.schema)


def common_schema(one: pa.Schema, other: pa.Schema) -> pa.Schema:
    for name in sorted(set(one.names) ^ set(other.names)):
        raise SchemaError(f"Some batches have the column {name!r}, and others lack it. Give all the same columns.")
    fields = []
    for field in one:
        if (kind := common_type(field.type, found := other.field(field.name).type, checked=True)) is None:
            raise SchemaError(
                f"Column {field.name!r} is {type_text(field.type)} in some batches and {type_text(found)} in others, "
                "and no type holds both. Give it one type in all."
            )
        fields.append((field.name, kind))
    return pa.schema(fields)


def with_declared_types(seen: pa.Schema, declared: pa.Schema) -> pa.Schema:
    """`seen`, with what `declared` has in the place of each `null`."""
    return pa.schema([(field.name, _filled(field.type, declared.field(field.name).type)) for field in seen])


def _filled(seen: pa.DataType, declared: pa.DataType) -> pa.DataType:
    if pa.types.is_null(seen):
        return declared
    if is_list(seen) and is_list(declared):
        return with_child_types(seen, [_filled(seen.value_type, declared.value_type)])
    if pa.types.is_struct(seen) and pa.types.is_struct(declared):
        known = {field.name: field.type for field in declared}
        return with_child_types(seen, [_filled(field.type, known.get(field.name, field.type)) for field in seen])
    return seen


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema.equals(schema):
        return batch
    columns = []
    for field in schema:
        column = batch[field.name]
        try:
            columns.append(column if column.type == field.type else convert(_without_unused_types(column), field.type))
        except pa.ArrowException as error:
            raise SchemaError(
                f"Column {field.name!r} is {type_text(column.type)} in some batches, and others make it "
                f"{type_text(field.type)}, which does not hold every value ({printable(error)}). "
                "Give it one type in all."
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _without_unused_types(array: pa.Array) -> pa.Array:
    """The same values, with the type `null` wherever there is none."""
    if array.null_count == len(array):
        return pa.nulls(len(array))
    if not is_list(array.type) and not pa.types.is_struct(array.type):
        return array
    children, offsets = take_apart(array)
    used = list(map(_without_unused_types, children))
    if all(new is old for new, old in zip(used, children, strict=True)):
        return array
    return assemble(with_child_types(array.type, [child.type for child in used]), len(array), used, offsets, array)
