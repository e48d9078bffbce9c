"""The index of one TFRecord file."""

import hashlib
from dataclasses import dataclass, field
from typing import Final

from xloader.errors import DataError
from xloader.formats.base import HEAD_BYTES
from xloader.formats.tfrecord.index.seek_points import FileIdentity, SeekPoints
from xloader.formats.tfrecord.inference import FeatureInfos
from xloader.formats.tfrecord.seek_table import max_offsets
from xloader.storage import File
from xloader.storage.context import ReadContext

MIN_BYTES_FOR_POINTS = 1 << 20


@dataclass(slots=True, unsafe_hash=True)  # Not `frozen`, for speed, as with `File`.
class FileIndex:
    """What a scan learned about one version of a file: its row count, its features, and where records start."""

    size: Final[int]
    file_version: Final[str]
    fingerprint: Final[str]  # Recognises a copy, whose version differs. Empty if the index was taken from a copy.
    compression: Final[str]  # "none", "gzip" or "zlib".
    rows: Final[int]
    uncompressed_size: Final[int]
    stride: Final[int]
    offsets: Final[bytes]  # In a plain file, the offset of every `stride`-th record, as little-endian uint64.
    features: Final[FeatureInfos | None]  # None if the payloads were not looked at, or none could be used.
    damaged: Final[bool] = False  # Such an index is never stored, so that each open meets the damage again.
    payload_fault: Final[DataError | None] = None  # Why a payload could not be used.
    # Beside the data, a digest of where the file was: there, a new version means a change and not a copy. In the
    # cache, the identity of its store.
    origin: Final[str] = ""
    # A compressed file's seek points, if the cache had no room for them.
    held_points: Final[SeekPoints | None] = field(default=None, compare=False)

    @property
    def needs_points(self) -> bool:
        return self.compression != "none" and self.uncompressed_size > MIN_BYTES_FOR_POINTS

    @property
    def identity(self) -> FileIdentity:
        return FileIdentity(self.size, self.rows, self.uncompressed_size, self.fingerprint, self.file_version)

    def is_coarse(self, spacing: int) -> bool:
        """Whether a scan would find more record offsets."""
        return self.stride > 1 and -(-self.rows // (self.stride // 2)) <= max_offsets(self.size, spacing)


def fingerprint(file: File, context: ReadContext, head: bytes | None = None) -> str:
    """A digest of a file's first and last bytes. Pass `head` if the first have been read already."""
    head = file.read(context, 0, HEAD_BYTES) if head is None else head
    tail = file.read(context, max(HEAD_BYTES, file.size - HEAD_BYTES))
    return hashlib.blake2b(head + tail, digest_size=8).hexdigest()
