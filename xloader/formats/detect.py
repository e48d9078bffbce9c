"""Tells data files from side files, and their format, by content."""

import posixpath
import re
from collections.abc import Sequence

from xloader.errors import DataError, PathError, UsageError, did_you_mean
from xloader.formats import tfrecord
from xloader.formats.foreign import refuse_compressed, refuse_foreign
from xloader.formats.parquet.metadata.footer import ENCRYPTED_MAGIC, MAGIC
from xloader.formats.tfrecord.compression import HEAD_BYTES
from xloader.storage import File, map_files
from xloader.storage.context import ReadContext
from xloader.storage.paths.duplicates import refuse_duplicates

FORMATS = ("parquet", "tfrecord", "records")
FORMAT_TITLES = {"parquet": "Parquet", "tfrecord": "TFRecord", "records": "TFRecord (unparsed)"}

_TITLES = {"parquet": "Parquet", "tfrecord": "TFRecord"}
_EXTENSIONS = {"parquet": "parquet", "parq": "parquet", "pq": "parquet"} | dict.fromkeys(
    ("tfrecord", "tfrecords", "tfrec", "tfr"), "tfrecord"
)
_POINTER_SIZES = range(126, 140)
_COMPRESSION = re.compile(r"\.(gz|gzip|z|zz|zlib|zst|zstd|bz2|xz|lz4|snappy)$")
_OTHER_COMPRESSION = re.compile(r"\.(zst|zstd|bz2|xz|lz4|snappy|parquet\.gz(ip)?)$")
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+$")
_INDEX_FOLDER = re.compile(r"idx|index|indices", re.IGNORECASE)
_TEXT_INDEX = re.compile(rb"0 [0-9]+\r?\n([0-9]+ [0-9]+\r?\n)*[0-9 \r]*")
_TFDS_SHARD = re.compile(r"\.(array_record|riegeli)-[0-9]+")
_SERIAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,}|[0-9]+")


def detect(files: Sequence[File], format: str | None, context: ReadContext) -> tuple[str, list[File]]:
    """The format, "parquet" or "tfrecord", and the files meant to be in it.

    A file that should be data but is not stays in the list, so that its format's reader says what is wrong with it.
    """
    if format is not None and format not in FORMATS:
        hint = did_you_mean(str(format), FORMATS)
        raise UsageError(f"format is {format!r}, but must be one of {', '.join(map(repr, FORMATS))}.{hint}")
    found = _sniff_all(files, context)
    chosen = _choose(files, found, "tfrecord" if format == "records" else format, context)
    names = [file.name for file, kind in zip(files, found, strict=True) if kind == chosen]
    patterns, extensions = set(map(_pattern, names)), set(map(_extension, names)) - {""}
    series = {_lettered(name) for name in names if "." not in name}

    def belongs(file: File, kind: str | None) -> bool:
        if kind is not None:
            if kind != chosen and file.named:
                raise DataError(f"{file.url} is a {_TITLES[kind]} file, but format={format!r}. Leave out format=.")
            return kind == chosen
        alike = _extension(file.name) in extensions or _pattern(file.name) in patterns
        is_like_data = alike or _lettered(file.name) in series or _by_name(file) == chosen
        return file.named or (is_like_data and not _is_text_index(file, context))

    kept = [file for file, kind in zip(files, found, strict=True) if belongs(file, kind)]
    _check_each_entry(files, kept, _TITLES[chosen])
    return chosen, kept


def check_contents(files: Sequence[File], context: ReadContext) -> None:
    """Refuses a stand-in for a data file, and what seems to be a second copy of one."""
    for file in files:
        if file.size in _POINTER_SIZES and file.read(context).startswith(b"version https://git-lfs."):
            raise DataError(f"{file.url} is only a Git LFS pointer to the data. Run `git lfs pull` in its repository.")
    for file in {_extension(file.name): file for file in files if _OTHER_COMPRESSION.search(file.name)}.values():
        if not tfrecord.sniff(head := file.read(context, 0, HEAD_BYTES)):
            refuse_compressed(file.url, head)
    refuse_duplicates(files, context)


