from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class ChunkedRows:
    """Record batches of one schema, given as "arrow_array" capsules and numbered through as if they were one."""

    def __init__(self, batches: Sequence[object], /) -> None: ...

# A buffer of aligned bytes, which return to the pool when the last array over them dies. Before Python 3.12, NumPy's
# annotations have no type for any buffer.
PooledMemory: TypeAlias = Any

def unfilled_array() -> object:
    """An "arrow_array" capsule for Arrow to export into."""

def address_of(array: object, /) -> int: ...
def gather(
    schema: object, parts: Sequence[tuple[ChunkedRows, NDArray[np.uint32]]], /, unfolded: object | None = None
) -> object:
    """The named rows of each part in turn, as a capsule. `schema` is the "arrow_schema" capsule of every part.

    With `unfolded`, they are rows of `pack`, and are given in that schema: see documents.h.
    """

def gather_columns(
    schema: object, parts: Sequence[tuple[ChunkedRows, NDArray[np.uint32]]], forms: bytes, /
) -> tuple[dict[int, PooledMemory], tuple[int, ...], object]:
    """As `gather`, with a letter in `forms` for each column: "-" skips it, and "a" keeps it as Arrow.

    "n" gives the bytes of its numbers, unless it has a null. Returns those by their columns, the other columns, and
    the capsule that has them. A column that can be packed cannot be skipped.
    """

def gather_lengths(
    parts: Sequence[tuple[ChunkedRows, NDArray[np.uint32]]], column: int, is_large: bool, /
) -> NDArray[np.int64]:
    """The items or bytes in the same rows of a column of lists, text or binary."""

def gather_padded(
    parts: Sequence[tuple[ChunkedRows, NDArray[np.uint32]]],
    column: int,
    kind: object,
    steps: int,
    blank: bytes,
    length: int,
    truncates: bool,
    is_left: bool,
    keeps_last: bool,
    /,
) -> tuple[NDArray[np.uint8], NDArray[np.int64], list[int]] | None:
    """The same rows of a column of lists of numbers: a slot for each step, the rows' lengths, the steps' widths."""

class OwnedBatch:
    """A record batch whose bytes can be written to a file and read back."""

    @property
    def nbytes(self) -> int: ...
    @property
    def stored_bytes(self) -> int:
        """What it takes in a file."""

    def capsule(self) -> object:
        """Gives the batch away."""

def write_batches(batches: Sequence[tuple[OwnedBatch, tuple[int, int]]], /) -> None:
    """Moves each to a descriptor and an offset. After an `OSError`, all are still whole."""

def read_batches(places: Sequence[tuple[int, int]], /) -> list[object]:
    """The capsules of the batches that were written there."""

class Packer:
    """Remembers how many bytes the values of each column have needed. For one schema."""

def copy(
    schema: object, rows: ChunkedRows, parts: Sequence[NDArray[np.int64]], packer: Packer | None, /
) -> list[OwnedBatch]:
    """For each of `parts`, those ranges of rows that are not packed, end to end. With `packer`, the copies are packed.

    A packed copy has its narrow columns row by row, which only `gather` reads. Its parts are all packed, or none.
    """

class Reservation:
    """While it lives, the pool keeps so many more idle bytes."""

    def __init__(self, size: int, /) -> None: ...

class RowFiles:
    """The file of each row, for ranges of so many rows that lie end to end."""

    def __init__(self, lengths: NDArray[np.int64], files: NDArray[np.int64], /) -> None: ...
    def of(self, rows: NDArray[np.uint32], /) -> NDArray[np.int32]: ...

def count_files(files: NDArray[np.int32], lowest: int, counts: NDArray[np.int64], /) -> None:
    """Adds 1 to `counts[file - lowest]` for each of `files`."""

def fill_floats(batch: object, columns: Sequence[tuple[int, bool, float]], /) -> dict[int, PooledMemory]:
    """Copies of the values of those `columns` of a record batch's capsule that have a null.

    A column is its number, whether it holds doubles, and what takes the place of its nulls.
    """

def permutation(count: int, key: int, /) -> NDArray[np.uint32]: ...
def pack_documents(
    schema: object,
    held_schema: object,
    documents: ChunkedRows,
    requests: NDArray[np.int64],
    length: int,
    has_separator: bool,
    is_whole: bool,
    /,
) -> object | None:
    """The rows of `pack` in their held form, as a capsule. A request is a line of five numbers: see documents.h."""

def count_whole_rows(sizes: NDArray[np.int64], length: int, /) -> int: ...
def allocate(size: int, /) -> PooledMemory:
    """Its bytes are not initialised."""

def writable(buffer: pa.Buffer, /) -> NDArray[np.uint8]:
    """A view that may be written to. Only for a buffer that nothing else reads."""

def make_objects(array: object, is_large: bool, is_text: bool, out: NDArray[np.object_], /) -> int:
    """Puts the values of an Arrow array's capsule in `out`, up to any text that is not UTF-8, and tells how many."""

def replaced_columns(batch: dict[str, object], given: dict[str, object], /, known: set[str] | None = None) -> list[str]:
    """The names in `batch` whose values are not the very ones of `given`, or which are not among the `known`."""

def own_dicts(batch: dict[str, Any], /) -> dict[str, Any]:
    """A copy of `batch` and of the dicts in it, with the same arrays."""

def next_batch(iterators: dict[str, Iterator[Any]], /) -> dict[str, Any]:
    """The next value of each."""

def are_alike(values: Sequence[object], /) -> bool:
    """Whether there are some, and all are plain NumPy arrays of one dtype and shape."""

def prefetch_items(items: list[Any], /) -> list[Any]:
    """Asks the processor for the start of each item, if they are long texts, and returns the list."""

def holds_only_text(objects: NDArray[np.object_], /) -> bool:
    """Whether a contiguous array has nothing but `str` and `bytes`."""

class Interner:
    """Numbers the values that repeat in a column, from 1, and keeps an object for each. Thread-safe.

    A value with the code 0 is left to a column of the `rest`, whose offsets may be `large`. Arrays are capsules.
    Without `as_str`, its object is of a subclass of `bytes`: see pooled_bytes.h.
    """

    def __init__(self, is_text: bool, as_str: bool, max_bytes: int, /) -> None: ...
    @property
    def is_full(self) -> bool: ...
    def intern(self, array: object, is_large: bool, for_null: int, /) -> tuple[NDArray[np.int32], int]:
        """The codes of text or bytes, or of a dictionary of those with int32 indices, and how many are 0."""

    def gather(
        self,
        codes: NDArray[np.int32],
        parts: Sequence[tuple[ChunkedRows, NDArray[np.uint32]]],
        rest: int,
        is_large: bool,
        out: NDArray[np.object_],
        /,
    ) -> bool:
        """Puts the objects of the rows that have these `codes` in `out`. False if one is null, or not UTF-8."""

    def restore(
        self, codes: NDArray[np.int32], rest: object, is_large: bool, /
    ) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """The offsets and the bytes of the values."""

def join_ranges(data: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64], /) -> NDArray[np.uint8]:
    """Some ranges of `data`, end to end, in pooled memory."""
