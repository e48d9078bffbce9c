"""Decodes ranges of rows of one row group, with the best reader for each leaf."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from xloader._native.pages import DeclinedError
from xloader.formats.base import CHUNK_BYTES
from xloader.formats.parquet.decoders.arrow import ArrowColumnReader, arrow_readers
from xloader.formats.parquet.decoders.binary import BinaryColumnReader, has_large_values, suits_binary_reader
from xloader.formats.parquet.decoders.numeric import NumericColumnReader, numeric_columns
from xloader.formats.parquet.large_rows import longest_entry, most_value_bytes, uneven_lists
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk
from xloader.formats.parquet.metadata.footer import ARROW_ERRORS, Footer
from xloader.formats.parquet.metadata.nesting import field_path, join_leaves
from xloader.formats.parquet.pages.fetcher import PageFetcher
from xloader.formats.parquet.pages.guard import guard
from xloader.formats.parquet.pages.offset_index import OffsetIndex, PageSelection, offset_indexes
from xloader.runtime.blocking import check_stopped
from xloader.storage.context import ReadContext
from xloader.utils.ranges import Ranges, clip, row_count, skip_rows

Batches = Generator[pa.RecordBatch, None, None]

# Blobs are only copied, which is so quick that the Python around a chunk of the usual size would count.
BINARY_CHUNK_FACTOR = 3
# Column chunks up to this size are read from their start: finding their pages would cost as much.
SMALL_COLUMN_CHUNK = 32 << 10
SMALL_REMOTE_GROUP = 1 << 20
# A store starts on all stretches of a read at once. So many bytes may lie in those after each leaf's first.
MAX_SCATTERED_BYTES = 32 << 20
# A dictionary's longest entry may swell a chunk to this many times its usual size before that is guarded against.
MAX_CHUNK_GROWTH = 8
_MIN_GUARDED_STEP = 16


@dataclass(frozen=True)
class RowSizeHint:
    """What a read may expect of a set of columns."""

    row_bytes: int
    may_shrink: bool  # Whether fewer rows make a smaller chunk. Not so when each chunk has a whole dictionary.


def read_row_group(
    footer: Footer,
    group: int,
    ranges: Ranges,
    columns: Sequence[str],
    budget: RowSizeHint,
    context: ReadContext,
) -> Batches:
    """Yields `ranges` of `columns`, in any order of columns and as the file stores them. Raises what Arrow raises."""
    leaves = [leaf for name in columns for leaf in footer.leaves[name]]
    chunks = dict(zip(leaves, footer.chunks(group, leaves, context), strict=True))
    given, total = 0, row_count(ranges)
    with closing(PageFetcher(footer.file, context)) as fetcher:
        decoder = None
        is_declined = False
        while given < total:
            check_stopped()
            try:
                if decoder is None:
                    rest = skip_rows(ranges, given) if given else ranges
                    decoder = _Decoder(fetcher, footer, group, rest, chunks, budget, only_arrow=is_declined)
                ready = [decoder.read()]
            except DeclinedError:
                if is_declined:
                    raise pa.ArrowInvalid("its pages do not decode") from None
                decoder, is_declined = None, True
                continue
            except ARROW_ERRORS:
                fetcher.check_unchanged()  # A file that is being written again is not a damaged one.
                raise
            fetcher.check_unchanged()
            given += ready[0].num_rows
            if not decoder.rows_left:
                decoder = None
            if given == total:
                fetcher.close()
            yield ready.pop()  # A suspended read must not keep the chunk that it gave away.


class _Decoder:
    """Steps through some leaves of a row group, with a reader for the numbers, for each of blobs, and Arrow's.

    Of a remote file it may take on only the first of `ranges`, with `rows_left` rows.
    """

    def __init__(
        self,
        fetcher: PageFetcher,
        footer: Footer,
        group: int,
        ranges: Ranges,
        chunks: Mapping[int, ColumnChunk],
        budget: RowSizeHint,
        only_arrow: bool,
    ) -> None:
        self._footer, self._budget, rows = footer, budget, footer.rows(group)
        forms = {} if only_arrow else numeric_columns(fetcher, footer, chunks)
        others = [leaf for leaf in chunks if leaf not in forms]
        blobs = [leaf for leaf in others if not only_arrow and has_large_values(footer, leaf, chunks[leaf])]
        self._chunk_bytes = CHUNK_BYTES * (BINARY_CHUNK_FACTOR if blobs else 1)
        decoded = max(rows * budget.row_bytes, sum(chunk.total_uncompressed_size for chunk in chunks.values()), 1)
        self._step = -(-rows // max(1, round(decoded / self._chunk_bytes)))

        maps = {} if row_count(ranges) == rows else _maps_worth_having(fetcher, footer, group, chunks)
        room = MAX_CHUNK_GROWTH * self._chunk_bytes
        uneven = (uneven_lists(fetcher, footer, group, *each, self._step, room) for each in chunks.items())
        self._uneven = list(filter(None, uneven))
        while True:
            runs = {leaf: _runs(footer, leaf, chunks[leaf], maps.get(leaf), ranges, rows) for leaf in others}
            if not fetcher.file.remote or _scattered_bytes(runs.values()) <= MAX_SCATTERED_BYTES:
                break
            ranges = ranges[: len(ranges) // 2]
        self._ranges, self.rows_left = ranges, row_count(ranges)
        fetcher.announce([span for one in runs.values() for span in one.all_spans])
        guard(fetcher, footer, group, chunks, runs, maps, unbounded=set(others).difference(blobs))
        for leaf in set(others).difference(blobs):
            if (safe_step := self._safe_step(fetcher, leaf, chunks[leaf], runs[leaf], rows)) < self._step:
                if not only_arrow and suits_binary_reader(footer, leaf, chunks[leaf]):
                    blobs.append(leaf)
                else:
                    self._step = min(self._step, max(safe_step, _MIN_GUARDED_STEP))

        self._blobs = [
            BinaryColumnReader(fetcher, footer, leaf, chunks[leaf], runs.pop(leaf), ranges) for leaf in blobs
        ]
        self._arrow, self._apart = (
            arrow_readers(fetcher, footer, chunks, runs, ranges, self._step) if runs else ([], set())
        )
        self._apart |= {footer.paths[leaf][0] for leaf in blobs if len(field_path(footer, leaf)) > 1}
        numbers = [NumericColumnReader(fetcher, forms, chunks, maps, rows, ranges)] if forms else []
        self._readers: list[NumericColumnReader | ArrowColumnReader | BinaryColumnReader] = [
            *numbers,
            *self._arrow,
            *self._blobs,
        ]

    def read(self) -> pa.RecordBatch:
        count = self.rows_left if self.rows_left <= self._step * 5 // 4 else self._step
        if self._uneven:
            rest = skip_rows(self._ranges, row_count(self._ranges) - self.rows_left)
            stop = min(lists.stop_within(int(rest[0, 0]), 2 * self._chunk_bytes) for lists in self._uneven)
            count = min(count, row_count(clip(rest, 0, stop)))
        for blob in self._blobs:
            count = blob.fit(count, self._chunk_bytes * 5 // 4)
        for reader in self._arrow:
            reader.step = max(count, self._step)
        batch = self._join([reader.read(count) for reader in self._readers])
        self.rows_left -= count
        size = batch.get_total_buffer_size()
        if size > self._chunk_bytes * (1 + len(self._blobs)) + 2 * CHUNK_BYTES and self._budget.may_shrink:
            self._step = max(1, count * self._chunk_bytes // size)
        return batch

    def _safe_step(self, fetcher: PageFetcher, leaf: int, chunk: ColumnChunk, runs: PageSelection, rows: int) -> int:
        """How many rows are sure to be small enough, whichever entries of their dictionary they repeat."""
        room = MAX_CHUNK_GROWTH * self._chunk_bytes
        if most_value_bytes(chunk) <= room or (runs.is_mapped and not runs.dictionary):
            return rows
        if pa.types.is_dictionary(field_path(self._footer, leaf)[-1].type):
            return rows
        return room * rows // max(1, longest_entry(fetcher, self._footer, chunk) * chunk.num_values)

    def _join(self, parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        if len(parts) == 1 and not self._apart:
            return parts[0]
        fields, arrays = [], []
        leaves: dict[str, dict[int, pa.Array]] = {}
        for reader, part in zip(self._readers, parts, strict=True):
            if (name := self._footer.paths[reader.leaves[0]][0]) in self._apart:
                leaves.setdefault(name, {})[reader.leaves[0]] = part.column(0)
            else:
                fields += part.schema
                arrays += part.columns
        for name, found in leaves.items():
            fields.append(field := self._footer.schema.field(name))
            arrays.append(join_leaves(field.type, [found[leaf] for leaf in self._footer.leaves[name]]))
        return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def _maps_worth_having(
    fetcher: PageFetcher, footer: Footer, group: int, chunks: Mapping[int, ColumnChunk]
) -> dict[int, OffsetIndex]:
    if not fetcher.context.max_errors:  # Or the size of a chunk would decide how many rows a damaged page loses.
        if fetcher.file.remote and sum(chunk.total_compressed_size for chunk in chunks.values()) <= SMALL_REMOTE_GROUP:
            return {}
        chunks = {
            leaf: chunk
            for leaf, chunk in chunks.items()
            if max(chunk.total_uncompressed_size, chunk.num_values) > SMALL_COLUMN_CHUNK
        }
    return offset_indexes(fetcher, footer, group, chunks)


def _scattered_bytes(runs: Iterable[PageSelection]) -> int:
    return sum(stop - start for one in runs for start, stop in one.spans[1:])


def _runs(
    footer: Footer, leaf: int, chunk: ColumnChunk, found: OffsetIndex | None, ranges: Ranges, rows: int
) -> PageSelection:
    if found is None:
        return PageSelection.whole(chunk, rows)
    # The categories of a dictionary type, and their order, come from the dictionary page.
    return found.runs(chunk, ranges, keeps_dictionary=pa.types.is_dictionary(field_path(footer, leaf)[-1].type))