def _sniff_all(files: Sequence[File], context: ReadContext) -> list[str | None]:
    def sniff(file: File) -> str | None:
        head = file.read(context, 0, HEAD_BYTES)
        # With zeros after them, the same four bytes would be the length of a record.
        if head.startswith((MAGIC, ENCRYPTED_MAGIC)) and head[4:8] != bytes(4):
            return "parquet"
        return "tfrecord" if head and tfrecord.sniff(head) else None

    # Each look at a remote file is a request, so there the first of each pattern of names answers for the rest.
    keys = [
        (_pattern(file.name), _in_index_folder(file)) if file.remote and file.size else place
        for place, file in enumerate(files)
    ]
    firsts = dict(zip(reversed(keys), reversed(files), strict=True))
    answers = dict(zip(firsts, map_files(sniff, list(firsts.values())), strict=True))
    found = [answers[key] for key in keys]
    unsure = [place for place, key in enumerate(keys) if found[place] is None and files[place] is not firsts[key]]
    for place, kind in zip(unsure, map_files(sniff, [files[place] for place in unsure]), strict=True):
        found[place] = kind
    return found


def _in_index_folder(file: File) -> bool:
    return bool(_INDEX_FOLDER.search(posixpath.dirname(file.path)[len(file.root or "") :]))


def _is_text_index(file: File, context: ReadContext) -> bool:
    """DALI's index of a TFRecord file, often named just like it, has a line with each record's offset and size."""
    return bool(_TEXT_INDEX.fullmatch(file.read(context, 0, HEAD_BYTES))) if file.size else _in_index_folder(file)


def _choose(files: Sequence[File], found: Sequence[str | None], wanted: str | None, context: ReadContext) -> str:
    if wanted:
        return wanted
    examples = {kind: file for file, kind in zip(reversed(files), reversed(found), strict=True) if kind}
    if len(examples) > 1:
        raise DataError(
            f"{examples['parquet'].url} is Parquet but {examples['tfrecord'].url} is TFRecord, and a dataset has one "
            "format. Narrow the paths, or pass format='parquet' or format='tfrecord' to pick one kind from a folder."
        )
    if kind := next(iter(examples), None) or next(filter(None, map(_by_name, files)), None):
        return kind
    named = [file for file in files if file.named]
    if named and not any(file.size for file in named):
        return "tfrecord"  # The one format in which a file may be empty.
    if named:
        junk = next(file for file in named if file.size)
        refuse_foreign(junk.url, junk.read(context, 0, HEAD_BYTES))
        raise DataError(
            f"{junk.url} is neither Parquet nor TFRecord (plain, gzip or zlib), or its first bytes are damaged."
        )
    for file in files:
        if other := _TFDS_SHARD.search(file.name):
            raise DataError(
                f"{file.url} is in TFDS's {other[1]} format, which is not read. Prepare the dataset with "
                "file_format='tfrecord', or add that format with `tfds convert_format`."
            )
    raise _nothing_in(files[0], "Parquet or TFRecord")


def _check_each_entry(files: Sequence[File], kept: Sequence[File], title: str) -> None:
    """A folder or glob that gives only side files has matched nothing."""
    fruitful = {(file.store, file.root) for file in kept}
    for file in files:
        if (file.store, file.root) not in fruitful:
            raise _nothing_in(file, title)


def _nothing_in(example: File, title: str) -> PathError:
    folder = example.store.url(example.root or example.path)
    return PathError(f"Found no {title} file in {folder}, only others such as {example.url}.")


def _by_name(file: File) -> str | None:
    if kind := _EXTENSIONS.get(_COMPRESSION.sub("", _extension(file.name))[1:]):
        return kind
    return "tfrecord" if not file.size and _SHARD.search(file.name) else None


def _extension(name: str) -> str:
    """Such as ".parquet" or ".tfrecord.gz", whatever shard number stands in it."""
    name = name.lower()
    compression = match[0] if (match := _COMPRESSION.search(name)) else ""
    _, dot, last = _SHARD.sub("", name.removesuffix(compression)).rpartition(".")
    return (dot + last if dot else "") + compression


def _pattern(name: str) -> str:
    return _SERIAL.sub("#", name)


def _lettered(name: str) -> tuple[str, int]:
    """What "shard_aa" and "shard_ab" have in common."""
    return name[:-2], len(name)
