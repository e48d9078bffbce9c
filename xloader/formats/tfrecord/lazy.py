"""What a source knows of where its files' records are. It learns more when reads need it."""

import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from xloader.formats.tfrecord.catalog import Catalog, cached_points
from xloader.formats.tfrecord.frontier import Frontier
from xloader.formats.tfrecord.marks import mark_spacing, most_marks
from xloader.formats.tfrecord.outline import Outline, walk_file
from xloader.formats.tfrecord.seek_points import SeekPoints
from xloader.runtime.blocking import holding
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges


class LazyOutlines:
    """Without `found`, the files' row counts were given, and a file is walked only when a read needs to seek.

    A file whose index entry has coarse marks or no seek points is walked again, once seeks have cost half as much.
    """

    def __init__(self, files: Sequence[File], found: Sequence[Outline] | None = None) -> None:
        self._is_deferred = found is None
        self.spacing = mark_spacing(sum(file.size for file in files))
        self._files = files
        self._found: list[Outline | None]
        self._found = [self._catalog.cached(file) for file in files] if found is None else list(found)
        self._points: dict[int, SeekPoints | None] = {}
        self._frontiers: dict[int, Frontier] = {}
        self._dear_seeks: Counter[int] = Counter()
        self._locks: dict[int, threading.Lock] = {}
        self._keeping = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyOutlines, (self._files, None if self._is_deferred else self._found)

    @cached_property
    def _catalog(self) -> Catalog:
        catalog = Catalog(self._files, parse=False)
        weakref.finalize(self, catalog.save)
        return catalog

    def _lock(self, unit: int) -> threading.Lock:
        return self._locks.setdefault(unit, threading.Lock())

    def known(self, unit: int) -> Outline | None:
        return self._found[unit]

    def expected(self, unit: int) -> Outline | None:
        """Also one that an index beside the data has, and that has yet to be checked."""
        return self._found[unit] or self._catalog.listed_beside(self._files[unit], ReadContext())

    def find(self, unit: int, context: ReadContext) -> Outline | None:
        """Walks nothing."""
        if not self._found[unit] and unit not in self._frontiers:
            with holding(self._lock(unit)):
                if not self._found[unit] and (outline := self._catalog.find(self._files[unit], context)):
                    self._keep(unit, outline)
        return self._found[unit]

    def get(self, unit: int, context: ReadContext) -> Outline:
        with holding(self._lock(unit)):
            return self._found[unit] or self._keep(
                unit, self._catalog.find_or_walk(self._files[unit], context, lambda count: None)
            )

    def frontier(self, unit: int, rows: int) -> Frontier:
        file = self._files[unit]
        return self._frontiers.setdefault(unit, Frontier(file, rows, most_marks(file.size, self.spacing)))

    def note_frontier(self, unit: int) -> None:
        """Once it has reached the end, the file has an outline."""
        file, (rows, offset, stride, marks, damaged) = self._files[unit], self._frontiers[unit].walked
        if offset == file.size and not self._found[unit]:
            self._keep(
                unit, Outline(file.size, file.version, "", "none", rows, file.size, stride, marks, None, damaged)
            )

    def points(self, unit: int, outline: Outline, context: ReadContext) -> SeekPoints | None:
        if unit not in self._points:
            with holding(self._lock(unit)):
                if unit not in self._points:
                    file = self._files[unit]
                    found = cached_points(file, outline) or self._catalog.points_beside(file, outline, context)
                    self._points[unit] = found
        return self._points.get(unit)

    def discard_points(self, unit: int) -> None:
        self._points[unit] = None

    def for_seeking(self, unit: int, outline: Outline, ranges: Ranges, context: ReadContext) -> Outline:
        """The outline by which to read `ranges`: this one, or a finer one."""
        file = self._files[unit]
        if outline.compression == "none":
            if file.remote or not outline.is_coarse(self.spacing):  # Finer marks would save less than a request costs.
                return outline
            seeks, allowed = int((ranges[:, 0] % outline.stride > 0).sum()), outline.rows // outline.stride // 2
        elif ranges[-1, 0] and outline.needs_points and not self.points(unit, outline, context):
            seeks, allowed = 1, 1
        else:
            return outline
        with holding(self._lock(unit)):
            self._dear_seeks[unit] += seeks
            if self._found[unit] is outline and self._dear_seeks[unit] > allowed:
                fresh = walk_file(file, context, False, self.spacing, lambda count: None)
                if fresh.rows == outline.rows:
                    fresh = replace(fresh, traits=outline.traits, fingerprint=outline.fingerprint)
                    fresh = replace(fresh, damaged=fresh.damaged or outline.damaged)
                self._keep(unit, fresh)
                self._points.pop(unit, None)
                del self._dear_seeks[unit]
            return self._found[unit] or outline

    def _keep(self, unit: int, outline: Outline) -> Outline:
        with self._keeping:
            outline = self._found[unit] = self._catalog.keep(self._files[unit], outline)
            self._catalog.save_soon()
        return outline
