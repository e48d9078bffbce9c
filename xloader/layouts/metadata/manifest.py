"""The manifest, `_xloader.json`, which `xl.write` and `xloader convert` put beside its files."""

import base64
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from xloader.codecs import Codec
from xloader.errors import DataError, Error, MissingShardError, printable
from xloader.formats.arrow_types import is_bytes, is_list
from xloader.formats.base import Format, FormatReader, OpenOptions
from xloader.formats.registry import FORMATS
from xloader.formats.tfrecord.example_encoding import ColumnEncoding, encoding_of
from xloader.layouts.base import MALFORMED, Declaration, DeclaredColumn
from xloader.layouts.reader import LayoutReader
from xloader.layouts.shapes import parse_shape
from xloader.layouts.side_files import find_side_file
from xloader.layouts.tensor_codecs import StoredArray, StoredImage
from xloader.storage import File
from xloader.storage.context import ReadContext

VERSION = 1
# Spark, pyarrow and xloader all pass over a name that starts with an underscore.
MANIFEST_NAME = "_xloader.json"
# Stands in a folder that is written in place, from before its first file until after its manifest.
UNFINISHED_NAME = "_xloader.unfinished"
# Begins the plan of ranks that run at once. No later run can finish it.
JOB_PREFIX = "job-"
# Meanwhile, such a file lists the shards of a rank that has finished.
RECEIPT_NAME = re.compile(rf"_xloader\.(?P<plan>(?:{JOB_PREFIX})?[0-9a-f]{{16,}})\.(?P<rank>[0-9]{{5,}})\.json")
_SHARD_NAME = re.compile(r"part-[0-9]{5,}-(?:of-[0-9]{5,}|[0-9]{5,}-[0-9a-f]{8})\.(.+)")


@dataclass(frozen=True)
class Manifest:
    """The content of a manifest: the columns as they were before they were written, and each file's row count."""

    schema: pa.Schema
    rows: Mapping[str, int]  # By file name.
    features: Mapping[str, pa.DataType]  # Those that any record has, if the files are TFRecord.
    declared: Declaration
    rank: int | None = None  # Of the process that wrote the folder by itself, if that was one of several.
    plan: str | None = None  # Of the ranks that wrote it together.

    def encode(self) -> bytes:
        declared = self.declared
        stored = {
            "version": VERSION,
            "rows": self.rows,
            "columns": {field.name: str(field.type) for field in self.schema},  # For people: "schema" is what counts.
            "features": {name: str(kind) for name, kind in self.features.items()},
            "codecs": {name: _codec_entry(codec) for name, codec in declared.codecs.items()},
            "images": declared.images,
            "hidden": declared.hidden,
            "class_names": declared.class_names,
            "schema": base64.b64encode(self.schema.serialize()).decode(),
        }
        stored |= {key: value for key, value in {"rank": self.rank, "plan": self.plan}.items() if value is not None}
        return json.dumps(stored, indent=1).encode() + b"\n"


def is_shard_name(name: str) -> bool:
    """Whether xloader gives such a name to a data file."""
    match = _SHARD_NAME.fullmatch(name)
    return bool(match and any(match[1] in format.written_extensions().values() for format in FORMATS.values()))


def read_manifest(side: File, context: ReadContext) -> Manifest:
    try:
        stored = json.loads(side.read(context))
        if stored["version"] != VERSION:
            raise DataError(
                f"{side.url} has version {stored['version']!r}, but this xloader reads {VERSION}. Upgrade xloader."
            )
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["schema"], validate=True)))
        rows = {name: int(count) for name, count in stored["rows"].items()}
        if not all(0 <= count < 1 << 48 for count in rows.values()):
            raise ValueError("a file's row count is out of range")
        known = [part for field in schema for part in encoding_of(field).fields()] if stored["features"] else []
        features = {
            field.name: field.type for field in known if field.name in stored["features"] or _is_always_written(field)
        }
        declared = Declaration(
            "xloader",
            codecs={name: _codec(**entry) for name, entry in stored["codecs"].items()},
            class_names={name: tuple(map(str, names)) for name, names in stored["class_names"].items()},
            images=list(stored["images"]),
            hidden=list(stored["hidden"]),
        )
        return Manifest(schema, rows, features, declared, stored.get("rank"), stored.get("plan"))
    except (*MALFORMED, OSError, pa.ArrowException) as error:
        if isinstance(error, Error):
            raise
        raise DataError(
            f"{side.url} is not as xloader writes it ({type(error).__name__}: {printable(error)}). "
            "Restore it, or move it away to read the files as they are stored."
        ) from None


