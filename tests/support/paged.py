"""Reads ranges of a Parquet file's first row group."""

import numpy as np
import pyarrow as pa
from fsspec.implementations.memory import MemoryFileSystem

from xloader.formats.parquet import open_parquet
from xloader.storage import resolve
from xloader.storage.context import ReadContext


def source_of(path):
    return open_parquet(resolve(path), context=ReadContext())


def remote_copy(path):
    memory, url = MemoryFileSystem(), "memory://ranges/a.parquet"
    memory.pipe_file(url, path.read_bytes())
    memory.store[memory._strip_protocol(url)].created = 1  # Or each read waits for this second to end.
    return url


def random_ranges(rng, rows):
    """From a single row to nearly all of them, in few or many ranges."""
    count = min((rows + 1) // 2, rng.choice([1, 1, 2, 5, 40]))
    ranges = np.sort(rng.sample(range(rows + 1), 2 * count)).reshape(-1, 2)
    ranges[:, 1] = np.minimum(ranges[:, 1], ranges[:, 0] + rng.choice([1, 3, rows // 20 + 1, rows]))
    return ranges


def rows_of(table, ranges):
    return pa.concat_tables(table[start:stop] for start, stop in ranges)


def read_ranges(source, ranges, columns=None, context=None, unit=0):
    columns = columns or source.schema.names
    chunks = source.read_ranges(unit, np.array(ranges, np.int64), columns, context or ReadContext())
    table = pa.Table.from_batches(chunks, pa.schema([source.schema.field(name) for name in columns]))
    table.validate(full=True)
    return table
