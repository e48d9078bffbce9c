"""Keeps results that grow with the rows in files of the user's cache, which are mapped and never held in memory."""

import mmap
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from xloader.errors import Error, StorageError
from xloader.rows.count_cache import evict, warn_of_no_cache
from xloader.runtime.file_locks import one_process
from xloader.storage import cache_folder

FOLDER = "rows-v1"
_BLOCK_BYTES = 1 << 20
_ABANDONED_SECONDS = 24 * 3600

# Fills an empty file, and says whether later runs may use it.
Write = Callable[[IO[bytes]], bool]


class NoRoomError(StorageError):
    """A file could not be written."""


class Mapped(NamedTuple):
    """A file's `content`. If it `is_cached`, another process can get it without reading the data."""

    content: memoryview
    is_cached: bool


def room() -> int:
    """The most that the folder keeps: an eighth of its disk."""
    folder = next(each for each in (cache_folder(), *cache_folder().absolute().parents) if os.path.exists(each))
    return shutil.disk_usage(folder).total // 8


def mapped(key: str | None, write: Write) -> Mapped:
    """The file under `key`. If there is none, one process on the machine writes it while the others wait."""
    if key is None:
        return _unnamed(write)
    path = cache_folder() / FOLDER / key
    if found := _load(path):
        return found
    with one_process(path):
        return _load(path) or _store(path, write)


def reserve(file: IO[bytes], zeros: int, more: int) -> None:
    """Starts a file with `zeros`, if the disk has room for them and `more` bytes twice over."""
    if shutil.disk_usage(file.fileno()).free < 2 * (zeros + more):
        raise OSError(f"{zeros + more:,} bytes would take over half of the free space")
    for start in range(0, zeros, _BLOCK_BYTES):  # A hole that is filled through a map would crash on a full disk.
        file.write(bytes(min(_BLOCK_BYTES, zeros - start)))
    file.flush()


def _load(path: Path) -> Mapped | None:
    with suppress(OSError), path.open("rb") as file:
        if (size := file.seek(0, os.SEEK_END) - 4) >= 0 and _checksum(file, size) == file.read():
            with suppress(OSError):
                os.utime(path)
            return Mapped(_map(file), True)
    return None


def _store(path: Path, write: Write) -> Mapped:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(".draft", f"{path.name}.", path.parent)  # Only its owner can read it.
    except OSError:
        warn_of_no_cache()
        return _unnamed(write)
    try:
        with writing_in(path.parent, "XLOADER_CACHE"), open(descriptor, "w+b") as file:
            if (made := _fill(file, write)).is_cached:
                os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    with suppress(OSError):  # Another process may be tidying too.
        evict(path.parent, room())
        for other in path.parent.glob("*.draft"):
            if other.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                other.unlink()
    return made


def _unnamed(write: Write) -> Mapped:
    with writing_in(Path(tempfile.gettempdir()), "TMPDIR"), tempfile.TemporaryFile() as file:
        return Mapped(_fill(file, write).content, False)


def _fill(file: IO[bytes], write: Write) -> Mapped:
    may_keep = write(file)
    file.write(_checksum(file, file.seek(0, os.SEEK_END)))
    file.flush()
    return Mapped(_map(file), may_keep)


@contextmanager
def writing_in(folder: Path, variable: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise NoRoomError(f"Cannot write in {folder}: {error}. Set {variable} to a folder with more room.") from None


def _checksum(file: IO[bytes], size: int) -> bytes:
    """Of the first `size` bytes, after which it leaves the file."""
    checksum = file.seek(0)
    for start in range(0, size, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), checksum)
    return checksum.to_bytes(4, "little")


def _map(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[:-4]
