"""A page's definition levels, which mark its nulls, and its repetition levels, which say where its rows begin."""

import numpy as np
from numpy.typing import NDArray

from xloader._native import pages as native
from xloader._native.pages import PageHeader
from xloader.formats.parquet.metadata.column_chunk import ColumnDescriptor
from xloader.formats.parquet.pages.body import PageBody
from xloader.formats.parquet.pages.compression import PrefixDecompressor
from xloader.formats.parquet.pages.header import ReadAt, check_size


def decode_definitions(stored: bytes, max_level: int, count: int) -> tuple[NDArray[np.uint32] | None, int]:
    """A page's definition levels, or `None` if it has no null, and how many values it has that are not null."""
    if not max_level:
        return None, count
    levels = native.decode_rle(stored, max_level.bit_length(), count)
    if levels.max(initial=0) > max_level:
        raise ValueError("a definition level is too high")
    present = int(np.count_nonzero(levels == max_level))
    return None if present == count else levels, present


def has_rle_levels(page: PageHeader, column: ColumnDescriptor) -> bool:
    return page.has_rle_levels(column.max_repetition_level, column.max_definition_level)


def count_rows(read_at: ReadAt, page: PageHeader, compression: str, column: ColumnDescriptor) -> tuple[int, bool]:
    """How many rows begin in a page, and whether it begins inside one. Raises `ValueError` or one of `ARROW_ERRORS`."""
    if not column.max_repetition_level or not page.num_values:
        return page.num_values, False
    if not has_rle_levels(page, column):
        raise ValueError("its levels are not in runs")
    check_size(page)
    if page.is_v2:
        levels = read_at(min(page.repetition_bytes, page.compressed_size), page.start)
    else:
        prefix = PrefixDecompressor(read_at, page, compression)
        levels = prefix.read(4 + int.from_bytes(prefix.read(4), "little"))[4:]
    rows, begins_with_row, size = native.count_zeros(levels, column.max_repetition_level.bit_length(), page.num_values)
    if any(levels[size:]):
        raise ValueError("it has more levels than values")
    return rows, not begins_with_row


def rewrite_to_begin_row(page: PageHeader, body: PageBody, column: ColumnDescriptor) -> bytes:
    """A page that begins inside a row, with its header, rewritten so that what it has of that row is a row of its own.

    It becomes a version 2 page, which may be uncompressed whatever the column chunk's codec.
    """
    count, bits, definitions = page.num_values, column.max_repetition_level.bit_length(), body.definition_levels
    levels = native.decode_rle(body.repetition_levels, bits, count)
    levels[0] = 0
    repetitions = native.encode_rle(levels, bits)
    nulls = count - decode_definitions(definitions, column.max_definition_level, count)[1]
    details = (count, nulls, int((levels == 0).sum()), page.encoding, len(definitions), len(repetitions))
    header = native.write_page_header(len(repetitions) + len(definitions) + body.values.size, details)
    return b"".join([header, repetitions, definitions, body.values])
