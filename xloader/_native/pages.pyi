"""Parquet's pages: their headers, their encodings, and the native column reader."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

class DeclinedError(ValueError):
    """Bytes that are damaged, cannot be read, or use something that is not decoded here. Anything here may raise it."""

class PageHeader:
    """The header of a page. One of a type that is not known has neither values nor entries."""

    header_size: int
    start: int  # Of the page's body, in the file.
    stop: int
    uncompressed_size: int
    compressed_size: int
    crc: int | None
    num_values: int  # Of a data page, with nulls and empty lists.
    num_entries: int  # Of a dictionary page.
    encoding: int
    uses_dictionary: bool
    is_v2: bool  # Such a data page starts with its repetition and definition levels, which are never compressed.
    is_compressed: bool
    repetition_bytes: int

    @property
    def level_bytes(self) -> int:
        """Of both kinds of level in a version 2 page, and 0 for any other. Raises `ValueError` if they do not fit."""

    def has_rle_levels(self, max_repetition_level: int, max_definition_level: int, /) -> bool: ...

def parse_page_header(stored: bytes, place: int, /, sizes_only: bool = False) -> PageHeader | None:
    """The header at `place` in its file, or `None` if `stored` ends inside it. Raises `ValueError` at damage."""

def write_page_header(size: int, details: tuple[int, int, int, int, int, int], /) -> bytes:
    """The header of an uncompressed version 2 page, from the first six fields of its DataPageHeaderV2."""

class Zstd:
    """zstd's decompressor, from the addresses of the functions that pages/zstd.h names. They must stay loaded."""

    def __init__(self, addresses: Sequence[int], /) -> None: ...

_LeafType: TypeAlias = tuple[int, int, bool, bool, bool, bool, int]
_Codec: TypeAlias = bool | Zstd | Callable[[memoryview, memoryview], None]

class ChunkSpecs:
    """Column chunks, each as the fields of `ColumnChunkSpec` in pages/chunk_spec.h. The last is its codec.

    That is true for Snappy and false for none. A function takes a page as stored and the memory to fill, both valid
    only during the call.
    """

    def __init__(self, chunks: Sequence[tuple[_LeafType, int, int, int, int, int, _Codec]], /) -> None: ...

class BatchReader:
    """A reader of `ranges` of column chunks. Not to be used after it has raised.

    `file` is a descriptor, or a function that gives the bytes from a start to a stop. Only with a function does each
    chunk have its `announced` byte ranges. An index is an `OffsetIndex.table`. Text stays encoded if its dictionary is
    small, and has at most its `max_entries`. An array that repeats more than `max_text_bytes` of its dictionary raises
    `OverflowError`.
    """

    def __init__(
        self,
        file: int | Callable[[int, int], object],
        chunks: ChunkSpecs,
        indexes: Sequence[NDArray[np.int64] | None],
        announced: Sequence[Sequence[tuple[int, int]]],
        max_entries: Sequence[int],
        max_text_bytes: int,
        rows: int,
        ranges: NDArray[np.int64],
        verify: bool,
        max_page_bytes: int,
        /,
    ) -> None: ...
    def begin(self, rows: int, /) -> None:
        """Starts a record batch of the next rows."""

    def decode(self, start: int, stop: int, /) -> None:
        """Decodes some of its columns, each once, without the GIL. Other threads may decode others meanwhile."""

    def finish(self) -> tuple[int, tuple[int, ...]]:
        """The address of its ArrowArray, valid until the next call, and the columns that have int32 indices."""

    def take_bytes_read(self) -> int:
        """From the descriptor, since the last call."""

def decode_joined(
    files: Sequence[bytes],
    chunks: NDArray[np.int64],
    leaves: Sequence[_LeafType],
    group_rows: Sequence[int],
    zstd: Zstd,
    verify: bool,
    max_bytes: int,
    /,
) -> object:
    """The capsule of a record batch: all rows of the `chunks` that `footer.find_chunks` has found in the `files`.

    A page may take `max_bytes`. So may the text that a leaf repeats of its dictionaries, or it raises `OverflowError`.
    """

class SeekTable:
    """Random access to a page's body. Any thread may use it. Its methods also return how many bytes they read."""

    bytes_scanned: int  # Read to make it.
    nbytes: int
    largest_block: int  # The most that must be decompressed for one byte.

    def __init__(self, descriptor: int, start: int, stored_size: int, size: int, is_snappy: bool, /) -> None: ...
    def split_values(self, descriptor: int, offset: int, count: int, /) -> tuple[NDArray[np.int64], int]: ...
    def read(self, descriptor: int, byte_ranges: NDArray[np.int64], /) -> tuple[NDArray[np.uint8], int]: ...

def scan_pages(descriptor: int, start: int, stop: int, /) -> tuple[bytes, int]:
    """The three int64 of `ScannedPage` in pages/offset_index.h for each data page, and how many bytes were read."""

def index_chunks(
    descriptor: int, rows: int, chunks: Sequence[tuple[int, int, int]], /
) -> tuple[list[tuple[bytes, int]], int]:
    """Offset indexes from the page headers, and how many bytes were read.

    A chunk is its start, its stop, and the values in each of its `rows`. An index is its table, which is empty at
    damage, and its dictionary-encoded pages.
    """

def read_byte_ranges(descriptor: int, byte_ranges: Sequence[tuple[int, int]], tail: bytes, /) -> NDArray[np.uint8]:
    """Parts of a file, each given by its start and stop, and then `tail`, end to end in pooled memory."""

def split_values(body: NDArray[np.uint8], count: int, /) -> NDArray[np.int64]:
    """Where each of `count` values begins that are stored after their lengths, and where the last ends."""

def snappy_size(stored: bytes, /) -> int:
    """The size that the first bytes of a Snappy page state."""

def snappy_prefix(stored: bytes, size: int, /) -> bytes:
    """The first `size` bytes of what was compressed, from as much of it as they take."""

def decode_rle(stored: bytes, bits: int, count: int, /) -> NDArray[np.uint32]:
    """Levels or dictionary indices, from Parquet's RLE/bit-packing hybrid."""

def encode_rle(numbers: NDArray[np.uint32], bits: int, /) -> bytes: ...
def count_zeros(stored: bytes, bits: int, count: int, /) -> tuple[int, bool, int]:
    """Of `count` numbers in that encoding: how many are 0, whether the first is, and the bytes that they take."""
