"""Reads a Parquet file's footer, and keeps the latest ones parsed."""

import io
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from xloader.context import ReadContext
from xloader.errors import DataError, Error, printable
from xloader.storage import File

MAGIC = b"PAR1"
ENCRYPTED_MAGIC = b"PARE"
# What Arrow raises for bytes that it cannot make sense of.
ARROW_FAULTS = (pa.ArrowException, OSError, UnicodeDecodeError)

_FIRST_READ = 64 << 10
_CACHE_BYTES = 64 << 20
_PARSED_GROWTH = 12  # A parsed footer against its stored size.
_LEAST_WEIGHT = _CACHE_BYTES // 256  # Small footers are cheap to parse again, so few are kept.


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    schema: pa.Schema
    paths: list[list[str]]
    file_size: int
    # For each row group, the leaves whose footer entries, and whose page headers, have been found sound.
    _entries_checked: dict[int, set[int]] = field(default_factory=dict)
    headers_checked: dict[int, set[int]] = field(default_factory=dict)
    has_checksums: dict[int, bool] = field(default_factory=dict)  # For each row group that has been looked at.
    forms: dict[int, Any] = field(default_factory=dict)  # For each leaf, how the native reader takes it, if at all.

    @cached_property
    def leaves(self) -> dict[str, list[int]]:
        """For each column, the numbers of the flat Parquet columns that hold it."""
        leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(self.paths):
            leaves.setdefault(path[0], []).append(leaf)
        return leaves

    def chunks(self, group: int, leaves: Sequence[int]) -> list[pq.ColumnChunkMetaData]:
        """The footer's entries for some leaves of a row group. Raises one of `ARROW_FAULTS` if one is damaged."""
        checked = self._entries_checked.setdefault(group, set())
        if not checked.issuperset(leaves):
            # Asked for a damaged entry, pyarrow aborts the process. Asked to read by it, it raises before any read.
            with suppress(_FirstReadError):
                reader = open_reader(pa.PythonFile(_Hollow(self.file_size), "r"), self.metadata, buffer_size=64)
                next(reader.iter_batches(1, [group], leaves, use_threads=False), None)
            entry, column = self.metadata.row_group(group).column, self.metadata.schema.column
            if any(entry(leaf).physical_type != column(leaf).physical_type for leaf in leaves):
                raise pa.ArrowInvalid("the footer gives a column two different types")
            checked.update(leaves)
        return list(map(self.metadata.row_group(group).column, leaves))


class _FirstReadError(Exception):
    pass


class _Hollow(io.RawIOBase):
    """A file of some size that no byte can be read from."""

    def __init__(self, size: int) -> None:
        self._size = size

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._size

    def read(self, size: int | None = -1) -> bytes:
        raise _FirstReadError


def open_reader(source: pa.NativeFile, metadata: pq.FileMetaData | None = None, **options: object) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    # In nanoseconds, INT96 dates such as 9999-12-31 overflow without a word.
    reader.open(source, metadata=metadata, pre_buffer=False, coerce_int96_timestamp_unit="us", **options)
    return reader


def byte_range(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Where a column chunk lies. Some writers give 0 as the place of a dictionary that they did not write."""
    start = chunk.data_page_offset
    if 0 < (chunk.dictionary_page_offset or 0) < start:
        start = chunk.dictionary_page_offset
    return start, start + chunk.total_compressed_size


def reason(error: BaseException) -> str:
    """Arrow's own words for a fault, on one line."""
    return printable(" ".join(str(error).split())[:300].rstrip("."))


def read_footer(file: File, context: ReadContext) -> Footer:
    def damaged(how: str) -> DataError:
        return DataError(f"{file.url} is not a whole Parquet file: {how}. Copy or write it again, or remove it.")

    tail = file.read(context, max(0, file.size - _FIRST_READ))
    if tail.endswith(ENCRYPTED_MAGIC):
        raise DataError(f"{file.url} is an encrypted Parquet file, which cannot be read. Write a decrypted copy.")
    if len(tail) < 12 or not tail.endswith(MAGIC):
        raise damaged(f"it ends at byte {file.size:,} without a footer, so it is cut short or was never Parquet")
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if length > file.size - len(MAGIC):
        raise damaged(f"its footer claims {length:,} of its {file.size:,} bytes")
    if length > len(tail):
        tail = file.read(context, file.size - length, file.size - len(tail)) + tail
    context.count_bytes(length)
    try:
        reader = open_reader(pa.BufferReader(MAGIC + tail[-length:]))
        return Footer(reader.metadata, reader.schema_arrow, reader.column_paths, file.size)
    except Error:
        raise
    except ARROW_FAULTS as error:
        raise damaged(f"its footer, from byte {file.size - length:,}, cannot be read ({reason(error)})") from error


class FooterCache:
    """The footers used last, up to a fixed amount of memory for the whole process."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._footers: OrderedDict[Hashable, tuple[Footer, int]] = OrderedDict()
        self._weight = 0

    def get(self, key: Hashable, file: File, context: ReadContext) -> Footer:
        with self._lock:
            if key in self._footers:
                self._footers.move_to_end(key)
                return self._footers[key][0]
        footer = read_footer(file, context)
        weight = max(_LEAST_WEIGHT, _PARSED_GROWTH * footer.metadata.serialized_size)
        with self._lock:
            if key not in self._footers:
                self._footers[key] = footer, weight
                self._weight += weight
            while self._weight > _CACHE_BYTES and len(self._footers) > 1:
                self._weight -= self._footers.popitem(last=False)[1][1]
        return footer


footers = FooterCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=footers.clear)  # Another thread may hold the lock at the fork.
