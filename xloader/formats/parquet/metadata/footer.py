"""A Parquet file's footer: what later reads need of it, and the caches that hold it."""

import hashlib
import re
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from xloader._native import footer as native
from xloader.errors import DataError, SchemaError
from xloader.formats.arrow_types import parts_of
from xloader.formats.parquet.cache import SizedCache
from xloader.formats.parquet.errors import ARROW_ERRORS, reason
from xloader.formats.parquet.metadata.column_chunk import ColumnChunk, ColumnDescriptor, column_chunks_from
from xloader.storage import File
from xloader.storage.context import ReadContext
from xloader.utils.properties import cached_property

MAGIC = b"PAR1"
ENCRYPTED_MAGIC = b"PARE"

_FIRST_READ = 64 << 10
_PARSED_GROWTH = 12  # A parsed footer against its stored size.
_FOOTER_BYTES, _GROUP_BYTES, _LEAF_BYTES = 1500, 200, 400  # What the objects here take, with what reads note in them.


class FileSchema:
    """What a footer says of the columns. The files of a dataset share one where they can, as it is slow to parse."""

    def __init__(self, reader: pq.ParquetReader, stored: bytes, digest: bytes, like: "FileSchema | None") -> None:
        self.metadata_digest = digest  # Of the key-value metadata.
        self.schema: pa.Schema = reader.schema_arrow
        self.paths: list[list[str]] = like.paths if like else reader.column_paths
        # For each column, the numbers of its leaves, and its part of the stored schema.
        self.leaves: dict[str, list[int]] = like.leaves if like else _leaves_by_column(self.paths)
        self.elements: dict[str, list[bytes]] = like.elements if like else _elements_by_column(stored, self.schema)
        self.columns: list[ColumnDescriptor] = like.columns if like else _describe_leaves(reader.metadata.schema)
        self.native_columns: dict[int, Any] = {}  # For each leaf, its `NativeColumn` or `None`.
        self.field_paths: dict[str, list[tuple[pa.Field, ...]]] = {}  # For each column, the way down to each leaf.
        self.types_key: Hashable = object()  # For caches. Those with the same columns and types share it.
        if like and like.schema.equals(self.schema):  # pandas writes other metadata for each length.
            self.native_columns, self.field_paths, self.types_key = (
                like.native_columns,
                like.field_paths,
                like.types_key,
            )
        else:
            _check_time_zones(self.schema)


