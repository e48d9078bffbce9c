"""Finds some values in a page of plain text or binary values, and holds no more of a huge page than it must."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from xloader._native import pages as native
from xloader._native.rows import join_ranges
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.decoders.virtual_file import PieceFile
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import SEEKABLE_CODECS, STREAM_CODECS, Page, check_checksum, unpack
from xloader.runtime.blocking import check_stopped

LARGE_PAGE = 4 << 20  # A larger one is not read whole for a few of its values.
LARGE_VALUE = 4096  # Only values of this average size make up for a step of Python, or a read, for each.
BARELY_SHRUNK = 0.9  # Snappy that keeps this share of the size is mostly long literals, which a pass can skip.
_MAX_BLOCK = 1 << 20
_READ_BYTES = 1 << 20
_MAX_PADDING = 8  # Some writers end a page with a few zeros.

Integers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Values:
    """Some rows of a page. `join` copies stretches of it, given by their starts and sizes, end to end."""

    join: Callable[[Integers, Integers], NDArray[np.uint8]]
    starts: Integers
    sizes: Integers  # 0 for a null.
    levels: NDArray[np.uint32] | None = None  # The definition levels, if any row is null.
    held_bytes: int = 0

    def at(self, rows: Any) -> "Values":
        levels = None if self.levels is None else self.levels[rows]
        return Values(self.join, self.starts[rows], self.sizes[rows], levels, self.held_bytes)

    def among_nulls(self, levels: NDArray[np.uint32] | None, highest: int) -> "Values":
        if levels is None:
            return self
        starts, sizes = np.zeros((2, len(levels)), np.int64)
        starts[levels == highest], sizes[levels == highest] = self.starts, self.sizes
        return Values(self.join, starts, sizes, levels, self.held_bytes)


def definitions(stored: bytes, highest: int, count: int) -> tuple[NDArray[np.uint32] | None, int]:
    """A page's definition levels, or None if it has no null, and how many values it has."""
    if not highest:
        return None, count
    levels = native.decode_runs(stored, highest.bit_length(), count)
    if levels.max(initial=0) > highest:
        raise ValueError("a definition level is too high")
    present = int(np.count_nonzero(levels == highest))
    return None if present == count else levels, present


@dataclass(frozen=True, slots=True)
class _Places:
    """Where a page's values lie once it is decompressed, and how to get there."""

    table: native.SeekTable | None  # None if the page cannot be entered.
    bounds: Integers
    levels: NDArray[np.uint32] | None = None


_places: SizedCache[_Places] = SizedCache(
    48 << 20,
    lambda one: one.bounds.nbytes + sum(part.nbytes for part in (one.table, one.levels) if part is not None),
)


