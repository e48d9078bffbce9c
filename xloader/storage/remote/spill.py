"""A temporary file for the fetched bytes of one open remote file, when a format must pass over them twice."""

import errno
import logging
import os
import shutil
import tempfile
from functools import cache

from xloader.storage.byte_ranges import Bytes

logger = logging.getLogger("xloader")


class SpillFile:
    """A file of byte strings by key. It has no name, so not even a killed process leaves it behind.

    Raises `OSError` if the disk has no room.
    """

    def __init__(self, size: int) -> None:
        if 2 * size > shutil.disk_usage(tempfile.gettempdir()).free:  # Other programs need that disk too.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._file = tempfile.TemporaryFile(prefix="xloader-")  # noqa: SIM115
        self._offsets: dict[int, int] = {}

    def __contains__(self, key: int) -> bool:
        return key in self._offsets

    def add(self, key: int, data: Bytes) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(data)
        self._file.flush()
        self._offsets[key] = offset

    def read(self, key: int, start: int, stop: int) -> bytes:
        return os.pread(self._file.fileno(), stop - start, self._offsets[key] + start)

    def close(self) -> None:
        self._file.raw.close()  # What a full disk has left in the buffer is not wanted.


@cache
def warn_of_no_room(reason: str) -> None:
    logger.warning(
        "Cannot keep remote bytes in a temporary file: %s. Reading goes on with many small requests, which is slow. "
        "Set TMPDIR to a folder with room.",
        reason,
    )
