"""The column reader for text or binary values that are large, such as images, or of which a few are.

Arrow decompresses a page of a thousand images whole for any one of them, and holds the dictionary to the end. Nor can
it say beforehand how many rows will fit in a record batch.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from xloader._native import pages as native
from xloader._native.pages import PageHeader
from xloader.formats.parquet.decoders.binary_page import (
    LARGE_PAGE,
    LARGE_VALUE,
    BinaryValues,
    Integers,
    PlainPage,
    locate_values,
)
from xloader.formats.parquet.metadata.column_chunk import SIMPLE_ENCODINGS, ColumnChunk
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.metadata.nesting import field_path
from xloader.formats.parquet.pages.body import read_body
from xloader.formats.parquet.pages.compression import CODECS
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import PLAIN, checked_pages
from xloader.formats.parquet.pages.levels import decode_definitions, has_rle_levels
from xloader.formats.parquet.pages.offset_index import PageSelection
from xloader.runtime.blocking import check_stopped
from xloader.utils.ranges import Ranges, clip, counting_up, lengths_of, row_count

_TYPES = (pa.binary(), pa.string(), pa.large_binary(), pa.large_string())
_MIN_UNJOINED_BYTES = 3 << 19  # Joining it to the next would cost more than a record batch of its own.


def suits_binary_reader(footer: Footer, leaf: int, chunk: ColumnChunk) -> bool:
    """Whether `BinaryColumnReader` can take a leaf: text or binary, outside lists, in the common encodings."""
    column = footer.columns[leaf]
    if chunk.physical_type != "BYTE_ARRAY" or column.max_repetition_level:
        return False
    fields = field_path(footer, leaf)
    return (
        fields[-1].type in _TYPES
        and sum(field.nullable for field in fields) == column.max_definition_level
        and chunk.compression in CODECS
        and chunk.encodings <= SIMPLE_ENCODINGS
    )


def has_large_values(footer: Footer, leaf: int, chunk: ColumnChunk) -> bool:
    """Whether `BinaryColumnReader` can take a leaf, and is the best reader for it."""
    return chunk.total_uncompressed_size >= LARGE_VALUE * chunk.num_values and suits_binary_reader(footer, leaf, chunk)


class BinaryColumnReader:
    """A reader of `ranges` of one leaf. Raises `ARROW_ERRORS` at damage, or `DeclinedError` to leave it to pyarrow."""

    def __init__(
        self,
        fetcher: PageFetcher,
        footer: Footer,
        leaf: int,
        chunk: ColumnChunk,
        selection: PageSelection,
        ranges: Ranges,
    ) -> None:
        self.leaves = [leaf]
        self._fields = field_path(footer, leaf)
        self._found = _ValueScanner(fetcher, footer, leaf, chunk).values(selection, ranges)
        self._ready: deque[BinaryValues] = deque()

    def fit(self, count: int, size: int) -> int:
        """How many of the next `count` rows to read for a record batch of about `size` bytes. At least one."""
        rows = number = 0
        while rows < count and size > 0:
            if number == len(self._ready):
                if any(values.held_bytes > LARGE_PAGE for values in list(self._ready)[-1:]):
                    break  # One large page is held at a time.
                self._ready.append(next(self._found))
            ends = np.cumsum(self._ready[number].sizes[: count - rows])
            rows += min(len(ends), int(ends.searchsorted(size)) + 1)
            size, number = size - int(ends[-1]), number + 1
            if number == 1 and ends[-1] >= _MIN_UNJOINED_BYTES:
                break
        return rows

    def read(self, count: int) -> pa.RecordBatch:
        """The next rows, inside the structs that hold the leaf. `fit` must have allowed as many."""
        parts = []
        while count:
            values = self._ready.popleft()
            if count < len(values.sizes):
                self._ready.appendleft(values.at(slice(count, None)))
            parts.append(self._copy(values.at(slice(count))))
            count -= len(parts[-1])
        array = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        return pa.RecordBatch.from_arrays([array], schema=pa.schema([self._fields[0].with_type(array.type)]))

    def _copy(self, values: BinaryValues) -> pa.Array:
        rows, kind = len(values.sizes), self._fields[-1].type
        is_large = kind in (pa.large_binary(), pa.large_string())
        if not is_large and values.sizes.sum() >= 1 << 31:
            raise pa.ArrowInvalid(f"{rows:,} of its values take over 2 GiB")
        offsets = np.zeros(rows + 1, np.int64 if is_large else np.int32)
        np.cumsum(values.sizes, out=offsets[1:])
        data = values.join(values.starts, values.sizes)

        def validity(depth: int) -> pa.Buffer | None:
            if values.levels is None or not self._fields[depth].nullable:
                return None
            level = sum(field.nullable for field in self._fields[: depth + 1])
            return pa.py_buffer(np.packbits(values.levels >= level, bitorder="little"))

        depth = len(self._fields) - 1
        array = pa.Array.from_buffers(kind, rows, [validity(depth), pa.py_buffer(offsets), pa.py_buffer(data)])
        for outer in reversed(range(depth)):
            struct = pa.struct([self._fields[outer + 1].with_type(array.type)])
            array = pa.Array.from_buffers(struct, rows, [validity(outer)], children=[array])
        return array


class _ValueScanner:
    """A walk over the pages of a column chunk, which finds where the wanted values lie."""

    def __init__(self, fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk) -> None:
        self._fetcher, self._footer, self._chunk, self._column = fetcher, footer, chunk, footer.columns[leaf]
        self._dictionary_page: PlainPage | None = None
        self._dictionary: BinaryValues | None = None
        self._max_level, self._has_streamed = self._column.max_definition_level, False

    def values(self, selection: PageSelection, ranges: Ranges) -> Iterator[BinaryValues]:
        """The wanted values of each page that has some. Raises rather than end."""
        selected = list(zip(selection.byte_ranges, selection.first_rows, selection.end_rows, strict=True))
        for byte_range, row, end in ([(selection.dictionary, 0, 0)] if selection.dictionary else []) + selected:
            for page in checked_pages(self._fetcher.read_at, *byte_range):
                check_stopped()
                if page.num_values > end - row or page.uncompressed_size > self._chunk.total_uncompressed_size:
                    break
                self._fetcher.context.count_bytes(page.header_size)
                wanted = clip(ranges, row, row + page.num_values) - row
                row += page.num_values
                if page.num_entries or len(wanted):
                    yield from self._decode(page, wanted, int(ranges[0, 0]))
            if row != end:
                raise pa.ArrowInvalid(f"the page header after {row:,} of its rows makes no sense")
        raise pa.ArrowInvalid("its pages hold fewer rows than the footer says")

    def _decode(self, page: PageHeader, wanted: Ranges, first_wanted: int) -> Iterator[BinaryValues]:
        if page.num_values and not (
            (page.encoding == PLAIN or page.uses_dictionary) and has_rle_levels(page, self._column)
        ):
            raise native.DeclinedError
        rows = None if row_count(wanted) == page.num_values else counting_up(wanted[:, 0], lengths_of(wanted))
        try:
            if page.num_entries:
                self._dictionary_page = self._plain(page)
                # A remote file drops what has been passed. At least as many rows as it has entries use a dictionary.
                if self._fetcher.file.remote and (
                    first_wanted < page.num_entries or page.uncompressed_size <= LARGE_PAGE
                ):
                    self._dictionary = self._dictionary_page.values()
            elif page.encoding == PLAIN:
                self._dictionary = None  # A writer that has given up on its dictionary does not return to it.
                yield from self._plain(page).in_parts(rows)
            else:
                yield from self._decode_indices(page, rows)
        except native.DeclinedError:
            raise
        except (IndexError, ValueError) as error:
            raise pa.ArrowInvalid(f"the page at byte {page.start:,} does not decode: {error}") from None

    def _plain(self, page: PageHeader) -> PlainPage:
        return PlainPage(self._fetcher, self._footer, page, self._chunk.compression, self._column)

    def _decode_indices(self, page: PageHeader, rows: Integers | None) -> Iterator[BinaryValues]:
        """`rows` of a dictionary-encoded page."""
        body, max_level = read_body(self._fetcher, page, self._chunk.compression, self._column), self._max_level
        levels, count = decode_definitions(body.definition_levels, max_level, page.num_values)
        stored = body.values.to_pybytes() if count else b"\0"
        indices = native.decode_rle(stored[1:], stored[0], count).astype(np.int64)
        if rows is not None:
            numbers, levels = locate_values(rows, levels, max_level)
            indices = indices[numbers]
        return (each.among_nulls(levels, max_level) for each in self._look_up(indices, may_split=levels is None))

    def _look_up(self, indices: Integers, may_split: bool) -> Iterator[BinaryValues]:
        """Entries of the dictionary: all at once, or perhaps a part at a time if it `may_split` them."""
        if not len(indices):
            return iter([BinaryValues(lambda *_: np.empty(0, np.uint8), indices, indices)])
        if self._dictionary is None:
            if (page := self._dictionary_page) is None or indices.max() >= page.count:
                raise ValueError("its dictionary is missing, or too short")
            # Large values seldom repeat, so a huge dictionary mostly serves one page. For a second, it is kept whole.
            if page.is_streamed and not self._has_streamed:
                self._has_streamed = True
                if may_split and (np.diff(indices) > 0).all():
                    return page.in_parts(indices)
                used, places = np.unique(indices, return_inverse=True)
                return iter([page.values(used).at(places)])
            self._dictionary = page.values()
        return iter([self._dictionary.at(indices)])
