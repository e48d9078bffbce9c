"""Estimates the memory that a row group's columns take, from the file's content alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from xloader.context import ReadContext
from xloader.formats.parquet.blobs import holds_blobs
from xloader.formats.parquet.chunks import Chunk
from xloader.formats.parquet.excerpt import open_excerpt
from xloader.formats.parquet.fetcher import Fetcher
from xloader.formats.parquet.footers import ARROW_FAULTS, Footer, is_damage
from xloader.formats.parquet.guard import guard
from xloader.formats.parquet.pagemap import PageRuns
from xloader.formats.parquet.pages import HUGE_PAGE, Page, pages
from xloader.formats.unify import is_bytes, parts_of, storage
from xloader.storage import File
from xloader.storage.parallel import REMOTE_THREADS, map_in_threads

STREAM_BUFFER = 32 << 10

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8, "BYTE_ARRAY": 4}
# Encodings under which a value may take far less room than it has bytes.
_SHARING = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}
# A chunk up to this size is taken for one page. A larger one is asked for its page headers.
_SMALL_CHUNK = 2 << 20
_SHORT_VALUE = 128  # A dictionary whose average entry is no longer is not worth a sample.
_SAMPLE_ROWS, _SAMPLE_STEP = 128, 16


@dataclass(frozen=True)
class ColumnSize:
    rows: int
    decoded: int  # The whole group's values, as Arrow.
    streaming: int  # The pages and dictionaries that an open reader holds.


def measure(file: File, footer: Footer, group: int, columns: Sequence[str]) -> list[ColumnSize | None]:
    leaves = [leaf for name in columns for leaf in footer.leaves.get(name, ())]
    sound: dict[int, Chunk] = {}
    with suppress(*ARROW_FAULTS):  # Entries are found much faster together than one by one.
        sound = dict(zip(leaves, footer.chunks(group, leaves), strict=True))
    each = partial(_measure_column, file, footer, group, sound)
    return list(map_in_threads(each, columns, REMOTE_THREADS) if file.remote else map(each, columns))


def _measure_column(file: File, footer: Footer, group: int, sound: Mapping[int, Chunk], name: str) -> ColumnSize | None:
    """None if the file lacks the column, or if its entry is damaged, which a read will report."""
    if (leaves := footer.leaves.get(name)) is None:
        return None
    try:
        chunks = [sound[leaf] for leaf in leaves] if sound else footer.chunks(group, leaves)
    except ARROW_FAULTS:
        return None
    rows = footer.rows(group)
    sizes = [_measure_leaf(file, footer, group, leaf, chunk) for leaf, chunk in zip(leaves, chunks, strict=True)]
    offsets = 4 * rows * any(part.num_fields == 1 for part in parts_of(footer.schema.field(name).type))
    return ColumnSize(rows, offsets + sum(size.decoded for size in sizes), sum(size.streaming for size in sizes))


def _measure_leaf(file: File, footer: Footer, group: int, leaf: int, chunk: Chunk) -> ColumnSize:
    context, rows = ReadContext(verify=False), footer.rows(group)
    stored, values = max(0, chunk.total_uncompressed_size), max(0, chunk.num_values)
    is_shared = chunk.physical_type == "BYTE_ARRAY" and not _SHARING.isdisjoint(chunk.encodings)
    first: list[Page] = []
    if stored > _SMALL_CHUNK or is_shared:
        walk = pages(lambda count, place: file.read(context, place, place + count), chunk)
        first = list(islice(walk, 4 if stored > _SMALL_CHUNK else 1))
    entries = max(0, first[0].entries) if first else 0
    if first and stored > _SMALL_CHUNK:
        page, dictionary = max(page.size for page in first), first[0].size * bool(entries)
    else:
        dictionary = stored // 2 * chunk.has_dictionary_page
        page = stored - dictionary
    # Arrow keeps its largest page decompressed, its latest as stored, and a copy of the dictionary.
    compressed = page * max(0, chunk.total_compressed_size) // max(1, stored)
    streaming = STREAM_BUFFER + page + min(page, compressed, _SMALL_CHUNK) + dictionary
    if holds_blobs(footer, leaf, chunk):
        # A huge page counts as stored too: reads that start together turn their pages together.
        streaming = stored if stored <= _SMALL_CHUNK else page + compressed * (page > HUGE_PAGE)

    guesses = [stored if chunk.physical_type == "BYTE_ARRAY" else 0]
    if is_shared and entries:
        guesses.append(values * first[0].size // entries)
    if is_shared and dictionary <= _SMALL_CHUNK and (not entries or first[0].size > _SHORT_VALUE * entries):
        guesses.append(int(rows * _sample(file, footer, group, leaf, chunk, context)))
    width = _WIDTHS.get(chunk.physical_type) or footer.columns[leaf].length
    return ColumnSize(rows, values * width + max(guesses), streaming)


def _sample(file: File, footer: Footer, group: int, leaf: int, chunk: Chunk, context: ReadContext) -> float:
    """The bytes of text or binary in an average row among the group's first."""
    rows = size = 0
    start, stop = chunk.span
    runs = {leaf: PageRuns.whole(chunk, footer.rows(group))}
    with closing(Fetcher(file, context)) as fetcher:
        fetcher.announce([(start, min(stop, start + _SMALL_CHUNK))])
        try:
            guard(fetcher, footer, group, {leaf: chunk}, runs, {}, unbounded=[leaf])
            reader, numbers = open_excerpt(fetcher, footer, {leaf: chunk}, runs, (), streams=True)
            batches = reader.iter_batches(_SAMPLE_STEP, [0], [numbers[leaf]], use_threads=False)
            for batch in islice(batches, _SAMPLE_ROWS // _SAMPLE_STEP):
                batch.validate()
                rows += batch.num_rows
                size += sum(_byte_counts(batch.column(0)))
        except ARROW_FAULTS as error:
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
