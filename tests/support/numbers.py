"""Random Parquet files of numbers and lists of numbers, as pyarrow writes them."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from xloader.formats.parquet import read_footer
from xloader.formats.parquet.decoders.numeric import NumericColumnReader, numeric_columns
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.offset_index import offset_indexes
from xloader.storage import resolve
from xloader.storage.context import ReadContext
from xloader.utils.ranges import one_range, row_count

INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
KINDS = [*INTEGERS, pa.float32(), pa.float64(), pa.date32(), pa.timestamp("ms"), pa.timestamp("ns", "UTC")]


def _values(rng, kind, count, nulls):
    """From one distinct value to all distinct, singly or in runs, so that every width of index and run occurs."""
    bits = np.random.default_rng(rng.getrandbits(32))
    pool = bits.integers(0, 256, (rng.choice([1, 2, 5, 300, count + 1]), kind.byte_width), np.uint8)
    pool[:, -1] &= 0xBF if pa.types.is_floating(kind) else 0xFF  # No NaN, which equals nothing.
    picks = np.repeat(bits.integers(len(pool), size=count), rng.choice([1, 1, 3, 40]))[:count]
    valid = pa.array(bits.random(count) >= nulls).buffers()[1] if nulls and count else None
    return pa.Array.from_buffers(kind, count, [valid, pa.py_buffer(pool[picks].tobytes())])


def _column(rng, name, rows):
    kind, shape = rng.choice(KINDS), rng.choice(["flat", "flat", "list", "large", "fixed"])
    nullable, nulls = rng.choice([(False, 0), (True, 0), (True, 0.1), (True, 1)])
    if shape == "flat":
        return pa.field(name, kind, nullable), _values(rng, kind, rows, nulls)
    item = pa.field("element", kind, nullable)
    outer_nullable, outer_nulls = rng.choice([(False, 0), (True, 0), (True, 0.2)])
    if shape == "fixed":
        lists = pa.FixedSizeListArray.from_arrays(_values(rng, kind, 3 * rows, nulls), type=pa.list_(item, 3))
        return pa.field(name, lists.type, outer_nullable), lists
    absent = np.array([rng.random() < outer_nulls for _ in range(rows)])
    longest = rng.choice([1, 5, 20_000 // rows + 1])
    offsets = np.cumsum([0, *(0 if gone else rng.randint(0, longest) for gone in absent)])
    make, list_of = (pa.ListArray, pa.list_) if shape == "list" else (pa.LargeListArray, pa.large_list)
    items = _values(rng, kind, int(offsets[-1]), nulls)
    return pa.field(name, list_of(item), outer_nullable), make.from_arrays(
        offsets, items, list_of(item), mask=pa.array(absent)
    )


def write_numbers(rng, path, **options):
    rows = rng.choice([1, 9, 100, 5000])
    fields, arrays = zip(*(_column(rng, f"c{index}", rows) for index in range(rng.randint(1, 3))), strict=True)
    chosen = {
        "compression": rng.choice(["none", "snappy"]),
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "use_dictionary": rng.random() < 0.7,
        "dictionary_pagesize_limit": rng.choice([500, 1 << 20]),
        "data_page_size": rng.choice([50, 2000, 1 << 20]),
        "write_batch_size": rng.choice([50, 1024]),
        "write_page_checksum": rng.random() < 0.5,
        "use_compliant_nested_type": rng.random() < 0.8,
    }
    pq.write_table(pa.Table.from_arrays(arrays, schema=pa.schema(fields)), path, **chosen | options)
    return path


def read_natively(path, step, ranges=None):
    """The first row group's columns that the native reader takes. With no Arrow behind it, it raises if it declines."""
    (file,) = resolve(path)
    footer = read_footer(file, ReadContext())
    leaves, rows = range(len(footer.paths)), footer.rows(0)
    chunks = dict(zip(leaves, footer.chunks(0, leaves), strict=True))
    with closing(PageFetcher(file, ReadContext())) as fetcher:
        maps = {} if ranges is None else offset_indexes(fetcher, footer, 0, chunks)
        ranges = one_range(0, rows) if ranges is None else ranges
        reader, count = (
            NumericColumnReader(fetcher, numeric_columns(fetcher, footer, chunks), chunks, maps, rows, ranges),
            row_count(ranges),
        )
        table = pa.Table.from_batches([reader.read(min(step, count - first)) for first in range(0, count, step)])
    table.validate(full=True)
    return table


def bits_of(table):
    """What is equal for equal tables, even where damage has made a NaN."""
    found = []
    for column in map(pa.ChunkedArray.combine_chunks, table.columns):
        if column.type.num_fields:
            found.append(column.value_lengths())
            column = column.flatten()
        found.append(column.view(pa.binary(column.type.byte_width)))
    return found
