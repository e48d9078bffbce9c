"""Keeps the rows that `balance` repeats together on disk, where they are too scattered to be read again and again."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.errors import LoaderWarning
from xloader.formats.base import LostRows
from xloader.plan.balance import Quotas
from xloader.rows import mapped_cache, shared_scratch
from xloader.rows.classes import Classes
from xloader.rows.counting import count_parts
from xloader.rows.picking import HeldRows, read_rows
from xloader.rows.scanning import parts_to_scan
from xloader.storage.context import ReadContext
from xloader.utils.ranges import bounds_of, counting_up

_PLACE = np.dtype("<u4")  # Of a row among those kept, from 1. A lost row has 0.
_MAX_ROWS = (1 << 32) - 1
# Repeats are read from the files while all that they waste comes to no more than this part of an epoch.
_TOLERATED_WASTE = 1 / 4
_BYTES_TO_JOIN = 1 << 20


class RareRows:
    """All rows of the classes that are `kept`: a place for each by class and rank, and then an Arrow stream."""

    def __init__(self, kept: NDArray[np.bool_], starts: NDArray[np.int64], content: memoryview) -> None:
        self.kept, self._starts = kept, starts
        self._places = np.frombuffer(content, _PLACE, starts[-1])
        self._rows = HeldRows(list(pa.ipc.open_stream(pa.py_buffer(content[_stream_start(starts) :]))))

    def take(
        self, classes: NDArray[np.int64], ranks: NDArray[np.int64], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch | LostRows]:
        return self._rows.take(self._places[self._starts[classes] + ranks].astype(np.int64) - 1, schema)


def gather_rare_rows(
    classes: Classes, quotas: Quotas, schema: pa.Schema, context: ReadContext, threads: int | None
) -> RareRows | None:
    """`None` if all repeats are to be read from the files. That never changes a batch."""
    columns = tuple(schema.names)
    if not quotas.repeats.any() or not (kept := _worth_keeping(classes, quotas, columns)).any():
        return None
    starts = bounds_of(quotas.rows * kept)
    key = classes.selection.cache_key(columns, "rare", columns, classes.digest, kept.tobytes(), context.verify)
    try:
        content = shared_scratch.shared(key, partial(_write, classes, kept, starts, schema, context, threads))
    except mapped_cache.NoRoomError as error:
        warnings.warn(f"balance will read its rare rows again for each copy. {error}", LoaderWarning, stacklevel=2)
        return None
    return RareRows(kept, starts, content)


def _worth_keeping(classes: Classes, quotas: Quotas, columns: tuple[str, ...]) -> NDArray[np.bool_]:
    """The classes that would waste the most reading for each row kept, as far as there is room."""
    selection, rows, repeats = classes.selection, np.maximum(quotas.rows, 1), quotas.repeats
    seek, spans = selection.seek_rows(columns), np.diff(classes.edges) @ (np.diff(classes.before, axis=0) > 0)
    cost = np.minimum(repeats, quotas.rounds) * float(seek) + repeats * np.minimum(spans / rows, seek + 1)
    waste = np.maximum(cost - 2 * repeats, 0)
    worst_first = np.argsort(-waste / rows, kind="stable")
    is_needed = np.cumsum(waste[worst_first][::-1])[::-1] > selection.rows * _TOLERATED_WASTE
    room = min(shared_scratch.room() // (selection.footprint(columns).row_bytes + _PLACE.itemsize), _MAX_ROWS)
    kept = np.zeros(len(rows), np.bool_)
    kept[worst_first[is_needed & (np.cumsum(rows[worst_first]) <= room)]] = True
    return kept


def _write(
    classes: Classes,
    kept: NDArray[np.bool_],
    starts: NDArray[np.int64],
    schema: pa.Schema,
    context: ReadContext,
    threads: int | None,
    file: IO[bytes],
) -> bool:
    selection, columns = classes.selection, tuple(schema.names)

    def read(part: tuple[int, int]) -> tuple[NDArray[np.integer], list[pa.RecordBatch | LostRows]]:
        rows = part[0] + np.flatnonzero(kept[classes.codes[slice(*part)]])
        return classes.codes[rows], list(read_rows(selection, rows, schema, context)) if len(rows) else []

    parts = parts_to_scan(selection, columns)
    results = count_parts("Gathering for balance", selection.reader, read, parts, [b - a for a, b in parts], threads)
    mapped_cache.reserve(file, _stream_start(starts), int(starts[-1]) * selection.footprint(columns).row_bytes)
    places, slots, written = np.memmap(file, _PLACE, "r+", shape=int(starts[-1])), starts[:-1].copy(), 0
    file.seek(_stream_start(starts))
    with closing(results), pa.ipc.new_stream(file, schema) as writer:
        for codes, chunks in results:
            by_class, counts = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=len(slots))
            own = HeldRows.of_chunks(chunks)[1][by_class]
            places[counting_up(slots, counts)] = np.where(own < 0, 0, written + own + 1)
            slots, written = slots + counts, written + int(np.count_nonzero(own >= 0))
            table = pa.Table.from_batches([chunk for chunk in chunks if not isinstance(chunk, LostRows)], schema)
            writer.write_table(table.combine_chunks() if table.nbytes < _BYTES_TO_JOIN else table)
    places.flush()
    return bool(written == starts[-1])  # Each run must report damage.


def _stream_start(starts: NDArray[np.int64]) -> int:
    return -(-int(starts[-1]) * _PLACE.itemsize // 64) * 64
