"""The body of a page: its levels and its values, decompressed but still encoded."""

from typing import NamedTuple

import pyarrow as pa
from zlib_ng import zlib_ng

from xloader._native.pages import PageHeader
from xloader.formats.parquet.metadata.column_chunk import ColumnDescriptor
from xloader.formats.parquet.pages.compression import decompress
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import check_crc, check_size


class PageBody(NamedTuple):
    repetition_levels: bytes
    definition_levels: bytes
    values: pa.Buffer


def read_body(fetcher: PageFetcher, page: PageHeader, compression: str, column: ColumnDescriptor) -> PageBody:
    """Fetches a page, verifies its checksum, and splits it. Raises what `split_body` raises."""
    stored = fetcher.fetch([(page.start, page.stop)])
    if fetcher.context.verify and page.crc is not None:
        check_crc(page, zlib_ng.crc32(stored))
    return split_body(page, stored, compression, column)


def split_body(page: PageHeader, stored: pa.Buffer | bytes, compression: str, column: ColumnDescriptor) -> PageBody:
    """Raises `IndexError`, `ValueError` or one of `ARROW_ERRORS` at damage."""
    check_size(page)
    stored, level_bytes = pa.py_buffer(stored), page.level_bytes
    levels, values = stored[:level_bytes].to_pybytes(), stored[level_bytes:]
    repetitions, definitions = levels[: page.repetition_bytes], levels[page.repetition_bytes :]
    if page.is_compressed:
        values = decompress(values, page.uncompressed_size - level_bytes, compression)
    if not (page.is_v2 or page.num_entries):  # Version 1 compresses the levels too, each after its length.
        if column.max_repetition_level:
            repetitions, values = _take_levels(values)
        if column.max_definition_level:
            definitions, values = _take_levels(values)
    return PageBody(repetitions, definitions, values)


def _take_levels(body: pa.Buffer) -> tuple[bytes, pa.Buffer]:
    end = 4 + int.from_bytes(body[:4].to_pybytes(), "little")
    return body[4:end].to_pybytes(), body[end:]
