"""The column reader for a local file's numbers and lists of numbers. It is native, and several times faster than Arrow.

Only the common encodings are covered. At anything else, and at damage, it declines, and pyarrow takes over.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from xloader._native import pages as native
from xloader.columns.buffers import import_batch
from xloader.formats.casts import convert
from xloader.formats.parquet.errors import ARROW_ERRORS
from xloader.formats.parquet.metadata.column_chunk import SIMPLE_ENCODINGS, ColumnChunk
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.pages.compression import SEEKABLE_CODECS, STREAM_CODECS, decompress_into
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import chunk_pages
from xloader.formats.parquet.pages.offset_index import OffsetIndex
from xloader.limits import limits
from xloader.utils.ranges import Ranges

# Codecs other than Snappy are pyarrow's, and each call waits for the GIL.
_MIN_CALLBACK_PAGE = 256 << 10
_STORED_WIDTHS = {"INT32": 4, "INT64": 8, "FLOAT": 4, "DOUBLE": 8}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class NumericColumn(NamedTuple):
    """A column as the file declares it, as the native reader builds it, and as that reader must be told it."""

    declared: pa.Field
    built: pa.Field
    widths: tuple[int, int]  # Of a value as stored and as built.
    nesting: tuple[bool, bool, bool, int]  # Is a list, may be a null list, may be a null value, and the fixed size.


def numeric_columns(
    fetcher: PageFetcher, footer: Footer, chunks: Mapping[int, ColumnChunk]
) -> dict[int, NumericColumn]:
    """The leaves among `chunks` that `NumericColumnReader` can take."""
    if fetcher.descriptor is None:
        return {}
    footer.numeric_columns.update(
        {leaf: _numeric_column(footer, leaf) for leaf in chunks.keys() - footer.numeric_columns.keys()}
    )
    return {
        leaf: column
        for leaf, chunk in chunks.items()
        if (column := footer.numeric_columns[leaf])
        and chunk.encodings <= SIMPLE_ENCODINGS
        and chunk.num_values > 0
        and not chunk.is_in_another_file
        and 0 < chunk.byte_range[0] <= chunk.byte_range[1] <= fetcher.file.size
        and (chunk.compression in SEEKABLE_CODECS or _has_large_pages(fetcher, footer, leaf, chunk))
    }


def _has_large_pages(fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk) -> bool:
    """One page stands for all that its writer made of the leaf."""
    if chunk.compression not in STREAM_CODECS or chunk.total_uncompressed_size < _MIN_CALLBACK_PAGE:
        return False
    if leaf not in footer.page_sizes:
        footer.page_sizes[leaf] = next(
            (page.uncompressed_size for page in chunk_pages(fetcher.peek, chunk) if page.num_values), 0
        )
    return footer.page_sizes[leaf] >= _MIN_CALLBACK_PAGE


def _decompress(compression: str, stored: memoryview, out: memoryview) -> None:
    try:
        decompress_into(pa.py_buffer(stored), out, compression)
    except ARROW_ERRORS:
        raise native.DeclinedError from None


def _numeric_column(footer: Footer, leaf: int) -> NumericColumn | None:
    name, column = footer.paths[leaf][0], footer.columns[leaf]
    if column.physical_type not in _STORED_WIDTHS or footer.leaves[name] != [leaf]:
        return None
    if "\0" in name:  # Arrow's C interface would cut the name there.
        return None
    field = footer.schema.field(name)
    is_list = isinstance(field.type, _LISTS)
    item = field.type.value_field if is_list else field
    nesting = (is_list, is_list and field.nullable, item.nullable)
    if (column.max_repetition_level, column.max_definition_level) != (is_list, sum(nesting)):
        return None
    if not _keeps_its_bits(item.type, column.physical_type):
        return None
    list_size = getattr(field.type, "list_size", 0)
    built = field.with_type(pa.list_(item)) if is_list and not list_size else field
    return NumericColumn(
        field, built, (_STORED_WIDTHS[column.physical_type], item.type.byte_width), (*nesting, list_size)
    )


def _keeps_its_bits(kind: pa.DataType, physical: str) -> bool:
    if physical in ("FLOAT", "DOUBLE"):
        return kind == (pa.float32() if physical == "FLOAT" else pa.float64())
    if physical == "INT32":
        return (pa.types.is_integer(kind) and kind.byte_width <= 4) or kind == pa.date32()
    return kind in (pa.int64(), pa.uint64()) or pa.types.is_timestamp(kind)


class NumericColumnReader:
    """A reader of `ranges` of some leaves, each from its start unless it has an offset index.

    Raises `DeclinedError` to leave them to pyarrow. `fetcher` must stay open meanwhile.
    """

    def __init__(
        self,
        fetcher: PageFetcher,
        columns: Mapping[int, NumericColumn],
        chunks: Mapping[int, ColumnChunk],
        indexes: Mapping[int, OffsetIndex],
        rows: int,
        ranges: Ranges,
    ) -> None:
        assert fetcher.descriptor is not None
        self.leaves, self._context = list(columns), fetcher.context
        self._declared = pa.schema([column.declared for column in columns.values()])
        self._built = pa.schema([column.built for column in columns.values()])
        self._converts = self._declared != self._built
        specs = [
            (*chunk.byte_range, chunk.num_values, *column.widths, chunk.compression == "SNAPPY", *column.nesting)
            for column, chunk in zip(columns.values(), map(chunks.__getitem__, columns), strict=True)
        ]
        codecs = [
            None if (name := chunks[leaf].compression) in SEEKABLE_CODECS else partial(_decompress, name)
            for leaf in columns
        ]
        tables = [indexes[leaf].table if leaf in indexes else None for leaf in columns]
        verify, largest = fetcher.context.verify, limits.decompressed_bytes
        self._reader = native.NumericReader(fetcher.descriptor, specs, codecs, tables, rows, ranges, verify, largest)

    def read(self, rows: int) -> pa.RecordBatch:
        before = self._reader.bytes_read
        try:
            batch = import_batch(self._built, self._reader.read(rows))
        finally:
            self._context.count_bytes(self._reader.bytes_read - before)
        if not self._converts:
            return batch
        try:
            arrays = list(map(convert, batch.columns, self._declared.types))
        except pa.ArrowInvalid:
            raise native.DeclinedError from None
        return pa.RecordBatch.from_arrays(arrays, schema=self._declared)
