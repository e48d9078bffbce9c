"""Shows Arrow some pages of a row group as a small Parquet file, since it cannot be told to skip any."""

import base64
import os
from bisect import bisect
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from xloader.formats.parquet import thrift
from xloader.formats.parquet.chunks import CODEC_NUMBERS, TYPE_NUMBERS, Chunk
from xloader.formats.parquet.fetcher import Fetcher, Span
from xloader.formats.parquet.footers import Footer, open_reader, parse_footer
from xloader.formats.parquet.leaves import loosened
from xloader.formats.parquet.levels import begun_with_row
from xloader.formats.parquet.pagemap import PageRuns
from xloader.formats.parquet.pages import page_at

# Pages that come to no more than this are read at once. Others pass through buffers that share a part of it.
HELD_BYTES = 16 << 20
MIN_STREAM_BUFFER, MAX_STREAM_BUFFER = 32 << 10, 256 << 10
_UNCOUNTED_HEADER = 100  # What Arrow reads past a chunk whose writer left the dictionary's header out of its size.

Piece = Span | bytes


def open_excerpt(
    fetcher: Fetcher,
    footer: Footer,
    chunks: Mapping[int, Chunk],
    runs: Mapping[int, PageRuns],
    loose: Collection[str],
    streams: bool,
) -> tuple[pq.ParquetReader, dict[int, int]]:
    """A reader whose one row group has the `runs` of some leaves, and each leaf's number in it.

    The columns named in `loose` have their `loosened` types.
    """
    pieces = {leaf: _pieces(fetcher, footer, leaf, chunks[leaf], runs[leaf]) for leaf in runs}
    sizes = {leaf: sum(map(_size, pieces[leaf])) for leaf in runs}
    starts = dict(zip(runs, accumulate(sizes.values(), initial=0), strict=False))
    names = list(dict.fromkeys(footer.paths[leaf][0] for leaf in runs))
    leaves = [leaf for name in names for leaf in footer.leaves[name]]
    entries = [
        _entry(footer.columns[leaf].physical_type, chunks.get(leaf), starts.get(leaf, 0), sizes.get(leaf, 0))
        for leaf in leaves
    ]
    rows = max(sum(one.end_rows) - sum(one.first_rows) + len(one.spans) for one in runs.values())
    metadata = parse_footer(_footer(footer, names, loose, entries, rows)).metadata

    joined, total = [piece for leaf in runs for piece in pieces[leaf]], sum(sizes.values())
    streams = streams or total > HELD_BYTES
    spans = [piece for piece in joined if isinstance(piece, tuple)]
    if streams or fetcher.descriptor is None or len(spans) < len(joined):
        source = pa.PythonFile(PieceFile(fetcher, joined), "r")
    else:
        source = pa.BufferReader(fetcher.fetch(spans))
    buffer = min(max(HELD_BYTES // 4 // len(runs), MIN_STREAM_BUFFER), MAX_STREAM_BUFFER) if streams else 0
    reader = open_reader(source, metadata, buffer_size=buffer, page_checksum_verification=fetcher.context.verify)
    return reader, {leaf: number for number, leaf in enumerate(leaves)}


def _size(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else piece[1] - piece[0]


def _pieces(fetcher: Fetcher, footer: Footer, leaf: int, chunk: Chunk, runs: PageRuns) -> list[Piece]:
    if not runs.is_mapped and footer.may_understate_chunks:
        start, stop = chunk.span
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


def _entry(physical_type: str, chunk: Chunk | None, start: int, size: int) -> bytes:
    """A ColumnChunk of parquet.thrift. Arrow stops where the pages end, so the whole chunk's count will do."""
    if chunk and chunk.compression not in CODEC_NUMBERS:
        raise pa.ArrowInvalid("its compression is of no known kind")
    details = {
        1: thrift.int32(TYPE_NUMBERS[physical_type]),
        2: thrift.NO_NUMBERS,
        3: thrift.NO_STRINGS,
        4: thrift.int32(CODEC_NUMBERS[chunk.compression] if chunk else 0),
        5: thrift.int64(chunk.num_values if chunk else 0),
        6: thrift.int64(chunk.total_uncompressed_size if chunk else 0),
        7: thrift.int64(size),
        9: thrift.int64(start),
    }
    return thrift.struct({2: thrift.int64(0), 3: thrift.struct(details)})[1]


def _footer(footer: Footer, names: Sequence[str], loose: Collection[str], entries: Sequence[bytes], rows: int) -> bytes:
    """A FileMetaData of parquet.thrift, with only the columns in `names`."""
    fields = [footer.schema.field(name) for name in names]
    schema = pa.schema([field.with_type(loosened(field.type)) if field.name in loose else field for field in fields])
    _, root = thrift.struct({4: thrift.binary(b"schema"), 5: thrift.int32(len(names))})
    _, note = thrift.struct({1: thrift.binary(b"ARROW:schema"), 2: thrift.binary(base64.b64encode(schema.serialize()))})
    _, group = thrift.struct({1: thrift.structs(entries), 2: thrift.int64(0), 3: thrift.int64(rows)})
    described = {
        1: thrift.int32(1),
        2: thrift.structs([root, *(element for name in names for element in footer.elements[name])]),
        3: thrift.int64(rows),
        4: thrift.structs([group]),
        5: thrift.structs([note]),
    }
    # Arrow makes up for the known faults of some writers.
    return thrift.struct(described | ({6: thrift.binary(footer.writer)} if footer.writer else {}))[1]


class PieceFile:
    """A file object that holds `pieces` end to end."""

    closed = False

    def __init__(self, fetcher: Fetcher, pieces: Sequence[Piece]) -> None:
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
