"""The disk cache's entry point: reads through it, writes entries, and evicts them.

Each byte range that was fetched is an entry: a file `bytes-v1/<hash of the file>-<region>/<start>-<stop>-<CRC-32>`.
A later read takes what it can from any entries and fetches the rest, so it need not ask for the same ranges.
"""

import fcntl
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from zlib_ng import zlib_ng

from xloader.errors import printable
from xloader.storage.byte_ranges import Bytes, Fetch, read_fully
from xloader.storage.cache.regions import CacheEntry, CacheRegion, entries_in, journal_of, touch
from xloader.storage.context import CacheSettings, ReadContext

logger = logging.getLogger("xloader")

_REGION_BYTES = 256 << 20  # A loader lists only the regions that it reads, however large the file.
_RECOUNT_SECONDS = 60


def cache_folder() -> Path:
    """Where xloader keeps what it can make again. The folder may not exist yet."""
    chosen = os.environ.get("XLOADER_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "xloader")
    return Path(os.path.expanduser(chosen)).absolute()


class DiskCache:
    """One loader's view of the cache folder, safe among threads and processes.

    Writers take turns under a lock that the kernel frees when one is killed.
    """

    def __init__(self, settings: CacheSettings) -> None:
        chosen = cache_folder() if settings.folder is None else Path(os.path.expanduser(settings.folder))
        self._folder = chosen.absolute() / "bytes-v1"
        self._limit = settings.limit
        self._regions: dict[tuple[int, str, int], CacheRegion] = {}
        self._began = time.time_ns()
        self._full_until = 0.0
        self._has_warned = False

    def read(self, file_key: str, start: int, stop: int, download: Fetch) -> Bytes:
        """The bytes from `start` to `stop` of the content that `file_key` names."""

        def part_at(start: int, stop: int) -> Bytes:
            number = start // _REGION_BYTES
            end = min(stop, (number + 1) * _REGION_BYTES)
            region = self._region(file_key, number)
            return region.load(start, end) or self._fetch(region, start, region.gap_end(start, end), download)

        return read_fully(part_at, start, stop)

    def _region(self, file_key: str, number: int) -> CacheRegion:
        place = os.getpid(), file_key, number  # A fork may copy a region while its lock is held.
        if place not in self._regions:
            key = hashlib.sha256(file_key.encode()).hexdigest()[:32]
            self._regions.setdefault(place, CacheRegion(f"{self._folder}/{key}-{number}"))
        return self._regions[place]

    def _fetch(self, region: CacheRegion, start: int, stop: int, download: Fetch) -> Bytes:
        fetched = download(start, stop)
        if time.monotonic() >= self._full_until:
            try:
                self._store(region, CacheEntry(start, stop, zlib_ng.crc32(fetched)), fetched)
            except OSError as error:
                self._full_until = time.monotonic() + _RECOUNT_SECONDS
                if not self._has_warned:
                    self._has_warned = True
                    reason = error.strerror or error
                    logger.warning("Cannot cache in %s: %s. Reading goes on without.", printable(self._folder), reason)
        return fetched

    def _store(self, region: CacheRegion, entry: CacheEntry, data: Bytes) -> None:
        path = Path(region.folder, entry.name)
        with self._locked_ledger() as ledger:
            if path.exists():
                region.announce(entry)
                return
            written = os.pread(ledger, 20, 0)
            used = int(written) if written.isdigit() else sum(size for _, size, _ in self._contents())
            if self._limit is None:
                self._limit = (shutil.disk_usage(self._folder).free + used) // 2
            if used + len(data) > self._limit:
                used = self._evict(self._limit * 9 // 10 - len(data))
            fits = used + len(data) <= self._limit
            # Counted before it is written: a kill in between leaves the count too high, which an eviction corrects.
            os.pwrite(ledger, b"%020d" % (used + len(data) * fits), 0)
            if not fits:
                self._full_until = time.monotonic() + _RECOUNT_SECONDS
                return
            draft = self._folder / "draft"
            try:
                draft.write_bytes(data)
                path.parent.mkdir(exist_ok=True)
                touch(draft)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            region.announce(entry)

    def _evict(self, target: int) -> int:
        """Removes the longest unused down to `target`, and returns the bytes that are left.

        What this loader has used stays. Every epoch reads everything, so to swap one entry for another gains nothing.
        """
        contents = sorted(self._contents())
        used = sum(size for _, size, _ in contents)
        for last_used, size, path in contents:
            if used <= target or last_used >= self._began:
                break
            path.unlink(missing_ok=True)
            used -= size
            Path(journal_of(str(path.parent))).unlink(missing_ok=True)  # Or it would grow for ever.
            with suppress(OSError):
                path.parent.rmdir()
        return used

    def _contents(self) -> Iterator[tuple[int, int, Path]]:
        for folder in self._folder.iterdir():
            for entry in entries_in(str(folder)):
                with suppress(FileNotFoundError):
                    status = (folder / entry.name).stat()
                    yield status.st_mtime_ns, status.st_size, folder / entry.name

    @contextmanager
    def _locked_ledger(self) -> Iterator[int]:
        """Locks and opens the file that counts the cache's bytes."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Others may have no right to this data.
        ledger = os.open(self._folder / "ledger", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            try:
                yield ledger
            finally:
                fcntl.flock(ledger, fcntl.LOCK_UN)  # To close it is not enough if a fork has copied it.
        finally:
            os.close(ledger)


_caches: WeakKeyDictionary[ReadContext, DiskCache] = WeakKeyDictionary()


def disk_cache(context: ReadContext) -> DiskCache | None:
    """The cache that the reads with this context share, if they have one."""
    if context.cache is None:
        return None
    return _caches.get(context) or _caches.setdefault(context, DiskCache(context.cache))
