"""Plain types: Arrow types without dictionaries, run-end encoding and views.

Those cannot be gathered from many chunks at once, so the engine holds their plain equivalents.
"""

import numpy as np
import pyarrow as pa

from xloader.columns.nested import assemble, take_apart, with_child_types


def plain_type(kind: pa.DataType) -> pa.DataType:
    """`kind`, with each dictionary, run-end encoding and view in it replaced by the type of its values."""
    if isinstance(kind, pa.BaseExtensionType):
        storage = plain_type(kind.storage_type)
        return kind if storage == kind.storage_type else storage
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if kind.num_fields:
        return with_child_types(kind, [plain_type(kind.field(index).type) for index in range(kind.num_fields)])
    return kind


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(plain_type(field.type)) for field in schema], schema.metadata)


def recast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The same values as `kind`: from a stored type to its plain one, or back."""
    if array.type == kind:
        return array
    if isinstance(array.type, pa.BaseExtensionType):
        return recast(array.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, recast(array, kind.storage_type))
    if pa.types.is_dictionary(array.type):
        return recast(array.dictionary, kind).take(array.indices)
    if pa.types.is_run_end_encoded(array.type):  # Arrow's own decoding takes only some types of values.
        rows = np.arange(array.offset, array.offset + len(array))
        return recast(array.values, kind).take(np.searchsorted(array.run_ends.to_numpy(), rows, "right"))
    if pa.types.is_dictionary(kind):
        return recast(array, kind.value_type).dictionary_encode().cast(kind)
    if not kind.num_fields:
        return array.cast(kind)
    if pa.types.is_fixed_size_list(kind) and array.null_count and kind == plain_type(array.type):
        # `take_apart` would take from the items, which Arrow cannot do with runs or views.
        items = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        return assemble(kind, len(array), [recast(items, kind.value_type)], nulls_of=array)
    children, offsets = take_apart(array)
    children = [recast(child, kind.field(index).type) for index, child in enumerate(children)]
    return assemble(kind, len(array), children, offsets, nulls_of=array)


def recast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema.equals(schema):
        return batch
    columns = [recast(column, field.type) for column, field in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
