"""The disk cache's entries for one region of one file, and an index that finds them without a listing.

Beside the region's folder lies its journal, to which each writer adds the name of its new entry. So a loader lists a
folder once, and then reads only what other ranks have added. The journal is a hint: to lose it costs at most a fetch.
"""

import os
import re
import threading
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from zlib_ng import zlib_ng

from xloader.storage.byte_ranges import Bytes, allocate

_NAME = re.compile(r"([0-9]{1,18})-([0-9]{1,18})-([0-9a-f]{8})")
_CHUNK_BYTES = 32 << 10
_JOURNAL_OVERLAP = 64  # These bytes are read again, to tell a journal that has grown from a new one.


class CacheEntry(NamedTuple):
    """The bytes `start` to `stop` of a remote file, with their CRC-32."""

    start: int
    stop: int
    checksum: int

    @property
    def name(self) -> str:
        return f"{self.start}-{self.stop}-{self.checksum:08x}"


class CacheRegion:
    """The index of the entries in one region, a fixed span of a remote file. Safe among threads."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        # In order, and none inside another, so the stops rise with the starts. Arrays take 24 bytes for each entry.
        self._starts, self._stops, self._checksums = array("q"), array("q"), array("q")
        self._running_checksums: dict[CacheEntry, array[int]] = {}  # At each chunk of an entry that is read in parts.
        self._journal_size, self._journal_end = -1, b""

    def load(self, start: int, stop: int) -> Bytes | None:
        """As many bytes from `start` as one entry has, up to `stop`. None if no entry has the first."""
        while entry := self._find(start):
            if data := self._load(entry, start - entry.start, min(stop, entry.stop) - entry.start):
                return data
            self._discard(entry)
        return None

    def gap_end(self, start: int, stop: int) -> int:
        """Where the first entry after `start` begins, or `stop` if that is sooner."""
        with self._lock:
            following = bisect_right(self._starts, start)
            return min(stop, self._starts[following]) if following < len(self._starts) else stop

    def announce(self, entry: CacheEntry) -> None:
        """Tells every loader of an entry that is now on disk."""
        with self._lock:
            self._add([entry])
        with open(journal_of(self.folder), "ab", buffering=0) as journal:
            journal.write(f"{entry.name}\n".encode())

    def _find(self, place: int) -> CacheEntry | None:
        with self._lock:
            if not (entry := self._covering(place)):
                self._sync_with_journal()
            return entry or self._covering(place)

    def _covering(self, place: int) -> CacheEntry | None:
        at = bisect_right(self._starts, place) - 1
        if at < 0 or self._stops[at] <= place:
            return None
        return CacheEntry(self._starts[at], self._stops[at], self._checksums[at])

    def _sync_with_journal(self) -> None:
        known = self._journal_end
        text = self._read_journal(self._journal_size - len(known)) if self._journal_size >= 0 else None
        if text is not None and text.startswith(known):
            self._add(parse_names(text[len(known) :].decode("latin-1").split()))
            self._journal_size += len(text) - len(known)
        else:  # The first look, or the first since an eviction.
            text = self._read_journal(0)
            self._add(sorted(entries_in(self.folder)))
            self._journal_size = len(text)
        self._journal_end = text[-_JOURNAL_OVERLAP:]

    def _read_journal(self, start: int) -> bytes:
        try:
            with open(journal_of(self.folder), "rb", buffering=0) as journal:
                journal.seek(start)
                text = journal.readall()
        except OSError:
            return b""
        return text[: text.rfind(b"\n") + 1]  # A line may be half written.

    def _add(self, entries: Iterable[CacheEntry]) -> None:
        for entry in entries:
            before = self._covering(entry.start)
            if before is None or before.stop < entry.stop:
                inside = slice(bisect_left(self._starts, entry.start), bisect_right(self._stops, entry.stop))
                for column, value in zip((self._starts, self._stops, self._checksums), entry, strict=True):
                    column[inside] = array("q", [value])

    def _discard(self, entry: CacheEntry) -> None:
        with self._lock:
            self._running_checksums.pop(entry, None)
            if self._covering(entry.start) == entry:
                at = bisect_left(self._starts, entry.start)
                del self._starts[at], self._stops[at], self._checksums[at]

    def _load(self, entry: CacheEntry, start: int, stop: int) -> Bytes | None:
        """`start` and `stop` count within the entry. None if it is evicted, or damaged, as after a power cut."""
        path, size = f"{self.folder}/{entry.name}", entry.stop - entry.start
        running = self._running_checksums.get(entry)
        # Once an entry has been checked whole, a part of it is checked by the chunks that it touches.
        first, last = start // _CHUNK_BYTES, -(-stop // _CHUNK_BYTES)
        begin, end = (first * _CHUNK_BYTES, min(size, last * _CHUNK_BYTES)) if running else (0, size)
        try:
            with open(path, "rb", buffering=0) as opened:
                is_whole = os.fstat(opened.fileno()).st_size == size
                buffer = allocate(end - begin if is_whole else 0)
                opened.seek(begin)
                data = buffer[: opened.readinto(buffer)]
        except OSError:
            return None
        if len(data) != end - begin:
            is_intact = False
        elif running:
            is_intact = zlib_ng.crc32(data, running[first]) == running[last]
        elif (last - first) * _CHUNK_BYTES >= size:
            is_intact = zlib_ng.crc32(data) == entry.checksum
        else:
            running = array("I", [0])
            for place in range(0, size, _CHUNK_BYTES):
                running.append(zlib_ng.crc32(data[place : place + _CHUNK_BYTES], running[-1]))
            if is_intact := running[-1] == entry.checksum:
                self._running_checksums[entry] = running
        with suppress(OSError):  # A read-only cache still serves.
            if is_intact:
                touch(path)
            else:
                os.unlink(path)
        if not is_intact:
            return None
        part = data[start - begin : stop - begin]
        return bytes(part) if 2 * len(part) < len(data) else part  # A view would keep all that was read alive.


def journal_of(folder: str) -> str:
    return f"{folder}.journal"


def entries_in(folder: str) -> Iterator[CacheEntry]:
    try:
        return parse_names(os.listdir(folder))
    except OSError:
        return iter(())


def parse_names(names: Iterable[str]) -> Iterator[CacheEntry]:
    matches = filter(None, map(_NAME.fullmatch, names))
    entries = (CacheEntry(int(match[1]), int(match[2]), int(match[3], 16)) for match in matches)
    return (entry for entry in entries if entry.start < entry.stop)


def touch(path: str | os.PathLike[str]) -> None:
    now = time.time_ns()  # The kernel's own version may lag this clock.
    os.utime(path, ns=(now, now))
