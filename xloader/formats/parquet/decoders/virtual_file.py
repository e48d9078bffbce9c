"""Shows Arrow some pages of a row group as a small Parquet file, since it cannot be told to skip any."""

import base64
import os
from bisect import bisect
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from xloader._native.footer import write_row_group
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.metadata.column_chunk import CODEC_NUMBERS, TYPE_NUMBERS, ColumnChunk
from xloader.formats.parquet.metadata.footer import MAGIC, Footer, open_reader, parse_footer
from xloader.formats.parquet.metadata.nesting import with_variable_lists
from xloader.formats.parquet.pages import thrift
from xloader.formats.parquet.pages.fetcher import PageFetcher, Span
from xloader.formats.parquet.pages.header import page_at
from xloader.formats.parquet.pages.levels import begun_with_row
from xloader.formats.parquet.pages.offset_index import PageSelection

# Pages that come to no more than this are read at once. Others pass through buffers that share a part of it.
MAX_BUFFERED_BYTES = 8 << 20
MIN_STREAM_BUFFER, MAX_STREAM_BUFFER = 32 << 10, 256 << 10
_UNCOUNTED_HEADER = 100  # What Arrow reads past a chunk whose writer left the dictionary's header out of its size.


Piece = Span | bytes

_schemas: SizedCache[dict[int, thrift.Value]] = SizedCache(
    4 << 20, lambda fields: 2 * sum(len(stored) for _, stored in fields.values())
)


def open_virtual_file(
    fetcher: PageFetcher,
    footer: Footer,
    chunks: Mapping[int, ColumnChunk],
    runs: Mapping[int, PageSelection],
    loose: Collection[str],
    streams: bool,
) -> tuple[pq.ParquetReader, dict[int, int]]:
    """A reader whose one row group has the `runs` of some leaves, and each leaf's number in it.

    The columns named in `loose` have their `with_variable_lists` types.
    """
    names = tuple(dict.fromkeys(footer.paths[leaf][0] for leaf in runs))
    numbers: dict[int, int] = {}
    entries, pieces, total = [], [], 0
    for name in names:
        for leaf in footer.leaves[name]:
            kind, numbers[leaf] = TYPE_NUMBERS[footer.columns[leaf].physical_type], len(numbers)
            if leaf not in runs:
                entries.append((kind, 0, 0, 0, 0, 0))
                continue
            if (chunk := chunks[leaf]).compression not in CODEC_NUMBERS:
                raise pa.ArrowInvalid("its compression is of no known kind")
            pieces += (own := _pieces(fetcher, footer, leaf, chunk, runs[leaf]))
            size, codec = sum(map(_size, own)), CODEC_NUMBERS[chunk.compression]
            # Arrow stops where the pages end, so the whole chunk's count of values will do.
            entries.append((kind, codec, chunk.num_values, chunk.total_uncompressed_size, size, total))
            total += size
    rows = max(sum(one.end_rows) - sum(one.first_rows) + len(one.spans) for one in runs.values())
    described = _describe(footer, names, frozenset(loose), write_row_group(entries, rows), rows)

    streams, verify = streams or total > MAX_BUFFERED_BYTES, fetcher.context.verify
    spans = [piece for piece in pieces if isinstance(piece, tuple)]
    if not streams and fetcher.descriptor is not None and len(spans) == len(pieces):
        whole = fetcher.fetch(spans, b"".join([described, len(described).to_bytes(4, "little"), MAGIC]))
        return open_reader(pa.BufferReader(whole), page_checksum_verification=verify), numbers
    buffer = min(max(MAX_BUFFERED_BYTES // 2 // len(runs), MIN_STREAM_BUFFER), MAX_STREAM_BUFFER) if streams else 0
    source, metadata = pa.PythonFile(PieceFile(fetcher, pieces), "r"), parse_footer(described).metadata
    return open_reader(source, metadata, buffer_size=buffer, page_checksum_verification=verify), numbers


def _size(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else piece[1] - piece[0]


def _pieces(fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk, runs: PageSelection) -> list[Piece]:
    if not runs.is_mapped and footer.may_understate_chunks:
        start, stop = chunk.byte_range
        return [(start, max(stop, min(stop + _UNCOUNTED_HEADER, fetcher.file.size)))]
    pieces: list[Piece] = [runs.dictionary] if runs.dictionary else []
    for (start, stop), is_inside in zip(runs.spans, runs.begins_inside_row, strict=True):
        if is_inside:
            if (page := page_at(fetcher.peek, start, stop)) is None:
                raise pa.ArrowInvalid(f"the page header at byte {start:,} makes no sense")
            stored = fetcher.fetch([(page.start, start := page.start + page.stored_size)])
            try:
                pieces.append(begun_with_row(page, stored, chunk, footer.columns[leaf], fetcher.context.verify))
            except (IndexError, ValueError) as error:
                raise pa.ArrowInvalid(f"the page at byte {page.start:,} does not decode: {error}") from None
        pieces.append((start, stop))
    return pieces


def _describe(footer: Footer, names: tuple[str, ...], loose: frozenset[str], group: bytes, rows: int) -> bytes:
    """A FileMetaData of parquet.thrift, with only the columns in `names`."""
    fields = _schemas.get((footer.types_key, names, loose), lambda: _write_schemas(footer, names, loose))
    fields = fields | {3: thrift.int64(rows), 4: thrift.structs([group])}
    if footer.writer:  # Arrow makes up for the known faults of some writers.
        fields[6] = thrift.binary(footer.writer)
    return thrift.struct(fields)[1]


def _write_schemas(footer: Footer, names: Sequence[str], loose: Collection[str]) -> dict[int, thrift.Value]:
    """The fields of a FileMetaData without rows. The Arrow schema is slow to parse, so it is there only if needed."""
    columns = [footer.schema.field(name) for name in names]
    schema = pa.schema(
        [field.with_type(with_variable_lists(field.type)) if field.name in loose else field for field in columns]
    )
    _, root = thrift.struct({4: thrift.binary(b"schema"), 5: thrift.int32(len(names))})
    elements = thrift.structs([root, *(element for name in names for element in footer.elements[name])])
    fields = {1: thrift.int32(1), 2: elements, 3: thrift.int64(0), 4: thrift.structs([])}
    if parse_footer(thrift.struct(fields)[1]).schema_arrow.equals(schema):
        return fields
    _, note = thrift.struct({1: thrift.binary(b"ARROW:schema"), 2: thrift.binary(base64.b64encode(schema.serialize()))})
    return fields | {5: thrift.structs([note])}


class PieceFile:
    """A file object that holds `pieces` end to end."""

    closed = False

    def __init__(self, fetcher: PageFetcher, pieces: Sequence[Piece]) -> None:
        self._fetcher, self._pieces, self._place = fetcher, pieces, 0
        self._starts = list(accumulate(map(_size, pieces), initial=0))

    def close(self) -> None:
        self.closed = True

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._starts[-1])[whence]
        return self._place

    def read(self, count: int) -> pa.Buffer:
        parts, stop = [], min(self._place + count, self._starts[-1])
        while self._place < stop:
            number = bisect(self._starts, self._place) - 1
            piece, first = self._pieces[number], self._starts[number]
            start, self._place = self._place - first, min(stop, self._starts[number + 1])
            if isinstance(piece, bytes):
                parts.append(pa.py_buffer(piece)[start : self._place - first])
            else:
                parts.append(self._fetcher.fetch([(piece[0] + start, piece[0] + self._place - first)]))
        return parts[0] if len(parts) == 1 else pa.py_buffer(b"".join(parts))

    read_buffer = read  # Under this name, pyarrow keeps the memory that it is given.
