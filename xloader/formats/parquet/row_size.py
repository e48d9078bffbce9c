"""Estimates the size of a row as Arrow. The order of a shuffle depends on it, and so on every constant here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from xloader.formats.arrow_types import is_bytes, parts_of, storage
from xloader.formats.parquet.decoders.virtual_file import open_virtual_file
from xloader.formats.parquet.errors import ARROW_ERRORS, is_damage
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.formats.parquet.metadata.footer import Footer
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.header import chunk_pages
from xloader.formats.parquet.pages.offset_index import PageSelection
from xloader.formats.parquet.pages.validation import validate_headers
from xloader.storage.context import ReadContext
from xloader.storage.parallel import REMOTE_THREADS, map_in_threads

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8, "BYTE_ARRAY": 4}
# A dictionary whose average entry is no longer is not worth a sample, unless it may hide a long one.
_SHORT_VALUE = 128
_HARMLESS_BYTES = 64 << 20  # What all rows may come to, if each repeats an entry as long as the whole dictionary.
_MAX_SAMPLED_DICTIONARY = 2 << 20
_SAMPLE_ROWS, _SAMPLE_STEP = 128, 16


@dataclass(frozen=True)
class ColumnSize:
    """The size of one column in one row group."""

    rows: int
    decoded: int  # The whole group's values, as Arrow.


def measure(footer: Footer, group: int, columns: Sequence[str]) -> list[ColumnSize | None]:
    leaves = [leaf for name in columns for leaf in footer.leaves.get(name, ())]
    sound: dict[int, ColumnChunk] = {}
    with suppress(pa.ArrowInvalid):  # Entries are found much faster together than one by one.
        sound = dict(zip(leaves, footer.chunks(group, leaves), strict=True))
    each = partial(_measure_column, footer, group, sound)
    return list(map_in_threads(each, columns, REMOTE_THREADS) if footer.file.remote else map(each, columns))


def _measure_column(footer: Footer, group: int, sound: Mapping[int, ColumnChunk], name: str) -> ColumnSize | None:
    """None if the file lacks the column, or if its entry is damaged, which a read will report."""
    if (leaves := footer.leaves.get(name)) is None:
        return None
    try:
        chunks = [sound[leaf] for leaf in leaves] if sound else footer.chunks(group, leaves)
    except pa.ArrowInvalid:
        return None
    rows = footer.rows(group)
    size = 4 * rows * any(part.num_fields == 1 for part in parts_of(footer.schema.field(name).type))
    for leaf, chunk in zip(leaves, chunks, strict=True):
        size += max(0, chunk.num_values) * (_WIDTHS.get(chunk.physical_type) or footer.columns[leaf].length)
        size += _value_bytes(footer, group, leaf, chunk) if chunk.physical_type == "BYTE_ARRAY" else 0
    return ColumnSize(rows, size)


def _value_bytes(footer: Footer, group: int, leaf: int, chunk: ColumnChunk) -> int:
    """A value that is in a dictionary, or shares a prefix, may take far less room than it has bytes."""
    stored, values = max(0, chunk.total_uncompressed_size), max(0, chunk.num_values)
    if not chunk.uses_dictionary and "DELTA_BYTE_ARRAY" not in chunk.encodings:
        return stored
    context = ReadContext(verify=False)
    first = next(chunk_pages(lambda count, place: footer.file.read(context, place, place + count), chunk), None)
    entries, dictionary = (first.num_entries, first.uncompressed_size) if first and first.num_entries else (0, 0)
    guesses = [stored, values * dictionary // max(1, entries)]
    if 0 <= chunk.value_bytes <= values * stored:
        return max(*guesses, chunk.value_bytes)
    may_hide_long = values >= 2 * entries and values * dictionary > _HARMLESS_BYTES
    if dictionary <= _MAX_SAMPLED_DICTIONARY and (not entries or dictionary > _SHORT_VALUE * entries or may_hide_long):
        guesses.append(int(footer.rows(group) * _sample(footer, group, leaf, chunk, context)))
    return max(guesses)


def _sample(footer: Footer, group: int, leaf: int, chunk: ColumnChunk, context: ReadContext) -> float:
    """The bytes of text or binary in an average row among the group's first."""
    rows = size = 0
    start, stop = chunk.byte_range
    selections = {leaf: PageSelection.whole(chunk, footer.rows(group))}
    with closing(PageFetcher(footer.file, context)) as fetcher:
        fetcher.prefetch([(start, min(stop, start + _MAX_SAMPLED_DICTIONARY))])
        try:
            validate_headers(fetcher, footer, group, {leaf: chunk}, selections, {}, arrow_leaves=[leaf])
            reader, numbers = open_virtual_file(fetcher, footer, {leaf: chunk}, selections, (), streams=True)
            batches = reader.iter_batches(_SAMPLE_STEP, [0], [numbers[leaf]], use_threads=False)
            for batch in islice(batches, _SAMPLE_ROWS // _SAMPLE_STEP):
                batch.validate()
                rows += batch.num_rows
                size += sum(_byte_counts(batch.column(0)))
        except ARROW_ERRORS as error:
            if not is_damage(error):  # The read of these rows reports damage.
                raise
    return size / max(1, rows)


def _byte_counts(array: pa.Array) -> Iterator[int]:
    array = storage(array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if is_bytes(array.type):
        yield pc.sum(pc.binary_length(array.cast(pa.large_binary()))).as_py() or 0
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _byte_counts(field)
    elif array.type.num_fields:
        yield from _byte_counts(array.values)
