"""Reads many local files in one call, without the GIL."""

from collections.abc import Iterable

from xloader.storage.base import File

def read_parts(files: Iterable[File], most: int, last: bool, /) -> list[bytes | None]:
    """The first or `last` bytes of each file, `most` at most. None if the file cannot be read, or has changed."""
