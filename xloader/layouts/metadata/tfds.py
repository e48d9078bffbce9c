"""What TensorFlow Datasets declares in `dataset_info.json` and `features.json`."""

import json
import posixpath
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from xloader.columns.nested import list_parts
from xloader.errors import DataError, Error, LoaderWarning, UsageError, printable
from xloader.formats.arrow_types import is_list
from xloader.formats.base import Format, FormatReader, OpenOptions
from xloader.formats.tfrecord import TFRECORD
from xloader.layouts.base import MALFORMED, Declaration, DeclaredColumn
from xloader.layouts.metadata.tfds_features import LeafFeature, leaves
from xloader.layouts.shapes import Shape, reshape, shaped_type
from xloader.layouts.side_files import find_side_file
from xloader.layouts.tensor_codecs import StoredArray, StoredImage
from xloader.storage import File
from xloader.storage.base import suppress_refusals
from xloader.storage.context import ReadContext
from xloader.utils.ranges import bounds_of

Result = TypeVar("Result")

_INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FORMATS = ("tfrecord", "parquet", "array_record", "riegeli")
_NAME = re.compile(r"\.tfrecord-[0-9]{5}")
_MAX_TEMPLATE_FOLDERS = 3
_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()  # noqa: SIM905


@dataclass(frozen=True)
class TfdsShard:
    """A file that `dataset_info.json` lists."""

    split: str
    rows: int | None
    folder: str  # Where its metadata is.
    format: str  # As its path spells it, if at all.

    def is_expected(self, path: str, found: File) -> bool:
        """Whether this shard should have been listed with `found`: in its format, and below the same folder."""
        return self.format in found.path[len(self.folder) :] and path.startswith(posixpath.join(found.root or "", ""))


@dataclass(frozen=True)
class TfdsFeatures:
    """What `features.json` says: the declared columns, and the Example features that hold them."""

    declared: Declaration
    stored: pa.Schema
    complete: bool  # False if a feature is of a class of the user's own, whose keys only the records show.


def without_second_format(files: Sequence[File]) -> Sequence[File]:
    """Leaves out Parquet copies of TFRecord shards, in which TFDS keeps the same Examples, unparsed."""
    if not any(file.name == _INFO for file in files):
        return files
    paths = {file.path for file in files}
    twins = (posixpath.join(one.folder, one.name.replace(".parquet-", ".tfrecord-")) for one in files)
    return [file for file, twin in zip(files, twins, strict=True) if twin == file.path or twin not in paths]


def find_shards(files: Sequence[File], context: ReadContext) -> tuple[list[TfdsShard | None] | None, dict[str, str]]:
    """What the metadata says of each file, or None if it is no TFDS dataset. Then what is missing from each split."""
    known: dict[tuple[object, str], dict[str, TfdsShard]] = {}
    versions: dict[tuple[object, str | None], str] = {}
    for file in files:
        if (place := (file.store, file.folder)) in known:
            continue
        known[place] = listed = listed_shards(file, context)
        if not any(known.values()):
            return None, {}
        folder = next((shard.folder for shard in listed.values()), None)
        if folder and file.root and (first := versions.setdefault((file.store, file.root), folder)) != folder:
            raise UsageError(
                f"{file.store.url(file.root)} holds several TFDS datasets, configurations or versions, such as "
                f"{file.store.url(first)} and {file.store.url(folder)}. Open one of those folders."
            )
    shards = [known[file.store, file.folder].get(file.path) for file in files]
    if not any(shards):
        example = posixpath.basename(next(path for listed in known.values() for path in listed))
        problem = f"The {_INFO} beside {files[0].url} lists none of these files, only names such as {example!r}."
        if not all(file.named for file in files):
            raise DataError(f"{problem} Give them their names back, or pass a list of them to read them as stored.")
        warnings.warn(f"{problem} They are read as they are stored.", LoaderWarning, stacklevel=2)
        return None, {}
    return shards, _incomplete(files, known)


def _incomplete(files: Sequence[File], known: Mapping[tuple[object, str], Mapping[str, TfdsShard]]) -> dict[str, str]:
    """The message for each split that lacks a shard. Names need not count the shards, so only the metadata tells."""
    present, found = {file.path for file in files}, {}
    whole = {(file.store, file.folder): file for file in files if file.root and not file.globbed}
    for place, file in whole.items():
        for path, shard in known[place].items():
            if shard.is_expected(path, file) and path not in present and shard.split not in found:
                found[shard.split] = (
                    f"{file.store.url(path)} is missing, though {_INFO} lists it. "
                    "Restore it, or pass a list of the files to read only those."
                )
    return found


