import enum
from collections.abc import Callable, Iterable, Sequence

from xloader.storage.base import File

SCALAR: int
LIST: int
SEEK_POINT_BYTES: int

class Element(enum.Enum):
    NULL = ...
    BINARY = ...
    TEXT = ...
    FLOAT32 = ...
    FLOAT64 = ...
    INT64 = ...

class Fault:
    """What is wrong with one record. `formats/tfrecord/errors.py` words it."""

    reason: str
    number: int
    column: int
    offset: int

class Inflater:
    """A gzip or zlib file's content, from its start or from a seek point. `fault` says why it ended early."""

    fault: str
    fetched: int
    def __init__(
        self,
        source: int | Callable[[memoryview, int], int],
        buffer_bytes: int,
        is_gzip: bool,
        checksum: Callable[[memoryview, int], int],
        point: bytes,
        /,
    ) -> None: ...
    def read(self, offset: int, size: int, /) -> bytes: ...
    def start_seek_points(self, stored_spacing: int, /) -> None: ...
    def take_seek_points(self) -> list[bytes]:
        """Each has `SEEK_POINT_BYTES`, and starts with its offsets in the file and in the content, as two uint64."""

class FileSeries:
    """Plain local files end to end. It ends before one that has changed, or that has not its `rows`."""

    def __init__(self, files: Iterable[File], rows: Sequence[int], /) -> None: ...

class Framer:
    """Gives the records of some ranges, from a descriptor, a `read_at(target, offset)`, an inflater or a series.

    `seek_table` has six int64 for each: its start and stop, then the row and offset of a known record on each side.
    """

    offset: int
    fetched: int
    row: int
    is_skipping: bool
    def __init__(
        self,
        source: int | Callable[[memoryview, int], int] | Inflater | FileSeries,
        seek_table: bytes,
        buffer_bytes: int,
        record_limit: int,
        /,
    ) -> None: ...
    def abandon_range(self) -> int: ...
    def at_header(self) -> bool: ...
    def at_end(self) -> bool: ...

class Parser:
    """Parses Examples into Arrow columns."""

    def __init__(self, columns: Sequence[tuple[bytes, bool, int, Element, int, int]], whole_payloads: bool, /) -> None:
        """A column is its key, whether it is a feature list, its length, its element, and its range of integers."""

    def read(
        self, framer: Framer, rows: int, chunk_bytes: int, verify: bool, nesting: int, /
    ) -> tuple[object, int, int, Fault | None]:
        """A batch for `import_batch`, its decoded and stored bytes, and the fault of the record that ended it."""

class FeatureCollector:
    """Learns which features a file's records have."""

    examples: int
    non_examples: int
    def __init__(self, feature_limit: int, nesting: int, /) -> None: ...
    def stats(self) -> list[tuple[bytes, bool, int, int, int, int, int]]:
        """Key, whether a feature list, kinds with values and without, fewest and most values, records."""

class Scanner:
    """Counts a file's records, and notes the offset of every `stride`-th."""

    rows: int
    stride: int
    offsets: bytes
    payload_fault: Fault | None
    payload_fault_row: int
    def __init__(self, max_offsets: int, rows: int = 0, stride: int = 1, offsets: bytes = b"", /) -> None: ...
    def advance(
        self, framer: Framer, collector: FeatureCollector | None, size: int, stop_row: int, /
    ) -> Fault | None: ...

def encode_examples(schema: object, batch: object, /) -> bytes: ...
def count_records(content: bytes, /) -> int:
    """By the lengths alone, which it does not verify. -1 unless the last record ends where `content` does."""

def starts_with_header(head: bytes, /) -> bool: ...
def crc32c(data: bytes, /) -> int: ...
def crc32c_portable(data: bytes, /) -> int: ...
