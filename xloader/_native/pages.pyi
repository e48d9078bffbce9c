from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

class DeclinedError(ValueError):
    """Bytes that are damaged, cannot be read, or use something that is not decoded here. Anything here may raise it."""

class Reader:
    """Decodes `ranges` of a row group's column chunks. For one thread at a time, and not after it has declined.

    A chunk is given as the fields of `ChunkSpec` in pages/pager.h, and its map, if it has one, as `PageMap.table`.
    A codec takes a page's address, its stored size and its full size. Snappy needs none.
    """

    fetched: int  # The bytes read so far.

    def __init__(
        self,
        descriptor: int,
        chunks: Sequence[tuple[int, int, int, int, int, bool, bool, bool, bool, int]],
        codecs: Sequence[Callable[[int, int, int], NDArray[np.uint8]] | None],
        maps: Sequence[NDArray[np.int64] | None],
        rows: int,
        ranges: NDArray[np.int64],
        verify: bool,
        largest_page: int,
        /,
    ) -> None: ...
    def read(self, rows: int, /) -> object:
        """The next rows, as an "arrow_array" capsule. Lists have 32-bit offsets."""

class SeekTable:
    """Enters a page's body anywhere. Any thread may use it. Its methods also return how many bytes they read."""

    scanned: int  # The bytes read to make it.
    nbytes: int
    largest_block: int  # The most that must be decompressed for one byte.

    def __init__(self, descriptor: int, start: int, stored_size: int, size: int, is_snappy: bool, /) -> None: ...
    def split_values(self, descriptor: int, offset: int, count: int, /) -> tuple[NDArray[np.int64], int]: ...
    def read(self, descriptor: int, spans: NDArray[np.int64], /) -> tuple[NDArray[np.uint8], int]: ...

def walk(descriptor: int, start: int, stop: int, /) -> tuple[bytes, int]:
    """The three int64 of `WalkedPage` in pages/walk.h for each data page of a chunk, and how many bytes were read."""

def read_spans(descriptor: int, spans: Sequence[tuple[int, int]], tail: bytes, /) -> NDArray[np.uint8]:
    """Parts of a file, each given by its start and stop, and then `tail`, end to end in pooled memory."""

def split_values(body: NDArray[np.uint8], count: int, /) -> NDArray[np.int64]:
    """Where each of `count` values begins that are stored after their lengths, and where the last ends."""

def snappy_prefix(stored: bytes, size: int, /) -> bytes:
    """The first `size` bytes of what was compressed, from as much of it as they take."""

def decode_runs(stored: bytes, bits: int, count: int, /) -> NDArray[np.uint32]:
    """Levels or dictionary indices, which are stored in runs that either repeat one number or pack several."""

def count_zeros(stored: bytes, bits: int, count: int, /) -> tuple[int, bool, int]:
    """Of `count` numbers in runs: how many are 0, whether the first is, and the bytes that they take."""
