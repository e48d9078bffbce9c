"""What a source knows of where its files' records are. It learns more when reads need it."""

import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from xloader.formats.tfrecord.index.incremental_scan import IncrementalScan
from xloader.formats.tfrecord.index.scan import FileIndex, scan_file
from xloader.formats.tfrecord.index.seek_points import SeekPoints
from xloader.formats.tfrecord.index.store import IndexStore, cached_points
from xloader.formats.tfrecord.seek_table import max_offsets, offset_spacing
from xloader.runtime.blocking import holding
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges


class DatasetIndex:
    """Without `found`, the files' row counts were given, and a file is scanned only when a read needs to seek.

    A file whose index entry has coarse record offsets or no seek points is scanned again, once seeks have cost half as much.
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
        return self._found[unit]

    def expected(self, unit: int) -> FileIndex | None:
        """Also one that an index beside the data has, and that has yet to be checked."""
        return self._found[unit] or self._store.listed_beside(self._files[unit], ReadContext())

    def find(self, unit: int, context: ReadContext) -> FileIndex | None:
        """Scans nothing."""
        if not self._found[unit] and unit not in self._scans:
            with holding(self._lock(unit)):
                if not self._found[unit] and (index := self._store.find(self._files[unit], context)):
                    self._keep(unit, index)
        return self._found[unit]

    def get(self, unit: int, context: ReadContext) -> FileIndex:
        with holding(self._lock(unit)):
            return self._found[unit] or self._keep(
                unit, self._store.find_or_scan(self._files[unit], context, lambda count: None)
            )

    def scan(self, unit: int, rows: int) -> IncrementalScan:
        file = self._files[unit]
        return self._scans.setdefault(unit, IncrementalScan(file, rows, max_offsets(file.size, self.spacing)))

    def keep_if_scanned(self, unit: int) -> None:
        """Once it has reached the end, the file has an index."""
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
            if file.remote or not index.is_coarse(
                self.spacing
            ):  # Finer record offsets would save less than a request costs.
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
