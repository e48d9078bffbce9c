"""Disk space for rows that were read before their turn. Its files have no name, so nothing is left behind."""

import os
import shutil
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial

from xloader._native.rows import OwnedBatch, read_batches, write_batches
from xloader.engine.read.free_list import FreeList
from xloader.errors import StorageError
from xloader.runtime.scratch_settings import scratch_folder, scratch_limit
from xloader.utils.properties import cached_property

_ALIGNMENT = 512
_MIN_FREE_BYTES = 1 << 30
_FILES = 4  # Writes to one file wait for each other.
_FILE_SPAN = 1 << 56  # A place counts the files end to end, as if each were this long.


class ScratchSlot:
    """Bytes in a scratch file. Their space is used again once this is dropped."""

    __slots__ = ("_scratch", "_start", "_stop")

    def __init__(self, scratch: "ScratchSpace", start: int, stop: int) -> None:
        self._scratch, self._start, self._stop = scratch, start, stop

    def __del__(self) -> None:
        self._scratch.dropped.append((self._start, self._stop))

    @property
    def place(self) -> tuple[int, int]:
        """Its file's descriptor, and its offset there."""
        file, offset = divmod(self._start, _FILE_SPAN)
        return self._scratch.descriptors[file], offset


class ScratchSpace:
    """A loader's scratch files. They grow only while the disk has more free than they take, so they never fill it."""

    def __init__(self) -> None:
        self._limit = scratch_limit()
        self._is_usable = self._limit > 0 and hasattr(os, "pwritev")
        self.dropped: deque[tuple[int, int]] = deque()  # A slot may be dropped while the lock is held.
        self._free, self._ends = [FreeList() for _ in range(_FILES)], [file * _FILE_SPAN for file in range(_FILES)]
        self._size = self._turn = 0
        self._lock = threading.Lock()

    @cached_property
    def folder(self) -> str:
        return scratch_folder()

    @cached_property
    def descriptors(self) -> list[int]:
        descriptors = []
        for _ in range(_FILES):
            with tempfile.TemporaryFile(dir=self.folder, prefix="xloader-") as file:
                descriptors.append(os.dup(file.fileno()))
            weakref.finalize(self, os.close, descriptors[-1]).atexit = False
        return descriptors

    def room(self, sharers: int) -> int:
        """How large it may become, if so many like it share the disk."""
        with self._lock:
            return self._room(sharers)

    def put(self, batches: Sequence[OwnedBatch]) -> list[ScratchSlot | None]:
        """Moves batches to the disk. One that finds no room gets `None`, and stays whole.

        They go in one call, since after each a busy training thread keeps the GIL for milliseconds.
        """
        sizes = [-(-batch.stored_bytes // _ALIGNMENT) * _ALIGNMENT for batch in batches]
        with self._lock:
            while self.dropped:
                self._free[self.dropped[0][0] // _FILE_SPAN].add(*self.dropped.popleft())
            room = cache(partial(self._room, 1))
            slots = [self._allocate(size, room) for size in sizes]
        try:
            write_batches([(batch, slot.place) for batch, slot in zip(batches, slots, strict=True) if slot])
        except OSError:
            self._is_usable = False
            return [None] * len(batches)
        return slots

    def get(self, slots: Sequence[ScratchSlot]) -> list[object]:
        """The capsules of the batches that were put there."""
        try:
            return read_batches([slot.place for slot in slots]) if slots else []
        except OSError as error:
            raise StorageError(
                f"The shuffle's scratch file in {self.folder} cannot be read ({error.strerror}). "
                "Set XLOADER_SCRATCH to a folder on another disk."
            ) from error

    def _allocate(self, size: int, room: Callable[[], int]) -> ScratchSlot | None:
        """The files take turns."""
        self._turn = (self._turn + 1) % _FILES
        for free in self._free[self._turn :] + self._free[: self._turn]:
            if (start := free.take(size)) is not None:
                return ScratchSlot(self, start, start + size)
        if self._size + size > room():
            return None
        self._size += size
        self._ends[self._turn] += size
        return ScratchSlot(self, self._ends[self._turn] - size, self._ends[self._turn])

    def _room(self, sharers: int) -> int:
        if not self._is_usable:
            return 0
        try:
            _ = self.descriptors
            free = shutil.disk_usage(self.folder).free
        except OSError:
            self._is_usable = False
            return 0
        return int(min(self._limit, max(0, free + self._size - _MIN_FREE_BYTES) // (sharers + 1)))
