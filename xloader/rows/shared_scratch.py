"""A mapped file in scratch space that the processes of one user share. Having no name, it cannot outlive them.

The cache has only a note of who holds it open. Others reach it through `/proc`, or else write their own.
"""

import hashlib
import mmap
import os
import shutil
import socket
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

from xloader.rows import mapped_cache
from xloader.rows.count_cache import evict, write_private
from xloader.runtime.file_locks import one_process
from xloader.runtime.scratch_settings import scratch_folder, scratch_limit
from xloader.storage import cache_folder


def room() -> int:
    """The most that a file should take."""
    with suppress(OSError):
        return int(min(scratch_limit(), shutil.disk_usage(scratch_folder()).total // 16))
    return 0


def shared(key: str | None, write: mapped_cache.Write) -> memoryview:
    """The file under `key`. If no process holds it, one writes it while the others wait."""
    if key is None:
        return _written(write, None)
    name = hashlib.blake2b(ascii((key, socket.gethostname())).encode(), digest_size=16).hexdigest()
    note = cache_folder() / mapped_cache.FOLDER / name
    with one_process(note):
        for holder in (holders := _holders(note)):
            with suppress(OSError), open(holder.split()[0], "rb") as file:
                if _identity(os.fstat(file.fileno())) == holder.partition(" ")[2]:
                    return _held(file, note, holders)
        return _written(write, note)


def _written(write: mapped_cache.Write, note: Path | None) -> memoryview:
    folder = Path(scratch_folder())
    with mapped_cache.writing_in(folder, "XLOADER_SCRATCH"), tempfile.TemporaryFile(dir=folder) as file:
        may_share = write(file)
        file.flush()
        return _held(file, note if may_share else None, [])


def _held(file: IO[bytes], note: Path | None, holders: list[str]) -> memoryview:
    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if note:
        with suppress(OSError):  # The note only saves work.
            weakref.finalize(content, os.close, descriptor := os.dup(file.fileno())).atexit = False
            own = f"/proc/{os.getpid()}/fd/{descriptor} {_identity(os.fstat(descriptor))}"
            write_private(note, "\n".join([*holders, own]).encode())
            evict(note.parent, mapped_cache.room())
    return memoryview(content)


def _holders(note: Path) -> list[str]:
    """The note's lines that still hold. Each has a path, and the identity of the file that it led to."""
    live = []
    with suppress(OSError):
        for line in note.read_text(errors="replace").splitlines():
            path, _, identity = line.partition(" ")
            with suppress(OSError, ValueError):
                if (status := os.stat(path)).st_uid == os.getuid() and _identity(status) == identity:
                    live.append(line)
    return live


def _identity(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