def listed_shards(file: File, context: ReadContext) -> dict[str, TfdsShard]:
    """By path, the files that the metadata of `file` lists. A template with folders puts that further up."""

    def listed_in(folder: str) -> dict[str, TfdsShard]:
        return _parse(find_side_file(file, _INFO, folder), lambda info: dict(_shards(info, folder)), context) or {}

    folder = file.folder
    if listed := listed_in(folder):
        return listed
    for _ in range(_MAX_TEMPLATE_FOLDERS):
        # Each look may be a request, so it leaves the folder that was opened only for a name like TFDS's.
        if len(folder := posixpath.dirname(folder)) < len(file.root or file.path) and not _NAME.search(file.name):
            break
        with suppress_refusals():
            if file.path in (listed := listed_in(folder)):
                return listed
    return {}


def _shards(info: Any, folder: str) -> Iterator[tuple[str, TfdsShard]]:
    splits = info.get("splits") if isinstance(info, dict) else None
    # Hugging Face writes a file of the same name, whose splits are a dict.
    for split in splits if isinstance(splits, list) else ():
        lengths = [int(length) for length in split.get("shardLengths", ())]
        if not all(0 <= length < 1 << 48 for length in lengths):
            raise ValueError("a shard's length is out of range")
        total = len(lengths) or min(int(split.get("numShards", 0)), 99_999)
        formats = [info.get("fileFormat") or "tfrecord", *info.get("alternativeFileFormats", ())]
        for format, index in product(filter(formats.__contains__, _FORMATS), range(total)):
            name = split.get("filepathTemplate") or _TEMPLATE
            for variable, value in {
                "DATASET": info["name"],
                "SPLIT": split["name"],
                "FILEFORMAT": format,
                "SHARD_X_OF_Y": "{SHARD_INDEX}-of-{NUM_SHARDS}",
                "SHARD_INDEX": f"{index:0{max(5, len(str(total)))}}",
                "NUM_SHARDS": f"{total:05}",
            }.items():
                name = name.replace(f"{{{variable}}}", value)
            own_format = format if "{FILEFORMAT}" in (split.get("filepathTemplate") or _TEMPLATE) else ""
            shard = TfdsShard(split["name"], lengths[index] if lengths else None, folder, own_format)
            yield posixpath.join(folder, name), shard


def open_shards(
    files: Sequence[File], shards: Sequence[TfdsShard | None], format: Format, options: OpenOptions
) -> tuple[FormatReader, Declaration]:
    """Opens TFRecord files with the features and the row counts that the metadata states."""
    parse = format is TFRECORD
    declared, stored, counts = Declaration("tfds"), options.schema, None
    listed = next(filter(None, shards), None)
    features = read_features(files[0], listed.folder, options.context) if listed and parse else None
    if features:
        declared = features.declared
        made = {column.field.name for column in declared.columns} | set(features.stored.names)
        stored = pa.schema([*features.stored, *(field for field in stored or () if field.name not in made)])
    if not parse or (features and features.complete):
        counts = [shard.rows for shard in shards if shard and shard.rows is not None]
    counts = counts if counts and len(counts) == len(files) else None
    return format.open(files, replace(options, schema=stored, row_counts=counts)), declared


def read_features(file: File, folder: str, context: ReadContext) -> TfdsFeatures | None:
    """The features in `folder`, which holds the metadata of `file`, or None if it has none."""
    found = _parse(find_side_file(file, "features.json", folder), lambda node: list(leaves(node)), context)
    if found is None:
        return None
    declared, stored = Declaration("tfds"), []
    known = [leaf for leaf in found if leaf.path and _is_known(leaf)]
    for leaf in known:
        stored += _declare_leaf(declared, leaf)
        if leaf.kind == "label":
            name = "-".join(part.replace("/", ".") for part in leaf.path)
            side = find_side_file(file, f"{name}.labels.txt", folder)
            if side and (names := _class_names(side, context)):
                declared.class_names[leaf.key] = names
    return TfdsFeatures(declared, pa.schema(stored), len(known) == len(found))


def _class_names(side: File, context: ReadContext) -> tuple[str, ...]:
    try:
        return tuple(name for line in side.read(context).splitlines() if (name := line.decode("utf-8-sig").strip()))
    except UnicodeDecodeError:
        warnings.warn(f"{side.url} is not UTF-8, so its class names are left out.", LoaderWarning, stacklevel=2)
        return ()


def _parse(side: File | None, parse: Callable[[Any], Result], context: ReadContext) -> Result | None:
    if side is None:
        return None
    try:
        return parse(json.loads(side.read(context)))
    except MALFORMED as error:
        if isinstance(error, Error):
            raise
        raise DataError(
            f"{side.url} is not as TFDS writes it ({type(error).__name__}: {printable(error)}). "
            "Restore it, or move it away to read the records as they are stored."
        ) from None


