"""Decodes a column of text or binary values that are large, such as images, or of which a few are.

Arrow decompresses a page of a thousand images whole for any one of them, and holds the dictionary to the end. Nor can
it say beforehand how many rows will fit in a chunk.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from xloader._native import pages as native
from xloader.formats.parquet.decoders.binary_page import (
    LARGE_PAGE,
    LARGE_VALUE,
    Integers,
    PlainPage,
    Values,
    definitions,
    load_page,
)
from xloader.formats.parquet.metadata.column_chunk import SIMPLE_ENCODINGS, ColumnChunk
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.metadata.nesting import field_path
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import CODECS, DICTIONARY_ENCODINGS, PLAIN, Page, check_size, claimed_pages
from xloader.formats.parquet.pages.offset_index import PageSelection
from xloader.runtime.blocking import check_stopped
from xloader.utils.ranges import Ranges, clip, counting_up, lengths_of, row_count

_TYPES = (pa.binary(), pa.string(), pa.large_binary(), pa.large_string())
_PART_WORTH_A_CHUNK = 3 << 19  # Joining it to the next would cost more than a chunk of its own.


def suits_binary_reader(footer: Footer, leaf: int, chunk: ColumnChunk) -> bool:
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
    return chunk.total_uncompressed_size >= LARGE_VALUE * chunk.num_values and suits_binary_reader(footer, leaf, chunk)


class BinaryColumnReader:
    """Reads `ranges` of one leaf. Raises one of `ARROW_ERRORS` at damage, or `DeclinedError` to leave it to Arrow."""

    def __init__(
        self, fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk, runs: PageSelection, ranges: Ranges
    ) -> None:
        self.leaves = [leaf]
        self._fields = field_path(footer, leaf)
        self._found = _Finder(fetcher, footer, leaf, chunk).values(runs, ranges)
        self._ready: deque[Values] = deque()

    def fit(self, count: int, size: int) -> int:
        """How many of the next `count` rows to read for a chunk of about `size` bytes. At least one."""
        rows = number = 0
        while rows < count and size > 0:
            if number == len(self._ready):
                if any(values.held_bytes > LARGE_PAGE for values in list(self._ready)[-1:]):
                    break  # One large page is held at a time.
                self._ready.append(next(self._found))
            ends = np.cumsum(self._ready[number].sizes[: count - rows])
            rows += min(len(ends), int(ends.searchsorted(size)) + 1)
            size, number = size - int(ends[-1]), number + 1
            if number == 1 and ends[-1] >= _PART_WORTH_A_CHUNK:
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

    def _copy(self, values: Values) -> pa.Array:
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


class _Finder:
    """Turns the pages of a chunk."""

    def __init__(self, fetcher: PageFetcher, footer: Footer, leaf: int, chunk: ColumnChunk) -> None:
        self._fetcher, self._footer, self._chunk, self._column = fetcher, footer, chunk, footer.columns[leaf]
        self._dictionary_page: PlainPage | None = None
        self._dictionary: Values | None = None
        self._has_streamed = False

    def values(self, runs: PageSelection, ranges: Ranges) -> Iterator[Values]:
        """The wanted values of each page that has some. Raises rather than end."""
        stretches = list(zip(runs.spans, runs.first_rows, runs.end_rows, strict=True))
        for span, row, end in ([(runs.dictionary, 0, 0)] if runs.dictionary else []) + stretches:
            for page in claimed_pages(self._fetcher.read_at, *span):
                check_stopped()
                check_size(page)
                if not 0 <= page.values <= end - row or not 0 <= page.size <= self._chunk.total_uncompressed_size:
                    break
                self._fetcher.context.count_bytes(page.header_size)
                wanted = clip(ranges, row, row + page.values) - row
                row += page.values
                if page.entries or len(wanted):
                    yield from self._decode(page, wanted, int(ranges[0, 0]))
            if row != end:
                raise pa.ArrowInvalid(f"the page header after {row:,} of its rows makes no sense")
        raise pa.ArrowInvalid("its pages hold fewer rows than the footer says")

    def _decode(self, page: Page, wanted: Ranges, first_wanted: int) -> Iterator[Values]:
        if page.values and not (
            page.encoding in (PLAIN, *DICTIONARY_ENCODINGS) and page.has_levels_in_runs(self._column)
        ):
            raise native.DeclinedError
        rows = None if row_count(wanted) == page.values else counting_up(wanted[:, 0], lengths_of(wanted))
        try:
            if page.entries:
                self._dictionary_page = self._plain(page)
                # A remote file drops what has been passed. At least as many rows as it has entries use a dictionary.
                if self._fetcher.file.remote and (first_wanted < page.entries or page.size <= LARGE_PAGE):
                    self._dictionary = self._dictionary_page.values()
            elif page.encoding == PLAIN:
                self._dictionary = None  # A writer that has given up on its dictionary does not return to it.
                yield from self._plain(page).in_parts(rows)
            else:
                yield from self._look_up(page, rows)
        except native.DeclinedError:
            raise
        except (IndexError, ValueError) as error:
            raise pa.ArrowInvalid(f"the page at byte {page.start:,} does not decode: {error}") from None

    def _plain(self, page: Page) -> PlainPage:
        return PlainPage(self._fetcher, self._footer, page, self._chunk.compression, self._column.max_definition_level)

    def _look_up(self, page: Page, rows: Integers | None) -> Iterator[Values]:
        highest = self._column.max_definition_level
        stored_levels, body = load_page(self._fetcher, page, self._chunk.compression, bool(highest))
        levels, count = definitions(stored_levels, highest, page.values)
        stored = body.to_pybytes() if count else b"\0"
        indices = native.decode_runs(stored[1:], stored[0], count).astype(np.int64)
        if rows is not None and levels is not None:
            is_value = levels == highest
            rows, levels = (np.cumsum(is_value) - 1)[rows[is_value[rows]]], levels[rows]
        indices, entries = indices if rows is None else indices[rows], self._dictionary_page
        is_first_use = self._dictionary is None and not self._has_streamed
        if entries and is_first_use and entries.is_streamed and levels is None and _count_up(indices, entries.count):
            self._has_streamed = True
            return entries.in_parts(indices)
        return iter([self._entries(indices).among_nulls(levels, highest)])

    def _entries(self, indices: Integers) -> Values:
        if not len(indices):
            return Values(lambda *_: np.empty(0, np.uint8), indices, indices)
        if self._dictionary is None:
            if (page := self._dictionary_page) is None or indices.max() >= page.count:
                raise ValueError("its dictionary is missing, or too short")
            # Large values seldom repeat, so a huge dictionary mostly serves one page. For a second, it is kept whole.
            if page.is_streamed and not self._has_streamed:
                self._has_streamed = True
                used, places = np.unique(indices, return_inverse=True)
                return page.values(used).at(places)
            self._dictionary = page.values()
        return self._dictionary.at(indices)


def _count_up(indices: Integers, entries: int) -> bool:
    return len(indices) > 0 and indices[-1] < entries and bool((np.diff(indices) > 0).all())
