"""Disk space for rows that were read before their turn. It is one file without a name, so nothing is left behind."""

import os
import shutil
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from xloader.arguments import parse_size
from xloader.errors import StorageError
from xloader.vectored import transfer

_SIZES_IN_A_DOUBLING = 8
_LEAST_FREE_BYTES = 1 << 30


class Slot:
    """Bytes in the scratch file. Their space is used again once this is dropped."""

    __slots__ = ("_free", "_offset", "_scratch")

    def __init__(self, scratch: "Scratch", offset: int, free: list[int]) -> None:
        self._scratch, self._offset, self._free = scratch, offset, free

    def __del__(self) -> None:
        self._free.append(self._offset)

    def write(self, buffers: Sequence[NDArray[Any]]) -> None:
        transfer(os.pwritev, self._scratch.descriptor, [buffer.data for buffer in buffers], self._offset)

    def read(self, buffers: Sequence[NDArray[Any]], skip: int = 0) -> None:
        try:
            transfer(os.preadv, self._scratch.descriptor, [buffer.data for buffer in buffers], self._offset + skip)
        except OSError as error:
            raise StorageError(
                f"The shuffle's scratch file in {self._scratch.folder} cannot be read ({error.strerror}). "
                "Set XLOADER_SCRATCH to a folder on another disk."
            ) from error


class Scratch:
    """It grows only while the disk has more free than the file takes, so many of them together never fill it."""

    def __init__(self) -> None:
        limit = os.environ.get("XLOADER_SCRATCH_LIMIT", "").strip()
        self._limit = float("inf") if not limit else 0 if limit == "0" else parse_size(limit, "XLOADER_SCRATCH_LIMIT")
        self._is_usable = self._limit > 0 and hasattr(os, "pwritev")
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._size = 0
        self._lock = threading.Lock()
        self.process = os.getpid()

    @cached_property
    def folder(self) -> str:
        if chosen := os.environ.get("XLOADER_SCRATCH"):
            return os.path.expanduser(chosen)
        usual = tempfile.gettempdir()
        return "/var/tmp" if _is_in_memory(usual) else usual

    @cached_property
    def descriptor(self) -> int:
        with tempfile.TemporaryFile(dir=self.folder, prefix="xloader-") as file:
            descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def room(self, sharers: int) -> int:
        """How large the file may become, if so many like it share the disk."""
        with self._lock:
            return self._room(sharers)

    def put(self, buffers: Sequence[NDArray[Any]]) -> Slot | None:
        """`None` if there is no room."""
        size = sum(buffer.nbytes for buffer in buffers)
        step = max(1, (1 << size.bit_length()) // (2 * _SIZES_IN_A_DOUBLING))
        size = -(-size // step) * step
        with self._lock:
            if not (free := self._free[size]):
                if self._size + size > self._room(1):
                    return None
                free.append(self._size)
                self._size += size
            slot = Slot(self, free.pop(), free)
        try:
            slot.write(buffers)
        except OSError:
            self._is_usable = False
            return None
        return slot

    def _room(self, sharers: int) -> int:
        if not self._is_usable:
            return 0
        try:
            _ = self.descriptor
            free = shutil.disk_usage(self.folder).free
        except OSError:
            self._is_usable = False
            return 0
        return int(min(self._limit, max(0, free + self._size - _LEAST_FREE_BYTES) // (sharers + 1)))


def _is_in_memory(folder: str) -> bool:
    mounts = Path("/proc/self/mounts")
    lines = [line.split() for line in mounts.read_text(errors="replace").splitlines()] if mounts.exists() else []
    kinds = {point: kind for _, point, kind, *_ in lines}
    path = Path(folder).resolve()
    return next((kinds[str(each)] for each in (path, *path.parents) if str(each) in kinds), None) in ("tmpfs", "ramfs")
