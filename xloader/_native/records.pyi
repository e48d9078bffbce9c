import enum
from collections.abc import Callable, Sequence

SCALAR: int
LIST: int
POINT_BYTES: int

class Element(enum.Enum):
    NULL = ...
    BINARY = ...
    TEXT = ...
    FLOAT32 = ...
    FLOAT64 = ...
    INT64 = ...

class Fault:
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
        piece: int,
        is_gzip: bool,
        checksum: Callable[[memoryview, int], int],
        point: bytes,
        /,
    ) -> None: ...
    def read(self, offset: int, size: int, /) -> bytes: ...
    def note_points(self, stored_spacing: int, /) -> None: ...
    def take_points(self) -> list[bytes]:
        """Each has `POINT_BYTES`, and starts with its offsets in the file and in the content, as two uint64."""

class Framer:
    """Gives the records of some ranges, from a descriptor, a `read_at(target, offset)` or an inflater.

    `ranges` has six int64 for each: its start and stop, then the row and offset of a mark before and of one after.
    """

    offset: int
    fetched: int
    row: int
    is_skipping: bool
    def __init__(
        self, source: int | Callable[[memoryview, int], int] | Inflater, ranges: bytes, piece: int, record_limit: int, /
    ) -> None: ...
    def abandon_range(self) -> int: ...
    def at_header(self) -> bool: ...
    def at_end(self) -> bool: ...

class Parser:
    def __init__(self, columns: Sequence[tuple[bytes, bool, int, Element, int, int]], whole_payloads: bool, /) -> None:
        """A column is its key, whether it is a feature list, its cell, its element, and its range of integers."""

    def read(
        self, framer: Framer, rows: int, chunk_bytes: int, verify: bool, nesting: int, /
    ) -> tuple[object, int, int, Fault | None]:
        """A batch for `import_batch`, its decoded and stored bytes, and the fault of the record that ended it."""

class Survey:
    examples: int
    strangers: int
    def __init__(self, feature_limit: int, nesting: int, /) -> None: ...
    def sightings(self) -> list[tuple[bytes, bool, int, int, int, int, int]]:
        """Key, whether a feature list, kinds with values and without, fewest and most values, records."""

class Walk:
    rows: int
    stride: int
    marks: bytes
    flaw: Fault | None
    flaw_row: int
    def __init__(self, most_marks: int, rows: int = 0, stride: int = 1, marks: bytes = b"", /) -> None: ...
    def advance(self, framer: Framer, survey: Survey | None, size: int, stop_row: int, /) -> Fault | None: ...

def encode_examples(schema: object, batch: object, /) -> bytes: ...
def starts_with_header(head: bytes, /) -> bool: ...
def crc32c(data: bytes, /) -> int: ...
def crc32c_portable(data: bytes, /) -> int: ...