def _leaves_by_column(paths: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    leaves: dict[str, list[int]] = {}
    for leaf, path in enumerate(paths):
        leaves.setdefault(path[0], []).append(leaf)
    return leaves


def _elements_by_column(stored: bytes, schema: pa.Schema) -> dict[str, list[bytes]]:
    columns: list[list[bytes]] = []
    due = 0
    for element, children in native.schema_elements(stored)[1:]:
        if not due:
            columns.append([])
        columns[-1].append(element)
        due = max(due - 1, 0) + max(children, 0)
    return dict(zip(schema.names, columns, strict=False))


def _check_time_zones(schema: pa.Schema) -> None:
    """pyarrow decodes a zone's name only when asked for it, and would raise at damage far from the file."""
    for kind in schema.types:
        for stamp in filter(pa.types.is_timestamp, parts_of(kind)):
            _ = stamp.tz


def _describe_leaves(stored: pq.ParquetSchema) -> list[ColumnDescriptor]:
    return [ColumnDescriptor._make(getattr(column, name) for name in ColumnDescriptor._fields) for column in stored]


class Footer:
    """A file's schema and row groups, and what reads have learnt of its pages.

    Raises `ValueError` or one of `ARROW_ERRORS` at damage. Footers of one `dataset` may share their `FileSchema`, and
    do not hold their stored bytes. Those are cached apart, and once evicted, a row group's part is read on its own.
    """

    def __init__(self, file: File, stored: bytes, dataset: Hashable | None) -> None:
        view = native.FooterView(stored)
        self.file, self.size = file, len(stored)
        self.key: Hashable = object()  # For the caches of what is found in this file.
        self._stored: bytes | None = stored
        self._row_groups = np.frombuffer(view.row_groups(), np.int64).reshape(-1, 4)
        self.created_by = view.created_by()
        self.weight = _FOOTER_BYTES + _GROUP_BYTES * len(self._row_groups) + len(self.created_by)
        schema, key_values = view.schema(), view.key_value_metadata()
        key, digest = (dataset, schema), hashlib.blake2b(key_values, digest_size=16).digest()
        shared = None if dataset is None else _file_schemas.get(key)
        if shared is None or shared.metadata_digest != digest:
            shared = _file_schemas[key] = FileSchema(parse_footer(stored), schema, digest, shared)
            self.weight += len(key_values) + _LEAF_BYTES * len(shared.paths)
        self._file_schema = shared  # It is shared only while some footer holds it.
        self.schema, self.paths, self.leaves, self.columns = shared.schema, shared.paths, shared.leaves, shared.columns
        self.elements, self.field_paths, self.types_key = shared.elements, shared.field_paths, shared.types_key
        self.native_columns = shared.native_columns
        self.page_sizes: dict[int, int] = {}  # For some leaves, the size of a usual page.
        self.headers_checked: dict[int, int] = {}  # For each row group, a bit for each leaf whose headers are sound.
        self.has_checksums: dict[int, bool] = {}  # For each row group that has been looked at.
        if (stated := view.num_rows()) != sum(self._row_groups[:, 0].tolist()):
            self._confirm_counts(stated)
        if dataset is not None:
            self._stored = None
            footer_bytes_cache.put(self.key, stored)

    @property
    def row_groups(self) -> list[tuple[int, int]]:
        """Each row group's rows, and its bytes before compression."""
        return [(rows, size) for rows, size in self._row_groups[:, :2].tolist()]

    @property
    def metadata(self) -> pq.FileMetaData:
        """The whole footer, as Arrow parses it. Raises one of `ARROW_ERRORS` at what `FooterView` let pass."""
        return _parsed_cache.get(self.key, lambda: (parse_footer(self.stored()).metadata, self.size))[0]

    @cached_property
    def may_understate_chunks(self) -> bool:
        """parquet-mr before 1.2.9 left the header of a dictionary page out of its chunk's size."""
        found = re.match(rb"parquet-mr(?: version (\d{1,9})\.(\d{1,9})\.(\d{1,9}))?", self.created_by)
        return bool(found and tuple(map(int, found.groups(b"0"))) < (1, 2, 9))

    def stored(self) -> bytes:
        return self._stored or footer_bytes_cache.get(self.key, lambda: self._read(0, self.size, ReadContext()))

    def rows(self, group: int) -> int:
        return int(self._row_groups[group, 0])

    def chunks(self, group: int, leaves: Sequence[int], context: ReadContext | None = None) -> list[ColumnChunk]:
        """The column chunks of some leaves in a row group. Raises one of `ARROW_ERRORS` if one is damaged."""
        rows, _, start, stop = self._row_groups[group].tolist()
        if whole := self._stored or footer_bytes_cache.find(self.key):
            stored = whole[start:stop]
        else:
            stored = footer_bytes_cache.get(
                (self.key, group), lambda: self._read(start, stop, context or ReadContext())
            )
        columns = [self.columns[leaf] for leaf in leaves]
        levels = [
            (leaf, column.max_repetition_level, column.max_definition_level)
            for leaf, column in zip(leaves, columns, strict=True)
        ]
        try:
            chunks = column_chunks_from(native.column_chunks(stored, rows, levels))
        except ValueError as error:
            raise pa.ArrowInvalid(error) from None
        if [chunk.physical_type for chunk in chunks] != [column.physical_type for column in columns]:
            raise pa.ArrowInvalid("the footer gives a column two different types")
        return chunks

    def _confirm_counts(self, stated: int) -> None:
        """Some writers state a wrong total. But a wrong count in a row group would lose rows, and a read cannot tell
        how many. A column without lists has a value for each row.
        """
        flat = [leaf for leaf, column in enumerate(self.columns) if not column.max_repetition_level]
        if stated and not flat:
            raise ValueError(f"its row groups do not add up to its {stated:,} rows")
        for group, (rows, _) in enumerate(self.row_groups):
            if rows:
                self.chunks(group, flat[:1])

    def _read(self, start: int, stop: int, context: ReadContext) -> bytes:
        first = self.file.size - 8 - self.size
        context.count_bytes(stop - start)
        return self.file.read(context, first + start, first + stop)


_file_schemas: weakref.WeakValueDictionary[Hashable, FileSchema] = weakref.WeakValueDictionary()
footer_cache: SizedCache[Footer] = SizedCache(48 << 20, lambda footer: footer.weight)
footer_bytes_cache: SizedCache[bytes] = SizedCache(16 << 20, len)
_parsed_cache: SizedCache[tuple[pq.FileMetaData, int]] = SizedCache(8 << 20, lambda entry: _PARSED_GROWTH * entry[1])


def parse_footer(stored: bytes) -> pq.ParquetReader:
    return open_reader(pa.BufferReader(b"".join([MAGIC, stored, len(stored).to_bytes(4, "little"), MAGIC])))


def open_reader(file: pa.NativeFile, metadata: pq.FileMetaData | None = None, **options: object) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    # In nanoseconds, INT96 dates such as 9999-12-31 overflow without a word.
    reader.open(file, metadata=metadata, pre_buffer=False, coerce_int96_timestamp_unit="us", **options)
    return reader


def read_footer(file: File, context: ReadContext, dataset: Hashable | None = None) -> Footer:
    def damaged(how: str) -> DataError:
        return DataError(f"{file.url} is not a whole Parquet file: {how}. Copy or write it again, or remove it.")

    tail = file.read(context, max(0, file.size - _FIRST_READ))
    if tail.endswith(ENCRYPTED_MAGIC):
        raise DataError(f"{file.url} is an encrypted Parquet file, which cannot be read. Write a decrypted copy.")
    if len(tail) < 12 or not tail.endswith(MAGIC):
        raise damaged(f"it ends at byte {file.size:,} without a footer, so it is cut short or was never Parquet")
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if length > file.size - len(MAGIC):
        raise damaged(f"its footer claims {length:,} of its {file.size:,} bytes")
    if length > len(tail):
        tail = file.read(context, file.size - length, file.size - len(tail)) + tail
    context.count_bytes(length)
    try:
        return Footer(file, tail[-length:-8], dataset)
    except (ValueError, *ARROW_ERRORS) as error:
        if "too deeply nested" in str(error):
            raise SchemaError(
                f"{file.url} has a column nested deeper than pyarrow reads, whatever xloader.limits.nesting allows. "
                "Write it again with a flatter schema."
            ) from error
        if isinstance(error, pa.ArrowNotImplementedError):
            raise SchemaError(
                f"{file.url} has a column of a type that pyarrow {pa.__version__} cannot read ({reason(error)}). "
                "Write it again with that column cast to another type, or left out."
            ) from error
        raise damaged(f"its footer, from byte {file.size - length:,}, cannot be read ({reason(error)})") from error


def cached_footer(dataset: Hashable, file: File, context: ReadContext) -> Footer:
    return footer_cache.get((dataset, file), lambda: read_footer(file, context, dataset))
