"""A page of plain text or binary values, of which no more is held than a read needs.

A small page is decompressed whole. A large one is entered through a `SeekTable`, or decompressed as a stream.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from xloader._native import pages as native
from xloader._native.pages import PageHeader
from xloader._native.rows import join_ranges
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.decoders.virtual_file import VirtualFile
from xloader.formats.parquet.metadata.column_chunk import ColumnDescriptor
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.pages.body import read_body
from xloader.formats.parquet.pages.compression import SEEKABLE_CODECS, STREAM_CODECS
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import check_crc
from xloader.formats.parquet.pages.levels import decode_definitions
from xloader.runtime.blocking import check_stopped
from xloader.utils.properties import cached_property

LARGE_PAGE = 4 << 20  # A larger one is not read whole for a few of its values.
LARGE_VALUE = 4096  # Only values of this average size make up for a step of Python, or a read, for each.
MOSTLY_LITERAL_RATIO = 0.9  # Snappy that keeps this share of the size is mostly long literals, which a pass can skip.
_MAX_BLOCK = 1 << 20
_READ_BYTES = 1 << 20
_MAX_PADDING = 8  # Some writers end a page with a few zeros.

Integers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class BinaryValues:
    """Some rows of a page. `join` copies byte ranges of it, given by their starts and sizes, end to end."""

    join: Callable[[Integers, Integers], NDArray[np.uint8]]
    starts: Integers
    sizes: Integers  # 0 for a null.
    levels: NDArray[np.uint32] | None = None  # The definition levels, if any row is null.
    held_bytes: int = 0

    def at(self, rows: Any) -> "BinaryValues":
        levels = None if self.levels is None else self.levels[rows]
        return BinaryValues(self.join, self.starts[rows], self.sizes[rows], levels, self.held_bytes)

    def among_nulls(self, levels: NDArray[np.uint32] | None, max_level: int) -> "BinaryValues":
        if levels is None:
            return self
        starts, sizes = np.zeros((2, len(levels)), np.int64)
        starts[levels == max_level], sizes[levels == max_level] = self.starts, self.sizes
        return BinaryValues(self.join, starts, sizes, levels, self.held_bytes)


def locate_values(
    rows: Integers, levels: NDArray[np.uint32] | None, max_level: int
) -> tuple[Integers, NDArray[np.uint32] | None]:
    """Which of a page's values belong to `rows`, since a null has none, and the definition levels of those rows."""
    if levels is None:
        return rows, None
    is_value = levels == max_level
    return (np.cumsum(is_value) - 1)[rows[is_value[rows]]], levels[rows]


@dataclass(frozen=True, slots=True)
class _PageIndex:
    """Where a page's values lie once it is decompressed, and how to get there."""

    table: native.SeekTable | None  # None if the page cannot be entered.
    bounds: Integers
    levels: NDArray[np.uint32] | None = None


_page_indexes: SizedCache[_PageIndex] = SizedCache(
    48 << 20,
    lambda one: one.bounds.nbytes + sum(part.nbytes for part in (one.table, one.levels) if part is not None),
)


