"""Hive partitions: columns whose values are in the names of `key=value` folders."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from xloader.columns.nested import null_mask
from xloader.errors import DataError, SchemaError, printable
from xloader.formats.arrow_types import is_bytes
from xloader.formats.base import FormatReader
from xloader.formats.casts import convert
from xloader.formats.parquet import read_footer
from xloader.storage import File
from xloader.storage.context import ReadContext

_NULL = "__HIVE_DEFAULT_PARTITION__"
_SQL_NULL = "NULL"
_OLD_DUCKDB = re.compile(r"DuckDB($| version v(0|1\.[0-4])\.)")
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
# In the order that they are tried. No writer prints a float as 1.10 or 01.5: those are versions or codes.
_INFERRED_TYPES = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"-?[0-9]+", pa.int64()),
        (r"-?([0-9]{1,15}|(0|[1-9][0-9]*)\.(0|[0-9]*[1-9])([eE][-+]?[0-9]{1,3})?)", pa.float64()),
        (r"true|false", pa.bool_()),
        (_DATE, pa.date32()),
        (_DATE + r"[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?", pa.timestamp("us")),
    )
]


def is_partition(name: str) -> bool:
    return name.find("=") > 0


def table_folder(folder: str) -> str:
    """The nearest folder, from this one up, that is no partition."""
    while is_partition(posixpath.basename(folder)):
        folder = posixpath.dirname(folder)
    return folder


def partition_texts(files: Sequence[File], requested: Collection[str] = ()) -> dict[str, list[str | None]]:
    """Each key's value for each file, from the folders below the one that holds all that the user named.

    A `requested` key may come from further up.
    """
    if not any("=" in file.path for file in files):
        return {}
    starts = {tuple((file.root or file.folder).rstrip("/").split("/")) for file in files}
    shared = len(posixpath.commonprefix(list(starts)))
    texts: dict[str, list[str | None]] = {}
    for number, file in enumerate(files):
        for depth, folder in enumerate(file.path.split("/")[:-1]):
            if is_partition(folder):
                key, _, text = map(unquote, folder.partition("="))
                if depth >= shared or key in requested:
                    if key not in texts:
                        texts[key] = [None] * len(files)
                    texts[key][number] = None if text == _NULL else text
    return texts


def partition_columns(
    texts: Mapping[str, Sequence[str | None]], files: Sequence[File], types: Mapping[str, pa.DataType], rows: int
) -> dict[str, pa.Array]:
    """The values for the first `rows` of `files`. The others, of other splits, only have a say in a guessed type."""
    columns = {}
    for key, values in texts.items():
        if _SQL_NULL in values and _means_null(values, files, types.get(key)):
            values = [None if text == _SQL_NULL else text for text in values]
        columns[key] = typed_partitions({key: values[:rows] if key in types else values}, types)[key][:rows]
    return columns


def _means_null(texts: Sequence[str | None], files: Sequence[File], kind: pa.DataType | None) -> bool:
    """Whether a folder's "NULL" is a null. Among text it may be a name, but DuckDB wrote it for a null before 1.5."""
    if kind is None:
        kind = typed_partitions({"": [text for text in texts if text != _SQL_NULL]}, {})[""].type
    if not is_bytes(kind.value_type if pa.types.is_dictionary(kind) else kind):
        return True
    try:
        writer = read_footer(files[texts.index(_SQL_NULL)], ReadContext()).metadata.created_by
    except (DataError, pa.ArrowException):
        return False
    return bool(_OLD_DUCKDB.match(writer or ""))


def files_without(key: str, files: Sequence[File]) -> list[int]:
    """The numbers of the files that lie in no folder of this key."""
    keys = ({unquote(name.partition("=")[0]) for name in file.path.split("/")[:-1] if "=" in name} for file in files)
    return [number for number, own in enumerate(keys) if key not in own]


def typed_partitions(
    texts: Mapping[str, Sequence[str | None]], types: Mapping[str, pa.DataType]
) -> dict[str, pa.Array]:
    """Parses each key's values as its type in `types`, or else as the first type that suits them all."""
    columns = {}
    for key, values in texts.items():
        column = pa.array([text and _as_utf8(text) for text in values], pa.string())
        try:
            columns[key] = convert(column, types[key]) if key in types else _infer_type(column)
        except pa.ArrowException as error:
            raise SchemaError(
                f"The folders named {key!r}=... cannot be read as {printable(types[key])}: {printable(error)}. "
                "Pass a schema= that gives this column another type."
            ) from None
    return columns


def _as_utf8(text: str) -> str:
    """A folder's name need not be UTF-8, but Arrow's text must."""
    return text.encode(errors="backslashreplace").decode()


def _infer_type(column: pa.Array) -> pa.Array:
    distinct = column.drop_null().unique()
    for pattern, kind in _INFERRED_TYPES:
        if len(distinct) and all(map(pattern.fullmatch, distinct.to_pylist())):
            if kind == pa.float64() and any(Decimal(text) != Decimal(repr(float(text))) for text in distinct.tolist()):
                continue  # A float would round it.
            try:
                # 1 and 01 are one number, but two partitions.
                if len(distinct.cast(kind).unique()) == len(distinct):
                    return column.cast(kind)
            except pa.ArrowInvalid:
                continue
    return column


class PartitionDefaults:
    """The folders' values for partitions that are stored as columns too. A file without the column takes them."""

    def __init__(self, reader: FormatReader, texts: Mapping[str, Sequence[str | None]]) -> None:
        self._files, self._stores_nulls, self.texts = reader.files, reader.stores_nulls, texts
        self._lacking = {
            name: {file for one in reader.variants if one.schema.get_field_index(name) < 0 for file in one.files}
            for name in texts
        }

    def filled(self, column: pa.Array, name: str, number: int) -> pa.Array:
        """`column`, which has rows of the file with this `number`, with the folder's value where the file has none."""
        if not column.null_count or self.texts[name][number] is None:
            return column
        # A stored null stays one: its folder may be called "NULL" or "nan".
        if self._stores_nulls and self._files[number] not in self._lacking[name]:
            return column
        both = pa.concat_arrays([column, self.value(name, number, column.type)])
        return both.take(np.where(null_mask(column), len(column), np.arange(len(column))))

    def value(self, name: str, number: int, kind: pa.DataType) -> pa.Array:
        try:
            return typed_partitions({name: [self.texts[name][number]]}, {name: kind})[name]
        except SchemaError as error:
            raise SchemaError(f"{self._files[number].url} lacks the column {name!r}. {error}") from None
