"""Writes one shard in each format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import BinaryIO, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import gzip_ng

from xloader.errors import SchemaError, printable
from xloader.formats.tfrecord import encode_examples
from xloader.formats.tfrecord.example_encoding import spelling_of
from xloader.formats.unify import is_bytes, parts_of

# A shuffle draws on many row groups at once, and reads each from its start, a page of each column at a time.
ROW_GROUP_BYTES = 8 << 20
_PAGE_BYTES = 256 << 10
_GZIP_LEVEL = 3


class Writer(ABC):
    """Refuses a column that the format cannot hold before anything is written. `write` runs on several threads."""

    compressions: ClassVar[tuple[str, ...]]  # The first is the default.
    extension: str

    def __init__(self, schema: pa.Schema, compression: str) -> None:
        self.schema = schema
        self.compression = compression
        self.features: dict[str, pa.DataType] = {}

    @abstractmethod
    def write(self, file: BinaryIO, chunks: Iterable[pa.RecordBatch]) -> None: ...

    @abstractmethod
    def notes(self) -> Iterator[str]:
        """What those who read the files with other tools should know."""


class ParquetWriter(Writer):
    compressions = ("snappy", "zstd", "gzip", "none")
    extension = "parquet"

    def __init__(self, schema: pa.Schema, compression: str) -> None:
        super().__init__(schema, compression)
        for field in schema:
            try:
                pq.write_table(pa.schema([field]).empty_table(), pa.MockOutputStream())
            except pa.ArrowException as error:
                raise SchemaError(
                    f"Column {field.name!r} does not fit Parquet ({printable(error)}). Leave it out of columns=."
                ) from None

    def write(self, file: BinaryIO, chunks: Iterable[pa.RecordBatch]) -> None:
        groups = self._row_groups(chunks)
        first = next(groups, self.schema.empty_table())
        # A page is cut only between batches, so large values need short ones.
        largest = max((column.nbytes for column in first.columns if _has_bytes(column.type)), default=0)
        with pq.ParquetWriter(
            file,
            self.schema,
            compression=self.compression,
            data_page_size=_PAGE_BYTES,
            dictionary_pagesize_limit=_PAGE_BYTES,
            write_batch_size=max(1, min(1024, _PAGE_BYTES * first.num_rows // max(1, largest))),
            write_page_checksum=True,
        ) as writer:
            for group in chain([first], groups):
                writer.write_table(group, max(1, group.num_rows))

    def _row_groups(self, chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        held, size = [], 0
        for chunk in chunks:
            held.append(chunk)
            size += chunk.nbytes
            if size >= ROW_GROUP_BYTES:
                yield pa.Table.from_batches(held)
                held, size = [], 0
        if held:
            yield pa.Table.from_batches(held)

    def notes(self) -> Iterator[str]:
        def is_beyond_spark(kind: pa.DataType) -> bool:
            is_fine = pa.types.is_timestamp(kind) and kind.unit == "ns"
            return is_fine or pa.types.is_time(kind) or kind == pa.float16()

        for field in self.schema:
            if kind := next(filter(is_beyond_spark, parts_of(field.type)), None):
                yield f"Spark has no type for {kind}, which {field.name!r} holds."


class TFRecordWriter(Writer):
    compressions = ("none", "gzip")

    def __init__(self, schema: pa.Schema, compression: str) -> None:
        super().__init__(schema, compression)
        self.extension = "tfrecord.gz" if compression == "gzip" else "tfrecord"
        self._spellings = [spelling_of(field) for field in schema]
        owners: dict[str, str] = {}
        for spelling in self._spellings:
            for feature in spelling.fields():
                if feature.name in owners:
                    raise SchemaError(
                        f"Columns {owners[feature.name]!r} and {spelling.key!r} would both be written as the feature "
                        f"{feature.name!r}. Leave one out of columns=."
                    )
                owners[feature.name] = spelling.key
        self._spell(pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema))

    def write(self, file: BinaryIO, chunks: Iterable[pa.RecordBatch]) -> None:
        zipped = self.compression == "gzip"
        with gzip_ng.GzipNGFile("", "wb", _GZIP_LEVEL, file, mtime=0) if zipped else nullcontext(file) as stream:
            for chunk in chunks:
                stream.write(encode_examples(self._spell(chunk)))

    def _spell(self, chunk: pa.RecordBatch) -> pa.RecordBatch:
        features: dict[str, pa.Array] = {}
        for spelling, column in zip(self._spellings, chunk.columns, strict=True):
            features |= spelling.write(column)
        self.features |= {name: values.type for name, values in features.items()}
        return pa.record_batch(features)

    def notes(self) -> Iterator[str]:
        if bits := [name for name in sorted(self.features) if name.endswith(":float64")]:
            yield (
                f"An Example has no float64, so {bits[0]!r}{f' and {len(bits) - 1} more' * (len(bits) > 1)} got the "
                "bits, as int64. xloader restores them, as does tf.bitcast. Pass float32=True to round instead."
            )


def _has_bytes(kind: pa.DataType) -> bool:
    return any(map(is_bytes, parts_of(kind)))


WRITERS: dict[str, type[Writer]] = {"parquet": ParquetWriter, "tfrecord": TFRecordWriter}
