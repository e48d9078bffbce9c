"""The indexes that a reader holds."""

import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xloader.formats.tfrecord.index.file_index import FileIndex
from xloader.formats.tfrecord.index.incremental_scan import IncrementalScan
from xloader.formats.tfrecord.index.scan import scan_file
from xloader.formats.tfrecord.index.seek_points import SeekPoints
from xloader.formats.tfrecord.index.store import IndexStore, cached_points
from xloader.formats.tfrecord.seek_table import max_offsets, offset_spacing
from xloader.runtime.blocking import holding
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property
from xloader.utils.ranges import Ranges


class DatasetIndex:
    """The `FileIndex` of each of a reader's files, completed as reads need it. Safe to use from any thread.

    Without `found`, metadata gave the row counts, and a file is scanned only when a read needs to seek. A file whose
    index has coarse offsets or no seek points is scanned again, once seeks have cost half as much as that.
    """

    def __init__(self, files: Sequence[File], found: Sequence[FileIndex] | None = None) -> None:
        self._is_deferred = found is None
        self.spacing = offset_spacing(sum(file.size for file in files))
        self._files = files
        self._found: list[FileIndex | None]
        self._found = [self._store.cached(file) for file in files] if found is None else list(found)
        self._points: dict[int, SeekPoints | None] = {}
        self._scans: dict[int, IncrementalScan] = {}
        self._slow_seeks: Counter[int] = Counter()
        self._locks: dict[int, threading.Lock] = {}
        self._store_lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetIndex, (self._files, None if self._is_deferred else self._found)

    @cached_property
    def _store(self) -> IndexStore:
        store = IndexStore(self._files, parse=False)
        weakref.finalize(self, store.save)
        return store

    def _lock(self, unit: int) -> threading.Lock:
        return self._locks.setdefault(unit, threading.Lock())

    def known(self, unit: int) -> FileIndex | None:
        """The file's index, if it is in memory."""
        return self._found[unit]

    def expected(self, unit: int) -> FileIndex | None:
        """As `known`, or else an entry beside the data that has yet to be checked."""
        return self._found[unit] or self._store.listed_beside(self._files[unit], ReadContext())

    def find(self, unit: int, context: ReadContext) -> FileIndex | None:
        """As `known`, or else a stored index. Scans nothing."""
        if not self._found[unit] and unit not in self._scans:
            with holding(self._lock(unit)):
                if not self._found[unit] and (index := self._store.find(self._files[unit], context)):
                    self._keep(unit, index)
        return self._found[unit]

    def get(self, unit: int, context: ReadContext) -> FileIndex:
        """As `find`, or else scans the file."""
        with holding(self._lock(unit)):
            return self._found[unit] or self._keep(
                unit, self._store.find_or_scan(self._files[unit], context, lambda count: None)
            )

    def scan(self, unit: int, rows: int) -> IncrementalScan:
        """The one incremental scan that all reads of a remote file share."""
        file = self._files[unit]
        return self._scans.setdefault(unit, IncrementalScan(file, rows, max_offsets(file.size, self.spacing)))

    def keep_if_scanned(self, unit: int) -> None:
        """Keeps the result of the file's incremental scan as its index, once that has reached the end."""
        file, (rows, offset, stride, offsets, damaged) = self._files[unit], self._scans[unit].progress
        if offset == file.size and not self._found[unit]:
            self._keep(
                unit, FileIndex(file.size, file.version, "", "none", rows, file.size, stride, offsets, None, damaged)
            )

    def points(self, unit: int, index: FileIndex, context: ReadContext) -> SeekPoints | None:
        if unit not in self._points:
            with holding(self._lock(unit)):
                if unit not in self._points:
                    file = self._files[unit]
                    found = cached_points(file, index) or self._store.points_beside(file, index, context)
                    self._points[unit] = found
        return self._points.get(unit)

    def discard_points(self, unit: int) -> None:
        self._points[unit] = None

    def for_seeking(self, unit: int, index: FileIndex, ranges: Ranges, context: ReadContext) -> FileIndex:
        """The index by which to read `ranges`: this one, or a finer one."""
        file = self._files[unit]
        if index.compression == "none":
            # In a remote file, finer offsets would save less than a request costs.
            if file.remote or not index.is_coarse(self.spacing):
                return index
            seeks, allowed = int((ranges[:, 0] % index.stride > 0).sum()), index.rows // index.stride // 2
        elif ranges[-1, 0] and index.needs_points and not self.points(unit, index, context):
            seeks, allowed = 1, 1
        else:
            return index
        with holding(self._lock(unit)):
            self._slow_seeks[unit] += seeks
            if self._found[unit] is index and self._slow_seeks[unit] > allowed:
                fresh = scan_file(file, context, False, self.spacing, lambda count: None)
                if fresh.rows == index.rows:
                    fresh = replace(fresh, features=index.features, fingerprint=index.fingerprint)
                    fresh = replace(fresh, damaged=fresh.damaged or index.damaged)
                self._keep(unit, fresh)
                self._points.pop(unit, None)
                del self._slow_seeks[unit]
            return self._found[unit] or index

    def _keep(self, unit: int, index: FileIndex) -> FileIndex:
        with self._store_lock:
            index = self._found[unit] = self._store.keep(self._files[unit], index)
            self._store.save_soon()
        return index