class PlainPage:
    """A dictionary page, or a data page of plain values. Raises `ValueError` or one of `ARROW_ERRORS` at damage."""

    def __init__(
        self, fetcher: PageFetcher, footer: Footer, page: PageHeader, compression: str, column: ColumnDescriptor
    ) -> None:
        self._fetcher, self._key, self._page = fetcher, (footer.key, page.start, fetcher.context.verify), page
        self._compression = compression if page.is_compressed else "UNCOMPRESSED"
        self._max_level = 0 if page.num_entries else column.max_definition_level
        self.count = page.num_entries or page.num_values
        self._column, self._level_bytes = column, page.level_bytes
        self._is_large = page.uncompressed_size > max(LARGE_PAGE, LARGE_VALUE * self.count)
        # Such a page is decompressed from its start at each call of `values`, which keeps only the rows asked for.
        self.is_streamed = self._is_large and self._compression in STREAM_CODECS

    def values(self, rows: Integers | None = None) -> BinaryValues:
        """All rows, or those that `rows` names in ascending order."""
        if self.is_streamed:
            return next(self._stream(rows, None))
        # Indexing a page that Snappy has shrunk costs more than reading all of it.
        is_quicker_whole = (
            rows is None
            and not self._page.num_entries
            and self._page.compressed_size < MOSTLY_LITERAL_RATIO * self._page.uncompressed_size
        )
        can_seek = self._is_large and self._compression in SEEKABLE_CODECS and self._fetcher.descriptor is not None
        found = (self._seek() if can_seek and not is_quicker_whole else None) or self._read_whole()
        return found if rows is None else found.at(rows)

    def in_parts(self, rows: Integers | None = None) -> Iterator[BinaryValues]:
        """As `values`. A streamed page comes a part at a time, unless all of it must first prove to be sound."""
        context = self._fetcher.context
        has_checksum = context.verify and self._page.crc is not None
        if self.is_streamed and not (context.max_errors or has_checksum or self._ends_in_a_checksum):
            return self._stream(rows, LARGE_PAGE // 2)
        return iter([self.values(rows)])

    @cached_property
    def _ends_in_a_checksum(self) -> bool:
        """Whether the codec has one that is to be verified. That of zstd is optional: a bit in the frame tells."""
        if not self._fetcher.context.verify or self._compression == "BROTLI":
            return False
        return self._compression == "GZIP" or any(
            bits & 4 for bits in self._fetcher.peek(5, self._page.start + self._level_bytes)[4:]
        )

    def _read_whole(self) -> BinaryValues:
        _, stored_levels, body = read_body(self._fetcher, self._page, self._compression, self._column)
        levels, count = decode_definitions(stored_levels, self._max_level, self.count)
        data = np.frombuffer(body if count else body[:0], np.uint8)
        bounds = native.split_values(data, count)
        _check_end(int(bounds[-1]), len(data), data[bounds[-1] :][:_MAX_PADDING])
        found = BinaryValues(partial(join_ranges, data), bounds[:-1] + 4, np.diff(bounds) - 4, None, len(data))
        return found.among_nulls(levels, self._max_level)

    def _seek(self) -> BinaryValues | None:
        index = _page_indexes.get(self._key, self._build_index)
        if (table := index.table) is None:
            return None

        def join(starts: Integers, sizes: Integers) -> NDArray[np.uint8]:
            return self._read(table, np.stack([starts, starts + sizes], axis=1))

        return BinaryValues(join, index.bounds[:-1] + 4, np.diff(index.bounds) - 4).among_nulls(
            index.levels, self._max_level
        )

    def _read(self, table: native.SeekTable, byte_ranges: Any) -> NDArray[np.uint8]:
        assert self._fetcher.descriptor is not None
        data, fetched = table.read(self._fetcher.descriptor, np.asarray(byte_ranges, np.int64))
        self._fetcher.context.count_bytes(fetched)
        return data

    def _build_index(self) -> _PageIndex:
        page, fetcher, size = self._page, self._fetcher, self._page.uncompressed_size - self._level_bytes
        assert fetcher.descriptor is not None
        _CrcFile(fetcher, page).finish()
        start, stored_size = page.start + self._level_bytes, page.compressed_size - self._level_bytes
        table = native.SeekTable(fetcher.descriptor, start, stored_size, size, self._compression == "SNAPPY")
        fetcher.context.count_bytes(table.bytes_scanned)
        if table.largest_block > _MAX_BLOCK:
            return _PageIndex(None, np.empty(0, np.int64))
        stored_levels, offset = fetcher.read_at(self._level_bytes, page.start), 0
        if self._max_level and not page.is_v2:
            offset = 4 + int.from_bytes(self._read(table, [[0, 4]]).tobytes(), "little")
            stored_levels = self._read(table, [[4, offset]]).tobytes()
        levels, count = decode_definitions(stored_levels, self._max_level, self.count)
        bounds, fetched = table.split_values(fetcher.descriptor, offset, count)
        fetcher.context.count_bytes(fetched)
        end = int(bounds[-1])
        _check_end(end, size, self._read(table, [[end, min(size, end + _MAX_PADDING)]]))
        fetcher.check_unchanged()
        return _PageIndex(table, bounds.copy(), None if levels is None else levels.copy())

    def _stream(self, rows: Integers | None, part_bytes: int | None) -> Iterator[BinaryValues]:
        reads_to_end, stored = self._ends_in_a_checksum, _CrcFile(self._fetcher, self._page)
        stored_levels = stored.read(self._level_bytes).to_pybytes()
        stream = _ValueStream(
            stored, STREAM_CODECS[self._compression], self._page.uncompressed_size - self._level_bytes
        )
        if self._max_level and not self._page.is_v2:
            stored_levels = stream.read(stream.length())
        levels, count = decode_definitions(stored_levels, self._max_level, self.count)
        rows = np.arange(self.count) if rows is None else rows
        value_bytes = -(-self._page.uncompressed_size // max(1, count))
        parts = min(len(rows), len(rows) * value_bytes // part_bytes) if part_bytes else 1
        for part in np.array_split(rows, max(1, parts)):
            wanted, own_levels = locate_values(part, levels, self._max_level)
            found = stream.values(wanted, value_bytes)
            if not len(part) or part[-1] == rows[-1]:
                if reads_to_end:
                    stream.skip_to(count)
                if stream.passed == count:
                    stream.finish()
                stored.finish()
            yield found.among_nulls(own_levels, self._max_level)


def _check_end(end: int, size: int, rest: Any) -> None:
    if size - end > _MAX_PADDING or any(rest):
        raise ValueError(f"its values take {end:,} of its {size:,} bytes")


class _CrcFile(VirtualFile):
    """A page as stored, read forward. `finish` verifies its checksum."""

    def __init__(self, fetcher: PageFetcher, page: PageHeader) -> None:
        super().__init__(fetcher, [(page.start, page.stop)])
        self._page, self._checksum = page, 0
        self._verifies = fetcher.context.verify and page.crc is not None

    def read(self, count: int) -> pa.Buffer:
        data = super().read(count)
        if self._verifies:
            self._checksum = zlib_ng.crc32(data, self._checksum)
        return data

    read_buffer = read

    def finish(self) -> None:
        if self._verifies:
            while self.read(_READ_BYTES).size:
                check_stopped()
            check_crc(self._page, self._checksum)


class _ValueStream:
    """The values of a page of `size` bytes, decompressed as they are read or skipped."""

    def __init__(self, stored: _CrcFile, codec: str, size: int) -> None:
        self._stream, self._size, self._left = pa.CompressedInputStream(pa.PythonFile(stored, "r"), codec), size, size
        self._scratch = np.empty(_READ_BYTES, np.uint8)
        self.passed = 0  # BinaryValues.

    def values(self, numbers: Integers, usual_bytes: int) -> BinaryValues:
        """`numbers` ascend, from `passed` on."""
        data, ends = np.empty(usual_bytes * len(numbers), np.uint8), [0]
        for number in numbers.tolist():
            self.skip_to(number)
            ends.append(ends[-1] + self.length())
            if ends[-1] > len(data):
                data.resize(min(self._size, ends[-1] * 5 // 4), refcheck=False)
            self.read_into(data[ends[-2] : ends[-1]])
            self.passed = number + 1
        bounds = np.array(ends, np.int64)
        return BinaryValues(partial(join_ranges, data), bounds[:-1], np.diff(bounds), None, ends[-1])

    def skip_to(self, number: int) -> None:
        check_stopped()
        for _ in range(number - self.passed):
            self.skip(self.length())
        self.passed = number

    def length(self) -> int:
        if (length := int.from_bytes(self.read(4), "little")) > self._left:
            raise ValueError("a value is longer than the page")
        return length

    def read(self, size: int) -> bytes:
        self.read_into(out := bytearray(size))
        return bytes(out)

    def read_into(self, out: Any) -> None:
        self._left -= len(out)
        if len(out) and self._stream.readinto(out) != len(out):
            raise ValueError("it ends inside a value")

    def skip(self, size: int) -> None:
        for done in range(0, size, _READ_BYTES):
            self.read_into(self._scratch[: size - done])

    def finish(self) -> None:
        _check_end(self._size - self._left, self._size, self._stream.read(_MAX_PADDING + 1))