class PlainPage:
    """A dictionary page, or a data page of plain values. Raises `ValueError` or one of `ARROW_ERRORS` at damage."""

    def __init__(self, fetcher: PageFetcher, footer: Footer, page: Page, compression: str, highest: int) -> None:
        self._fetcher, self._key, self._page = fetcher, (footer.key, page.start, fetcher.context.verify), page
        self._compression = compression if page.is_compressed else "UNCOMPRESSED"
        self._highest = 0 if page.entries else highest
        self.count = page.entries or page.values
        self._apart = sum(page.level_sizes or ())
        if not 0 <= self._apart <= min(page.size, page.stored_size):
            raise ValueError("its levels are longer than the page")
        self._is_large = page.size > max(LARGE_PAGE, LARGE_VALUE * self.count)
        # Such a page is decompressed from its start at each call of `values`, which keeps only the rows asked for.
        self.is_streamed = self._is_large and self._compression in STREAM_CODECS

    def values(self, rows: Integers | None = None) -> Values:
        """All rows, or those that `rows` names in ascending order."""
        if self.is_streamed:
            return next(self._stream(rows, None))
        # Finding the places in a page that Snappy has shrunk costs more than reading all of it.
        is_quicker_whole = (
            rows is None and not self._page.entries and self._page.stored_size < BARELY_SHRUNK * self._page.size
        )
        can_seek = self._is_large and self._compression in SEEKABLE_CODECS and self._fetcher.descriptor is not None
        found = (self._seek() if can_seek and not is_quicker_whole else None) or self._hold()
        return found if rows is None else found.at(rows)

    def in_parts(self, rows: Integers | None = None) -> Iterator[Values]:
        """As `values`. A streamed page comes a part at a time, unless all of it must first prove to be sound."""
        context = self._fetcher.context
        has_checksum = context.verify and self._page.checksum is not None
        if self.is_streamed and not (context.max_errors or has_checksum or self._ends_in_a_checksum()):
            return self._stream(rows, LARGE_PAGE // 2)
        return iter([self.values(rows)])

    def _ends_in_a_checksum(self) -> bool:
        """Whether the codec has one that is to be verified. That of zstd is optional: a bit in the frame tells."""
        if not self._fetcher.context.verify or self._compression == "BROTLI":
            return False
        return self._compression == "GZIP" or any(
            bits & 4 for bits in self._fetcher.peek(5, self._page.start + self._apart)[4:]
        )

    def _hold(self) -> Values:
        stored_levels, body = load_page(self._fetcher, self._page, self._compression, bool(self._highest))
        levels, count = definitions(stored_levels, self._highest, self.count)
        data = np.frombuffer(body if count else body[:0], np.uint8)
        bounds = native.split_values(data, count)
        _check_end(int(bounds[-1]), len(data), data[bounds[-1] :][:_MAX_PADDING])
        found = Values(partial(join_ranges, data), bounds[:-1] + 4, np.diff(bounds) - 4, None, len(data))
        return found.among_nulls(levels, self._highest)

    def _seek(self) -> Values | None:
        places = _places.get(self._key, self._find_places)
        if (table := places.table) is None:
            return None

        def join(starts: Integers, sizes: Integers) -> NDArray[np.uint8]:
            return self._read(table, np.stack([starts, starts + sizes], axis=1))

        return Values(join, places.bounds[:-1] + 4, np.diff(places.bounds) - 4).among_nulls(
            places.levels, self._highest
        )

    def _read(self, table: native.SeekTable, spans: Any) -> NDArray[np.uint8]:
        assert self._fetcher.descriptor is not None
        data, fetched = table.read(self._fetcher.descriptor, np.asarray(spans, np.int64))
        self._fetcher.context.count_bytes(fetched)
        return data

    def _find_places(self) -> _Places:
        page, fetcher, size = self._page, self._fetcher, self._page.size - self._apart
        assert fetcher.descriptor is not None
        _Checked(fetcher, page).finish()
        start, stored_size = page.start + self._apart, page.stored_size - self._apart
        table = native.SeekTable(fetcher.descriptor, start, stored_size, size, self._compression == "SNAPPY")
        fetcher.context.count_bytes(table.scanned)
        if table.largest_block > _MAX_BLOCK:
            return _Places(None, np.empty(0, np.int64))
        stored_levels, offset = fetcher.read_at(self._apart, page.start), 0
        if self._highest and not page.level_sizes:
            offset = 4 + int.from_bytes(self._read(table, [[0, 4]]).tobytes(), "little")
            stored_levels = self._read(table, [[4, offset]]).tobytes()
        levels, count = definitions(stored_levels, self._highest, self.count)
        bounds, fetched = table.split_values(fetcher.descriptor, offset, count)
        fetcher.context.count_bytes(fetched)
        end = int(bounds[-1])
        _check_end(end, size, self._read(table, [[end, min(size, end + _MAX_PADDING)]]))
        fetcher.check_unchanged()
        return _Places(table, bounds.copy(), None if levels is None else levels.copy())

    def _stream(self, rows: Integers | None, part_bytes: int | None) -> Iterator[Values]:
        reads_to_end, stored = self._ends_in_a_checksum(), _Checked(self._fetcher, self._page)
        stored_levels = stored.read(self._apart).to_pybytes()
        stream = _Decompressed(stored, STREAM_CODECS[self._compression], self._page.size - self._apart)
        if self._highest and not self._page.level_sizes:
            stored_levels = stream.read(stream.length())
        levels, count = definitions(stored_levels, self._highest, self.count)
        rows = np.arange(self.count) if rows is None else rows
        value_bytes = -(-self._page.size // max(1, count))
        parts = min(len(rows), len(rows) * value_bytes // part_bytes) if part_bytes else 1
        for part in np.array_split(rows, max(1, parts)):
            wanted, own_levels = part, None
            if levels is not None:
                is_value = levels == self._highest
                wanted, own_levels = (np.cumsum(is_value) - 1)[part[is_value[part]]], levels[part]
            found = stream.values(wanted, value_bytes)
            if not len(part) or part[-1] == rows[-1]:
                if reads_to_end:
                    stream.skip_to(count)
                if stream.passed == count:
                    stream.finish()
                stored.finish()
            yield found.among_nulls(own_levels, self._highest)


def load_page(fetcher: PageFetcher, page: Page, compression: str, has_nulls: bool) -> tuple[bytes, pa.Buffer]:
    """A page's definition levels and its values."""
    stored = fetcher.fetch([(page.start, page.start + page.stored_size)])
    if fetcher.context.verify and page.checksum is not None:
        check_checksum(page, zlib_ng.crc32(stored))
    return unpack(page, stored, compression, has_nulls)


def _check_end(end: int, size: int, rest: Any) -> None:
    if size - end > _MAX_PADDING or any(rest):
        raise ValueError(f"its values take {end:,} of its {size:,} bytes")


class _Checked(PieceFile):
    """A page as stored, read forward."""

    def __init__(self, fetcher: PageFetcher, page: Page) -> None:
        super().__init__(fetcher, [(page.start, page.start + page.stored_size)])
        self._page, self._checksum = page, 0
        self._verifies = fetcher.context.verify and page.checksum is not None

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
            check_checksum(self._page, self._checksum)


class _Decompressed:
    """The `size` bytes that a stream gives."""

    def __init__(self, stored: _Checked, codec: str, size: int) -> None:
        self._stream, self._size, self._left = pa.CompressedInputStream(pa.PythonFile(stored, "r"), codec), size, size
        self._scratch = np.empty(_READ_BYTES, np.uint8)
        self.passed = 0  # Values.

    def values(self, numbers: Integers, usual_bytes: int) -> Values:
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
        return Values(partial(join_ranges, data), bounds[:-1], np.diff(bounds), None, ends[-1])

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
