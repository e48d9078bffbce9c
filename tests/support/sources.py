"""Writes small Parquet files, and reads a `Source` without the engine."""

import pyarrow as pa
import pyarrow.parquet as pq

from xloader.layouts import open_layout
from xloader.storage.context import ReadContext


def write(path, columns, metadata=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    pq.write_table(table.replace_schema_metadata(metadata) if metadata else table, path, **options)
    return path


def layout_of(paths, **options):
    return open_layout(paths, context=ReadContext(), **options)


def chunks_of(reader, columns=None, context=None):
    context = context or ReadContext()
    for unit, rows in enumerate(reader.units.rows.tolist()):
        yield from reader.read(unit, 0, rows, columns or reader.schema.names, context)


def table_of(paths, columns=None, **options):
    reader = layout_of(paths, **options).reader
    schema = pa.schema([reader.schema.field(name) for name in columns or reader.schema.names])
    table = pa.Table.from_batches(chunks_of(reader, columns), schema)
    table.validate(full=True)
    return table


def column_of(paths, name, **options):
    return table_of(paths, [name], **options)[name].to_pylist()
