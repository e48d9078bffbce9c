"""The places at which a gzip or zlib file can be entered, kept in a file of their own.

That file has each point as a zlib stream, then a directory with a line for each, then a footer.
"""

import hashlib
import io
import struct
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from xloader._native import records
from xloader.storage import File, cache_folder

VERSION = 1
_MAGIC = b"xloader seek points\n"
# Lines in the directory, the data's size, rows and uncompressed size, its fingerprint, and a digest of its version.
_IDENTITY = struct.Struct("<4Q16s8s")
_FOOTER = struct.Struct(f"<{_IDENTITY.size}sIH{len(_MAGIC)}s")  # With the CRC-32 of the directory and the facts.
# The directory's columns: the first known record after the point, the point's place in the data, and in this file.
ROW, OFFSET, STORED_OFFSET, _START, _STOP = range(5)
_LINE_BYTES = 5 * 8
_OFFSETS = struct.Struct("<2Q")
# Points that must stay in memory are so far apart that they take this part of the uncompressed size.
_MEMORY_SHARE = 1 / 2000


class FileIdentity(NamedTuple):
    """The data file that some seek points belong to. They serve no other."""

    size: int
    rows: int
    uncompressed_size: int
    fingerprint: str
    file_version: str

    def pack(self, lines: int) -> bytes:
        return _IDENTITY.pack(
            lines, *self[:3], self.fingerprint.encode(errors="replace"), _digest(self.file_version, 8)
        )


def cache_path(file: File) -> Path:
    return cache_folder() / f"tfrecord-seek-points-{VERSION}" / _digest(file.url, 16).hex()


def _digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=size).digest()


@dataclass(frozen=True, eq=False)
class SeekPoints:
    """The seek points of one compressed file.

    Only the directory is in memory, unless `stored` is bytes. Its first line stands for the file's start.
    """

    directory: NDArray[np.int64]
    stored: Path | bytes

    def fetch(self, lines: list[int]) -> list[bytes] | None:
        """Those points, still compressed. None if their file has gone."""
        try:
            with _open(self.stored) as opened:
                return [_read(opened, *span) for span in self.directory[lines][:, [_START, _STOP]].tolist()]
        except OSError:
            return None

    def unpack(self, line: int, fetched: bytes) -> bytes | None:
        """A point as the inflater takes it, or None if it is damaged."""
        if not line:
            return b""
        with suppress(zlib_ng.error):  # type: ignore[arg-type]  # Its stubs call the class an instance.
            stream = zlib_ng.decompressobj()
            point = stream.decompress(fetched, records.SEEK_POINT_BYTES + 1)
            if stream.eof and len(point) == records.SEEK_POINT_BYTES:
                stored_offset, offset = _OFFSETS.unpack_from(point)
                if stored_offset == self.directory[line, STORED_OFFSET] and offset <= self.directory[line, OFFSET]:
                    return point
        return None

    def encode(self, identity: FileIdentity) -> bytes:
        with _open(self.stored) as opened:
            return _read(opened, 0, int(self.directory[-1, _STOP])) + _ending(self.directory, identity)


def _open(stored: Path | bytes) -> BinaryIO:
    return io.BytesIO(stored) if isinstance(stored, bytes) else stored.open("rb")


def _read(opened: BinaryIO, start: int, stop: int) -> bytes:
    opened.seek(start)
    return opened.read(stop - start)


def _ending(directory: NDArray[np.int64], identity: FileIdentity) -> bytes:
    lines, packed_identity = directory.astype("<i8").tobytes(), identity.pack(len(directory))
    return lines + _FOOTER.pack(packed_identity, zlib_ng.crc32(lines + packed_identity), VERSION, _MAGIC)


def load(stored: Path | bytes, identity: FileIdentity) -> SeekPoints | None:
    """Stored seek points, or None if they are missing, damaged or another file's.

    An empty fingerprint or version in `identity` matches any.
    """
    try:
        with _open(stored) as opened:
            end = opened.seek(0, io.SEEK_END) - _FOOTER.size
            packed_identity, checksum, version, magic = _FOOTER.unpack(_read(opened, end, end + _FOOTER.size))
            count, *found = _IDENTITY.unpack(packed_identity)
            wanted = _IDENTITY.unpack(identity.pack(count))[1:]
            matches = [one == other or given == "" for one, other, given in zip(found, wanted, identity, strict=True)]
            if (magic, version) != (_MAGIC, VERSION) or not all(matches) or not 0 < count * _LINE_BYTES <= end:
                return None
            lines = _read(opened, end - count * _LINE_BYTES, end)
    except (OSError, ValueError, struct.error):
        return None
    if zlib_ng.crc32(lines + packed_identity) != checksum:
        return None
    directory = np.frombuffer(lines, "<i8").reshape(-1, 5)
    later, bounds = directory[1:], (identity.rows, identity.uncompressed_size, identity.size + 1, end, end)
    is_sound = not directory[0].any() and (directory >= 0).all() and (later < bounds).all()
    rises = (later[:, :_START] > directory[:-1, :_START]).all() and (later[:, _START] < later[:, _STOP]).all()
    return SeekPoints(directory, stored) if is_sound and rises else None


class SeekPointWriter:
    """Writes seek points to the cache as a scan makes them. If it cannot, it keeps a few of them in memory."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._can_write = True
        self._temporary: Path | None = None
        self._held = bytearray()
        self._lines: list[tuple[int, int, int, int]] = []  # Both offsets, and the start and stop in this file.

    def add(self, points: list[bytes]) -> None:
        if self._can_write and points:
            try:
                with self._append() as opened:
                    for point in points:
                        self._note(point, opened.write(zlib_ng.compress(point, 2)))
                return
            except OSError:
                self.close()
        for point in points:
            if len(self._held) <= _OFFSETS.unpack_from(point)[1] * _MEMORY_SHARE:
                self._held += (packed := zlib_ng.compress(point, 2))
                self._note(point, len(packed))

    def _append(self) -> BinaryIO:
        self._temporary = self._temporary or cache_path(self._file).with_name(f".{uuid.uuid4().hex}.draft")
        self._temporary.parent.mkdir(parents=True, exist_ok=True)
        return self._temporary.open("ab")

    def _note(self, point: bytes, size: int) -> None:
        (stored_offset, offset), start = _OFFSETS.unpack_from(point), self._lines[-1][-1] if self._lines else 0
        self._lines.append((offset, stored_offset, start, start + size))

    def finish(self, scanner: records.Scanner, identity: FileIdentity) -> SeekPoints | None:
        """Pairs each point with the first of the scan's offsets after it. Returns the points if not on disk."""
        offsets, lines = np.frombuffer(scanner.offsets, "<i8"), np.array(self._lines, np.int64).reshape(-1, 4)
        after = np.searchsorted(offsets, lines[:, 0])
        is_nearest = after < np.append(after[1:], len(offsets))
        after, lines = after[is_nearest], lines[is_nearest]
        directory = np.vstack(
            [np.zeros(5, np.int64), np.column_stack([after * scanner.stride, offsets[after], lines[:, 1:]])]
        )
        if not self._can_write:
            return SeekPoints(directory, bytes(self._held))
        try:
            with self._append() as opened:
                opened.write(_ending(directory, identity))
            Path(opened.name).replace(cache_path(self._file))
        except OSError:
            return SeekPoints(directory[:1], b"")
        return None

    def close(self) -> None:
        if self._temporary:
            with suppress(OSError):
                self._temporary.unlink()
        self._can_write, self._temporary, self._lines = False, None, []