def check_written_folders(files: Sequence[File], context: ReadContext) -> None:
    """Refuses a folder that is still being written, or has lost or gained a shard. Files that are named pass."""
    folders: dict[tuple[object, str], list[File]] = {}
    for file in files:
        if not file.named and is_shard_name(file.name):
            folders.setdefault((file.store, file.folder), []).append(file)
    for (_, folder), found in folders.items():
        first, names = found[0], {file.name for file in found}
        if find_side_file(first, UNFINISHED_NAME):
            receipts = (RECEIPT_NAME.fullmatch(entry.name) for entry in first.store.children_if_allowed(folder))
            ranks: dict[str, list[int]] = {}
            for match in filter(None, receipts):
                ranks.setdefault(match["plan"], []).append(int(match["rank"]))
            listed = " and, of another run, ".join(map(str, sorted(map(sorted, ranks.values()))))
            raise MissingShardError(
                f"The write of {first.store.url(folder)} has not finished, as {UNFINISHED_NAME} shows. "
                + (f"These ranks have written their parts: {listed}. " if ranks else "")
                + "Wait until every rank has written its part of the same dataset, or write it again."
            )
        # A name that counts its set shows a gap by itself.
        if not all("-of-" in name for name in names) and (side := find_side_file(first, MANIFEST_NAME)):
            written = read_manifest(side, context).rows.keys()
            for name in sorted(names - written):
                raise DataError(
                    f"{first.store.url(posixpath.join(folder, name))} is of another write, since {MANIFEST_NAME} does "
                    "not list it. Remove it, or pass a list of the files to read."
                )
            for name in () if first.globbed else sorted(written - names):
                raise MissingShardError(
                    f"{first.store.url(posixpath.join(folder, name))} is missing, though {MANIFEST_NAME} lists it. "
                    "Restore it, or pass a list of the files to read only those."
                )


def open_converted(
    files: Sequence[File], format: Format, context: ReadContext
) -> tuple[FormatReader, Declaration] | None:
    """Opens files with their manifest's columns. None if they have none, or are read as unparsed records."""
    if not format.writer:
        return None
    folders: dict[tuple[object, str], Manifest | None] = {}

    def manifest_of(file: File) -> Manifest | None:
        if not is_shard_name(file.name):
            return None
        if (folder := (file.store, file.folder)) not in folders:
            side = find_side_file(file, MANIFEST_NAME)
            folders[folder] = read_manifest(side, context) if side else None
        manifest = folders[folder]
        return manifest if manifest and file.name in manifest.rows else None

    manifests = list(map(manifest_of, files))
    first = next(filter(None, manifests), None)
    if first is None:
        return None
    rows, features = [], dict(first.features)
    for file, manifest in zip(files, manifests, strict=True):
        if manifest is None or (manifest is not first and manifest.schema != first.schema):
            if not format.is_example_stream:  # Its files carry their own types.
                return None
            raise DataError(
                f"xloader wrote {files[manifests.index(first)].url}, but did not write {file.url} with the "
                "same columns, so their features may not mean the same. Open them as two datasets."
            )
        rows.append(manifest.rows[file.name])
        features |= manifest.features

    reader = open_written(files, format, first.schema, features, rows, context)
    return (reader, first.declared) if reader else None


def open_written(
    files: Sequence[File],
    format: Format,
    schema: pa.Schema,
    features: Mapping[str, pa.DataType],
    rows: Sequence[int],
    context: ReadContext,
) -> FormatReader | None:
    """Reads files as the `schema` that their writer was given. None if another tool has written them again."""
    if not format.is_example_stream:
        reader = format.open(files, OpenOptions(context))
        if reader.schema.names != schema.names:
            return None
        columns = [DeclaredColumn(field, (field.name,)) for field in schema]
    else:
        columns, stored = _encoded_columns(schema, features)
        reader = format.open(files, OpenOptions(context, stored, row_counts=rows))
    if reader.schema != schema or any(column.rebuild for column in columns):
        reader = LayoutReader(reader, columns, {})
    return reader


def _encoded_columns(schema: pa.Schema, features: Mapping[str, pa.DataType]) -> tuple[list[DeclaredColumn], pa.Schema]:
    columns, stored = [], []
    for field in schema:
        encoding = encoding_of(field)
        parts = [part for part in encoding.fields() if part.name in features]
        names = tuple(part.name for part in parts)
        is_direct = names == (field.name,) and _is_parsed_directly(field.type, parts[0].type)
        columns.append(DeclaredColumn(field, names, None if is_direct else partial(_rebuild, encoding, names)))
        stored += [field] if is_direct else parts
    return columns, pa.schema(stored)


def _is_parsed_directly(kind: pa.DataType, wire: pa.DataType) -> bool:
    while is_list(kind) and is_list(wire):
        kind, wire = kind.value_type, wire.value_type
    return kind == wire or is_bytes(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _rebuild(encoding: ColumnEncoding, names: Sequence[str], *parts: pa.Array) -> pa.Array:
    return encoding.read(dict(zip(names, parts, strict=True)))


def _is_always_written(feature: pa.Field) -> bool:
    return not re.search(r":nulls[0-9]+$", feature.name)


def _codec_entry(codec: Codec) -> dict[str, Any]:
    assert isinstance(codec, StoredArray | StoredImage)
    container = codec.container if isinstance(codec, StoredArray) else "image"
    return {"container": container, "dtype": codec.dtype.str, "shape": codec.shape, "nullable": codec.nullable}


def _codec(container: Any, dtype: str, shape: Any, nullable: bool) -> Codec:
    element, sizes = np.dtype(dtype), parse_shape(shape)
    if container == "image" and (image := StoredImage.if_fixed(element, sizes, bool(nullable))):
        return image
    if container in ("npy", "npz", "bytes", "zlib") and element.kind in "biufcSU":
        return StoredArray(container, element, sizes, bool(nullable))
    raise ValueError(f"no codec reads {container!r} of {dtype!r}")
