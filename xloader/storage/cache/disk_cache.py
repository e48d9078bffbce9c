"""Keeps remote bytes on local disk.

Each stretch that was fetched is a file, `bytes-v1/<hash of the version>-<region>/<start>-<stop>-<CRC-32>`. A later
read takes what it can from any of them and fetches the rest, so it need not ask for the same ranges.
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
from xloader.storage.cache.regions import Region, Stretch, journal_of, stretches_in, touch
from xloader.storage.context import CacheSettings, ReadContext

logger = logging.getLogger("xloader")

_REGION_BYTES = 256 << 20  # A loader lists only the regions that it reads, however large the file.
_RECOUNT_SECONDS = 60


def cache_folder() -> Path:
    """Where xloader keeps what it can make again. The folder may not exist yet."""
    chosen = os.environ.get("XLOADER_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "xloader")
    return Path(os.path.expanduser(chosen)).absolute()


class DiskCache:
    """Safe among threads and processes. Writers take turns under a lock that the kernel frees when one is killed."""

    def __init__(self, settings: CacheSettings) -> None:
        chosen = cache_folder() if settings.folder is None else Path(os.path.expanduser(settings.folder))
        self._folder = chosen.absolute() / "bytes-v1"
        self._limit = settings.limit
        self._regions: dict[tuple[int, str, int], Region] = {}
        self._began = time.time_ns()
        self._full_until = 0.0
        self._has_warned = False

    def read(self, version: str, start: int, stop: int, download: Fetch) -> Bytes:
        """The bytes from `start` to `stop` of the content that `version` names."""

        def part_at(start: int, stop: int) -> Bytes:
            number = start // _REGION_BYTES
            end = min(stop, (number + 1) * _REGION_BYTES)
            region = self._region(version, number)
            return region.load(start, end) or self._fetch(region, start, region.gap_end(start, end), download)

        return read_fully(part_at, start, stop)

    def _region(self, version: str, number: int) -> Region:
        place = os.getpid(), version, number  # A fork may copy a region while its lock is held.
        if place not in self._regions:
            key = hashlib.sha256(version.encode()).hexdigest()[:32]
            self._regions.setdefault(place, Region(f"{self._folder}/{key}-{number}"))
        return self._regions[place]

    def _fetch(self, region: Region, start: int, stop: int, download: Fetch) -> Bytes:
        fetched = download(start, stop)
        if time.monotonic() >= self._full_until:
            try:
                self._keep(region, Stretch(start, stop, zlib_ng.crc32(fetched)), fetched)
            except OSError as error:
                self._full_until = time.monotonic() + _RECOUNT_SECONDS
                if not self._has_warned:
                    self._has_warned = True
                    reason = error.strerror or error
                    logger.warning("Cannot cache in %s: %s. Reading goes on without.", printable(self._folder), reason)
        return fetched

    def _keep(self, region: Region, stretch: Stretch, data: Bytes) -> None:
        path = Path(region.folder, stretch.name)
        with self._ledger() as ledger:
            if path.exists():
                region.announce(stretch)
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
            region.announce(stretch)

    def _evict(self, target: int) -> int:
        """Removes the longest unused down to `target`, and returns the bytes that are left.

        What this loader has used stays. Every epoch reads everything, so to swap one stretch for another gains nothing.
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
            for stretch in stretches_in(str(folder)):
                with suppress(FileNotFoundError):
                    status = (folder / stretch.name).stat()
                    yield status.st_mtime_ns, status.st_size, folder / stretch.name

    @contextmanager
    def _ledger(self) -> Iterator[int]:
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
    if context.cache is None:
        return None
    return _caches.get(context) or _caches.setdefault(context, DiskCache(context.cache))
