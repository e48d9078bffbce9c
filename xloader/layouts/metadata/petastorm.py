"""What a Petastorm store declares in its `_common_metadata`."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial

import pyarrow as pa

from xloader.errors import DataError, MissingShardError, printable
from xloader.formats.arrow_types import is_bytes, is_list
from xloader.formats.base import FormatReader
from xloader.formats.parquet import read_footer
from xloader.layouts.base import MALFORMED, Declaration, DeclaredColumn, DeclaredField
from xloader.layouts.metadata.safe_pickle import ForbiddenNameError
from xloader.layouts.metadata.unischema import read_unischema
from xloader.layouts.partitions import table_folder
from xloader.layouts.shapes import reshape, shaped_type
from xloader.layouts.side_files import find_side_file
from xloader.layouts.tensor_codecs import StoredArray, StoredImage
from xloader.storage import File
from xloader.storage.context import ReadContext

UNISCHEMA_KEY = b"dataset-toolkit.unischema.v1"
ROW_GROUPS_PER_FILE_KEY = b"dataset-toolkit.num_row_groups_per_file.v1"


def declare(reader: FormatReader, context: ReadContext) -> Declaration | None:
    fields = _read_fields(reader, context)
    if fields is None:
        return None
    declared = Declaration("petastorm", fields=fields)
    for field in fields:
        if reader.schema.get_field_index(field.name) >= 0:
            declared.columns.append(_declare_column(declared, field, reader.schema.field(field.name)))
        elif (kind := _arrow_type(field)) is not None:
            declared.partition_types[field.name] = kind
    return declared


def _read_fields(reader: FormatReader, context: ReadContext) -> tuple[DeclaredField, ...] | None:
    first = reader.files[0]
    # One file on its own is no partition of anything, so the folders above it do not speak for it.
    folder = None if first.named and len(reader.files) == 1 else table_folder(first.folder)
    side = find_side_file(first, "_common_metadata", folder)
    if side is None or (pickled := (stated := read_metadata(side, context)).get(UNISCHEMA_KEY)) is None:
        return None
    _refuse_missing(side, listed_files(side, stated), reader.files)
    remedy = "To read the columns as they are stored, move that file away."
    try:
        return read_unischema(pickled)
    except ForbiddenNameError as error:
        raise DataError(
            f"The pickled schema in {side.url} is refused: it uses {error.args[0][:200]!r}, which is no part of a "
            f"Petastorm schema. Nothing in it was run. {remedy}"
        ) from None
    except MALFORMED as error:
        raise DataError(f"The pickled schema in {side.url} is damaged ({printable(error)}). {remedy}") from None


def read_metadata(side: File, context: ReadContext) -> dict[bytes, bytes]:
    return read_footer(side, context).metadata.metadata or {}


def listed_files(side: File, metadata: Mapping[bytes, bytes]) -> list[str]:
    """The paths that a store's `_common_metadata` lists, or none if the list makes no sense."""
    try:
        names = json.loads(metadata.get(ROW_GROUPS_PER_FILE_KEY, b"{}"))
        return [posixpath.join(posixpath.dirname(side.path), name) for name in names]
    except MALFORMED:
        return []


def _refuse_missing(side: File, listed: Sequence[str], files: Sequence[File]) -> None:
    """Only below a folder that was opened. Whoever names or globs the files themselves has chosen them."""
    roots = tuple({posixpath.join(file.root, "") for file in files if file.root and not file.globbed})
    # Those of another split are there, but not among `files`.
    unread = sorted({path for path in listed if path.startswith(roots)}.difference(file.path for file in files))
    with closing(side.store.stat_each(unread)) as entries:
        for path, entry in zip(unread, entries, strict=True):
            if entry is None:
                raise MissingShardError(
                    f"{side.store.url(path)} is missing, though {side.url} lists it. Restore it. If it was removed on "
                    f"purpose, open the files that are left by a glob, such as {side.store.url(roots[0])}**/*.parquet."
                )


def _declare_column(declared: Declaration, field: DeclaredField, stored: pa.Field) -> DeclaredColumn:
    name, kind = field.name, _arrow_type(field)
    if field.codec in (None, "ScalarCodec"):
        if kind is not None and not field.shape and not stored.type.num_fields:
            return DeclaredColumn(stored.with_type(kind), (name,))
        if kind is not None and field.shape and is_list(stored.type) and field.shape.count(None) <= 1:
            rebuild = None if is_list(stored.type.value_type) else partial(reshape, shape=field.shape)
            return DeclaredColumn(stored.with_type(shaped_type(kind, field.shape)), (name,), rebuild)
    elif is_bytes(stored.type):
        if field.codec == "CompressedImageCodec":
            declared.images.append(name)
            # OpenCV writes any other type as 8 bits, so the declared one says nothing of the pixels.
            if field.dtype.kind == "u" and (image := StoredImage.if_fixed(field.dtype, field.shape, field.nullable)):
                declared.codecs[name] = image
        elif field.dtype.kind in "biufcSU":
            compressed = field.codec == "CompressedNdarrayCodec"
            declared.codecs[name] = StoredArray(
                "npz" if compressed else "npy", field.dtype, field.shape, field.nullable
            )
    return DeclaredColumn(stored, (name,))


def _arrow_type(field: DeclaredField) -> pa.DataType | None:
    """None where the stored type says more than the declared one, as for decimals and times."""
    return pa.from_numpy_dtype(field.dtype) if field.dtype.kind in "biufSU" else None
