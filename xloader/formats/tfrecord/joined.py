"""Reads many small files at once: end to end, their records make one stream."""

from collections.abc import Sequence

import pyarrow as pa
from zlib_ng import zlib_ng

from xloader._native import records
from xloader.formats.tfrecord.compression import bytes_source
from xloader.formats.tfrecord.index.file_index import FileIndex
from xloader.formats.tfrecord.parser import ExampleParser
from xloader.formats.tfrecord.seek_table import whole_file
from xloader.limits import limits
from xloader.storage import File
from xloader.storage.bulk import SMALL_FILE_BYTES, read_whole
from xloader.storage.context import ReadContext

_WINDOW_BITS = {"gzip": 31, "zlib": 15}


def read_joined(
    files: Sequence[File],
    indexes: Sequence[FileIndex | None],
    rows: list[int],
    parser: ExampleParser,
    context: ReadContext,
) -> pa.RecordBatch | None:
    """All records of files that are said to have `rows`. None if anything is amiss or unusual."""
    if (framer := _framer(files, indexes, rows)) is None:
        return None
    batches, left = [], sum(rows)
    while left:
        batch, _, _, fault = parser.read(framer, left, context.verify)
        if fault or not batch.num_rows:
            return None
        batches.append(batch)
        left -= batch.num_rows
    context.count_bytes(sum(file.size for file in files))
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _framer(files: Sequence[File], indexes: Sequence[FileIndex | None], rows: list[int]) -> records.Framer | None:
    if all(index is None or index.compression == "none" for index in indexes):
        table = whole_file(sum(file.size for file in files)).tobytes()
        return records.Framer(records.FileSeries(files, rows), table, SMALL_FILE_BYTES, limits.record_bytes)
    if (stored := read_whole(files)) is None:
        return None
    contents = list(map(_inflated, stored, indexes))
    if list(map(records.count_records, contents)) != rows:
        return None
    whole = b"".join(contents)
    return records.Framer(bytes_source(whole), whole_file(len(whole)).tobytes(), len(whole), limits.record_bytes)


def _inflated(stored: bytes, index: FileIndex | None) -> bytes:
    """Empty unless a compressed file is one sound stream, no longer than its index says."""
    if index is None or index.compression == "none":
        return stored
    inflater = zlib_ng.decompressobj(_WINDOW_BITS[index.compression])
    try:
        content = inflater.decompress(stored, index.uncompressed_size + 1)
    except zlib_ng.error:  # type: ignore[misc]  # Its stub declares an instance.
        return b""
    return content if inflater.eof and not inflater.unused_data else b""
