"""Reads of many local files in one call. For a small file, the Python around a read costs more than the read."""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TypeVar

from xloader._native.files import read_parts
from xloader.runtime.ranks import usable_cores
from xloader.storage.base import File
from xloader.storage.context import ReadContext
from xloader.storage.local import LOCAL
from xloader.storage.parallel import map_files, map_in_threads

Parsed = TypeVar("Parsed")

SMALL_FILE_BYTES = 256 << 10
MIN_FILES = 8  # Fewer gain little.
_MAX_FILES_IN_A_CALL = 128
_MAX_BYTES_IN_A_CALL = 2 << 20


def is_local(file: File) -> bool:
    return type(file.store) is type(LOCAL)


def is_small(file: File) -> bool:
    return file.size <= SMALL_FILE_BYTES and is_local(file)


def read_whole(files: Sequence[File]) -> list[bytes] | None:
    """The content of local files. None if one has changed or cannot be read: `File.read` then says how."""
    found = read_parts(files, sys.maxsize, False)
    return None if None in found else [content for content in found if content is not None]


def read_ends(
    files: Sequence[File], size: int, parse: Callable[[list[bytes | None]], Parsed], *, last: bool
) -> Generator[Parsed, None, None]:
    """What `parse` makes of the first or `last` bytes of local files, a few at a time and on several threads.

    It gets None for a file that has changed or is unreadable.
    """
    threads = usable_cores()  # A cold disk or a network filesystem serves several reads at once.
    step = max(1, min(_MAX_FILES_IN_A_CALL, _MAX_BYTES_IN_A_CALL // size, len(files) // threads))
    groups = (files[first : first + step] for first in range(0, len(files), step))
    return map_in_threads(lambda some: parse(read_parts(some, size, last)), groups, threads)


def read_heads(files: Sequence[File], size: int, context: ReadContext) -> Generator[bytes, None, None]:
    """The first `size` bytes of each file, in any store."""
    if len(files) < MIN_FILES or not all(map(is_local, files)):
        yield from map_files(lambda file: file.read(context, 0, size), files)
        return
    with closing(read_ends(files, size, list, last=False)) as found:
        for file, head in zip(files, (head for some in found for head in some), strict=True):
            yield file.read(context, 0, size) if head is None else head
