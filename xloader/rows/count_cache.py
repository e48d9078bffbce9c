"""Keeps what a count of some files has found in the user's cache, so that other ranks and later runs need not count."""

import hashlib
import io
import os
import tempfile
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns.plain_types import plain_type
from xloader.errors import LoaderWarning
from xloader.formats.base import FormatReader
from xloader.runtime.file_locks import one_process
from xloader.storage import File, cache_folder

# Arrays by name. Counts that have a "lost" one met damage, which each run must report, so they are not kept.
Counts = dict[str, NDArray[Any]]

_FOLDER = "counts-v1"
_MAX_ENTRIES, _MAX_BYTES = 4096, 2 << 30


def cache_key(reader: FormatReader, columns: Sequence[str], *settings: object) -> str | None:
    """Names a count of `columns` in these very files. `None` if a file could change unnoticed."""
    if not all(file.version for file in reader.files):
        return None
    files = [(file.store.identity, file.url, file.size, file.version, _inode(file)) for file in reader.files]
    types = [(name, str(plain_type(reader.schema.field(name).type))) for name in columns]
    return hashlib.blake2b(ascii((reader.format, files, types, settings)).encode(), digest_size=16).hexdigest()


def _inode(file: File) -> tuple[int, int] | None:
    """Tells a local file from one that took its place with the same size and time, as after a copy that keeps times."""
    with suppress(OSError):  # The count reports it.
        return None if file.remote else ((status := os.stat(file.path)).st_ino, status.st_ctime_ns)
    return None


def cached(key: str | None, count: Callable[[], Counts]) -> Counts:
    """The counts under `key`. If there are none, one process on the machine makes them while the others wait."""
    if key is None:
        return count()
    path = cache_folder() / _FOLDER / key
    if counts := _load(path):
        return counts
    with one_process(path):
        if counts := _load(path):
            return counts
        if "lost" not in (made := count()):
            _save(path, made)
        return made


def _load(path: Path) -> Counts | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    if stored[:4] != _checksum(memoryview(stored)[4:]) or len(stored) == 4:
        return None
    with suppress(OSError):
        path.touch()
    return dict(np.load(io.BytesIO(stored[4:]), allow_pickle=False))


def _save(path: Path, counts: Counts) -> None:
    np.savez(archive := io.BytesIO(), **counts)  # type: ignore[arg-type]
    try:
        write_private(path, _checksum(archive.getbuffer()) + archive.getvalue())
    except OSError:
        warn_of_no_cache()
        return
    with suppress(OSError):  # Another process may be evicting too.
        evict(path.parent, _MAX_BYTES)


def write_private(path: Path, content: bytes) -> None:
    """All at once, and for its owner alone: counts can name the values of a column."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(".draft", f"{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def warn_of_no_cache() -> None:
    warnings.warn(
        f"Cannot write to {cache_folder()}, so verbs such as filter and pack read their columns again at each start. "
        "Set XLOADER_CACHE to a folder that can be written.",
        LoaderWarning,
        stacklevel=3,
    )


def _checksum(payload: memoryview) -> bytes:
    return zlib.crc32(payload).to_bytes(4, "little")


def evict(folder: Path, max_bytes: int) -> None:
    """Removes the entries that were used longest ago."""
    entries = [entry for entry in os.scandir(folder) if "." not in entry.name]
    size = 0
    for kept, entry in enumerate(sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)):
        size += entry.stat().st_size
        if kept and (kept >= _MAX_ENTRIES or size > max_bytes):
            os.unlink(entry.path)
            Path(f"{entry.path}.lock").unlink(missing_ok=True)
