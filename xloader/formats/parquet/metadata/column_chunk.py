"""What a footer says of a leaf column, and of its column chunk in one row group."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

# By their numbers in parquet.thrift.
_TYPES = dict(
    enumerate(["BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"])
)
_CODECS = {0: "UNCOMPRESSED", 1: "SNAPPY", 2: "GZIP", 3: "LZO", 4: "BROTLI", 5: "LZ4_HADOOP", 6: "ZSTD", 7: "LZ4"}
ENCODING_NAMES = {
    0: "PLAIN",
    2: "PLAIN_DICTIONARY",
    3: "RLE",
    4: "BIT_PACKED",
    5: "DELTA_BINARY_PACKED",
    6: "DELTA_LENGTH_BYTE_ARRAY",
    7: "DELTA_BYTE_ARRAY",
    8: "RLE_DICTIONARY",
    9: "BYTE_STREAM_SPLIT",
}
_UNKNOWN = "UNKNOWN"
TYPE_NUMBERS = {name: number for number, name in _TYPES.items()}
CODEC_NUMBERS = {name: number for number, name in _CODECS.items()}

DICTIONARY_ENCODINGS = ("PLAIN_DICTIONARY", "RLE_DICTIONARY")
# All that xloader's own decoders take. Any other is left to Arrow.
SIMPLE_ENCODINGS = frozenset({"PLAIN", "RLE", "BIT_PACKED", *DICTIONARY_ENCODINGS})


ByteRange = tuple[int, int]  # A start and a stop in the file.


class ColumnDescriptor(NamedTuple):
    """The type and levels of a leaf: one of the flat columns in which Parquet stores a column, nested or not.

    It stands in for pyarrow's `ColumnSchema`, which takes a parse of the whole footer and keeps it in memory.
    """

    physical_type: str
    length: int
    max_repetition_level: int
    max_definition_level: int


class ColumnChunk(NamedTuple):
    """The footer's entry for the pages of one leaf in one row group.

    It stands in for pyarrow's `ColumnChunkMetaData`, which is slow to get, and aborts the process at some damage.
    """

    physical_type: str
    compression: str
    encodings: frozenset[str]
    num_values: int
    total_uncompressed_size: int
    total_compressed_size: int
    byte_range: ByteRange
    is_in_another_file: bool
    offset_index: tuple[int, int]  # Its place and size, or zeros.
    dictionary_encoded_pages: int  # Or -1 if the footer does not say.
    value_bytes: int  # Of all text or binary values once decoded, or -1 if the footer does not say.

    @property
    def uses_dictionary(self) -> bool:
        return not self.encodings.isdisjoint(DICTIONARY_ENCODINGS)


def column_chunks_from(entries: Iterable[tuple[Any, ...]]) -> list[ColumnChunk]:
    """Takes what the native `column_chunks` gives."""
    return [ColumnChunk._make(_names(*entry[:3]) + entry[3:]) for entry in entries]


@lru_cache(maxsize=256)
def _names(kind: int, codec: int, encodings: int) -> tuple[str, str, frozenset[str]]:
    listed = frozenset(ENCODING_NAMES.get(bit, _UNKNOWN) for bit in range(32) if encodings >> bit & 1)
    return _TYPES.get(kind, _UNKNOWN), _CODECS.get(codec, _UNKNOWN), listed