def _is_known(leaf: LeafFeature) -> bool:
    if leaf.kind != "tensor":
        return leaf.kind != "unknown"
    if leaf.encoding in ("bytes", "zlib"):
        return leaf.dtype in _NUMBERS
    outer = leaf.sequences if len(leaf.sequences) < 2 else (None,)
    is_plain = leaf.encoding == "none" and leaf.dtype in (*_NUMBERS, "bfloat16", "string")
    return is_plain and (*outer, *leaf.shape).count(None) <= 1


def _declare_leaf(declared: Declaration, leaf: LeafFeature) -> list[pa.Field]:
    """Adds the leaf's column, and returns the features that hold it."""
    key, shape = leaf.key, leaf.shape
    item, wire = pa.string() if leaf.kind == "text" else pa.binary(), pa.binary()
    if leaf.kind == "image":
        declared.images.append(key)
        if leaf.dtype in _NUMBERS and (image := StoredImage.if_fixed(np.dtype(leaf.dtype), shape)):
            declared.codecs[key] = image
        shape = ()
    elif leaf.encoding != "none":
        zipped = leaf.encoding == "zlib"
        declared.codecs[key] = StoredArray("zlib" if zipped else "bytes", np.dtype(leaf.dtype), shape, leaf.optional)
        if shape.count(None) > 1:
            return _declare_dynamic(declared, leaf)
        shape = ()
    elif leaf.dtype in (*_NUMBERS, "bfloat16"):
        item = pa.type_for_alias(leaf.dtype.replace("bfloat16", "float32"))
        wire = pa.float32() if pa.types.is_floating(item) else pa.int64()
    stored = _stored_fields(key, wire, leaf.sequences, shape)
    rebuild = partial(_nest, sequences=leaf.sequences, shape=shape, unsigned=item == pa.uint64())
    field = pa.field(key, shaped_type(item, (*leaf.sequences, *shape)))
    declared.columns.append(DeclaredColumn(field, tuple(part.name for part in stored), rebuild))
    return stored


def _declare_dynamic(declared: Declaration, leaf: LeafFeature) -> list[pa.Field]:
    """An encoded tensor with several unknown dimensions has its shape beside it. The two become one struct."""
    rank = len(leaf.shape)
    stored = _stored_fields(f"{leaf.key}/value", pa.binary(), leaf.sequences, ())
    stored += _stored_fields(f"{leaf.key}/shape", pa.int64(), leaf.sequences, (rank,))
    kind = shaped_type(pa.struct({"value": pa.binary(), "shape": pa.list_(pa.int64(), rank)}), leaf.sequences)
    rebuild = partial(_nest_pairs, sequences=leaf.sequences, rank=rank)
    declared.columns.append(DeclaredColumn(pa.field(leaf.key, kind), tuple(part.name for part in stored), rebuild))
    return stored


def _stored_fields(key: str, wire: pa.DataType, sequences: Shape, shape: Shape) -> list[pa.Field]:
    if len(sequences) < 2:
        return [pa.field(key, pa.list_(wire) if sequences or shape else wire)]
    lengths = (f"{key}/ragged_row_lengths_{level}" for level in range(len(sequences) - 1))
    return [pa.field(f"{key}/ragged_flat_values", pa.list_(wire))] + [
        pa.field(name, pa.list_(pa.int64())) for name in lengths
    ]


def _nest(flat: pa.Array, *lengths: pa.Array, sequences: Shape, shape: Shape, unsigned: bool = False) -> pa.Array:
    if unsigned:
        flat = flat.view(pa.list_(pa.uint64()) if is_list(flat.type) else pa.uint64())
    if not lengths:
        return reshape(flat, (*sequences, *shape)) if sequences or shape else flat
    items, bounds = list_parts(reshape(flat, (None, *shape)))
    for level in reversed(lengths):
        counts, inner_bounds = list_parts(level)
        offsets = bounds_of(counts.to_numpy())
        if (np.diff(offsets) < 0).any() or offsets.min() < 0 or not np.array_equal(offsets[inner_bounds], bounds):
            raise ValueError("its row lengths do not add up to its values")
        items, bounds = pa.LargeListArray.from_arrays(offsets, items), inner_bounds
    return pa.LargeListArray.from_arrays(bounds, items)


def _nest_pairs(*parts: pa.Array, sequences: Shape, rank: int) -> pa.Array:
    half = len(parts) // 2
    values = _nest(*parts[:half], sequences=sequences, shape=())
    return _pair(values, _nest(*parts[half:], sequences=sequences, shape=(rank,)))


def _pair(values: pa.Array, shapes: pa.Array) -> pa.Array:
    if not is_list(values.type):
        return pa.StructArray.from_arrays([values, shapes], ["value", "shape"], mask=values.is_null())
    (values, offsets), (shapes, others) = list_parts(values), list_parts(shapes)
    if not np.array_equal(offsets, others):
        raise ValueError("it has not one shape for each value")
    return pa.LargeListArray.from_arrays(offsets, _pair(values, shapes))
