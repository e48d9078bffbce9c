"""Cuts record batches into files, and writes again those whose schema later batches have widened."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import reduce
from itertools import chain, groupby
from operator import itemgetter

import pyarrow as pa

from xloader.errors import UsageError, did_you_mean
from xloader.formats.base import CHUNK_BYTES, Format, LostRows
from xloader.formats.registry import writable_formats
from xloader.layouts.metadata.manifest import open_written
from xloader.storage.context import ReadContext
from xloader.writing.destination import Destination, Shard, rewritten_name
from xloader.writing.inputs import empty_batch
from xloader.writing.schemas import SchemaTracker, cast_batch, common_schema, with_declared_types

SHARD_BYTES = 128 << 20  # Of the rows in memory.
_MAX_MERGED = 256  # Each batch that is held costs about a kilobyte for each column, however few its rows.


class ShardFormat:
    """A format that can be written, with a compression. `argument` names the format in errors."""

    def __init__(self, name: str, compression: str | None, argument: str) -> None:
        formats = writable_formats()
        if not isinstance(name, str) or name not in formats:
            choices = " or ".join(map(repr, formats))
            raise UsageError(f"{argument} is {name!r}, but must be {choices}.{did_you_mean(str(name), formats)}")
        self.format: Format = formats[name]
        extensions = self.format.written_extensions()
        if compression not in (None, *extensions):
            raise UsageError(f"The compression of {name} is one of {', '.join(extensions)}, not {compression!r}.")
        self.compression = compression or next(iter(extensions))
        self.extension = extensions[self.compression]


class ShardWriter:
    """Writes the shards of one destination, from any number of threads."""

    def __init__(self, destination: Destination, output: ShardFormat) -> None:
        self._destination, self._output = destination, output
        self.notes: dict[str, None] = {}

    def write(self, batches: Iterable[pa.RecordBatch], first: int, counts: Sequence[int] | None) -> list[Shard]:
        """Files numbered from `first`, of `counts` rows each, or else cut at `SHARD_BYTES` and at a new schema."""
        batches = iter(batches)
        if (head := next(batches, None)) is None:
            return []
        tracker, shards = SchemaTracker(head.schema), list[Shard]()
        fitted = _merged(map(tracker.fit, chain([head], batches)))
        for number, file in groupby(_by_size(fitted) if counts is None else _by_rows(fitted, counts), itemgetter(0)):
            name = self._destination.name_for(first + number, self._output.extension)
            shards.append(self._write_file(name, map(itemgetter(1), file)))
        return [shard._replace(seen=tracker.seen) for shard in shards]

    def unified(self, shards: Sequence[Shard]) -> list[Shard]:
        """The shards with one schema, so that other tools read them as one table. Empty ones are left out."""
        schema = shards[0].schema
        if not all(shard.schema.equals(schema) for shard in shards):
            seen = reduce(common_schema, (shard.seen for shard in shards))
            schema = reduce(with_declared_types, (shard.schema for shard in shards), seen)
        kept = [shard for shard in shards if shard.rows] or shards[:1]
        return [shard if shard.schema.equals(schema) else self._rewrite(shard, schema) for shard in kept]

    def _write_file(self, name: str, batches: Iterator[pa.RecordBatch]) -> Shard:
        head, rows = next(batches), 0

        def counted() -> Iterator[pa.RecordBatch]:
            nonlocal rows
            for batch in chain([head], batches):
                rows += batch.num_rows
                yield batch

        assert self._output.format.writer
        writer = self._output.format.writer(head.schema, self._output.compression)
        with self._destination.create(name) as file:
            writer.write(file, counted())
            size = file.tell()
        self.notes |= dict.fromkeys(writer.notes())
        return Shard(name, rows, size, head.schema, head.schema, pa.schema(writer.features))

    def _rewrite(self, shard: Shard, schema: pa.Schema) -> Shard:
        context, features = ReadContext(), dict(zip(shard.features.names, shard.features.types, strict=True))
        file = self._destination.find(shard.name)
        reader = open_written([file], self._output.format, shard.schema, features, [shard.rows], context)
        assert reader

        def batches() -> Iterator[pa.RecordBatch]:
            yield empty_batch(schema)
            for unit, rows in enumerate(reader.units.rows.tolist()):
                with closing(reader.read(unit, 0, rows, schema.names, context)) as chunks:
                    for chunk in chunks:
                        assert not isinstance(chunk, LostRows)
                        yield cast_batch(chunk.replace_schema_metadata(), schema)

        return self._write_file(rewritten_name(shard.name), batches())


def _merged(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small neighbours of one schema."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        size += (added := batch.nbytes)
        if held and (size > CHUNK_BYTES or len(held) == _MAX_MERGED or not batch.schema.equals(held[0].schema)):
            yield pa.concat_batches(held) if len(held) > 1 else held[0]
            held, size = [], added
        held.append(batch)
    yield pa.concat_batches(held) if len(held) > 1 else held[0]


def _by_size(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch with the number of its file."""
    number, size, schema = -1, 0, None
    for batch in batches:
        if schema is None or size >= SHARD_BYTES or not batch.schema.equals(schema):
            number, size, schema = number + 1, 0, batch.schema
        size += batch.nbytes
        yield number, batch


def _by_rows(batches: Iterable[pa.RecordBatch], counts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
    number, room = 0, counts[0]
    for batch in batches:
        while batch.num_rows > room:
            yield number, batch[:room]
            batch, number, room = batch[room:], number + 1, counts[number + 1]
        room -= batch.num_rows
        yield number, batch
