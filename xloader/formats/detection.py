"""Format detection: which of the listed files are data, and in which format, by their content."""

import re
import warnings
from collections.abc import Hashable, Sequence
from itertools import starmap

from xloader.errors import DataError, LoaderWarning, PathError
from xloader.formats.base import HEAD_BYTES, Format
from xloader.formats.other_formats import refuse_compressed, refuse_other_format
from xloader.formats.registry import detectable_formats, format_named, recognise
from xloader.storage import File
from xloader.storage.bulk import read_heads
from xloader.storage.context import ReadContext
from xloader.storage.paths.duplicates import refuse_duplicates

_MAX_SNIFFED_FILES = 1000
_POINTER_SIZES = range(126, 140)
_COMPRESSION = re.compile(r"\.(gz|gzip|z|zz|zlib|zst|zstd|bz2|xz|lz4|snappy)$")
_OTHER_COMPRESSION = re.compile(r"\.(zst|zstd|bz2|xz|lz4|snappy)$")
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+$")
_INDEX_FOLDER = re.compile(r"idx|index|indices", re.IGNORECASE)
_TEXT_INDEX = re.compile(rb"0 [0-9]+\r?\n([0-9]+ [0-9]+\r?\n)*[0-9 \r]*")
_TFDS_SHARD = re.compile(r"\.(array_record|riegeli)-[0-9]+")
_SERIAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,}|[0-9]+")


def detect(files: Sequence[File], format: str | None, context: ReadContext) -> tuple[Format, list[File]]:
    """The format, which is the one named `format` if that is given, and the files meant to be in it.

    A file that should be data but is not stays in the list, so that its format's reader says what is wrong with it.
    """
    wanted = None if format is None else format_named(format)
    found = _sniff_all(files, context, is_sampled := not wanted and len(files) > _MAX_SNIFFED_FILES)
    if is_sampled and len({*found} - {None}) > 1:
        found = _sniff_all(files, context, False)  # No file is left out on another's word. A reader checks the rest.
    chosen = (wanted.view_of or wanted) if wanted else _choose(files, found, context)
    names = [file.name for file, kind in zip(files, found, strict=True) if kind is chosen]
    if all(found) and len(names) == len(files):
        return wanted or chosen, list(files)
    patterns, extensions = set(map(_pattern, names)), set(map(_extension, names)) - {""}
    series = {_lettered_series(name) for name in names if "." not in name}

    def belongs(file: File, kind: Format | None) -> bool:
        if kind is not None:
            if kind is not chosen and file.named:
                raise DataError(f"{file.url} is a {kind.title} file, but format={format!r}. Leave out format=.")
            return kind is chosen
        alike = _extension(file.name) in extensions or _pattern(file.name) in patterns
        is_like_data = alike or _lettered_series(file.name) in series or _by_name(file) is chosen
        return file.named or (is_like_data and not _is_text_index(file, context))

    kept = [file for file, kind in zip(files, found, strict=True) if belongs(file, kind)]
    _check_each_entry(files, kept, chosen.title)
    return wanted or chosen, kept


def check_contents(files: Sequence[File], context: ReadContext) -> None:
    """Refuses a stand-in for a data file, and what seems to be a second copy of one."""
    for file in files:
        if file.size in _POINTER_SIZES and file.read(context).startswith(b"version https://git-lfs."):
            raise DataError(f"{file.url} is only a Git LFS pointer to the data. Run `git lfs pull` in its repository.")
    for file in {_extension(file.name): file for file in filter(_seems_compressed_whole, files)}.values():
        if not recognise(head := file.read(context, 0, HEAD_BYTES)):
            refuse_compressed(file.url, head)
    refuse_duplicates(files, context)


def _seems_compressed_whole(file: File) -> bool:
    """Whether its name ends in a compression that its format cannot be read through."""
    if not _COMPRESSION.fullmatch(file.path, max(0, file.path.rfind("."))):
        return False
    return bool(_OTHER_COMPRESSION.search(file.name) or ((format := _by_name(file)) and not format.is_example_stream))


def _sniff_all(files: Sequence[File], context: ReadContext, samples_local: bool) -> list[Format | None]:
    """The format that each file's first bytes show, if any.

    Each look at a remote file is a request, so there the first of each pattern of names answers for the rest. With
    `samples_local`, so it does in each local folder.
    """

    def key_of(place: int, file: File) -> Hashable:
        if not file.size or not (file.remote or samples_local):
            return place
        return _pattern(file.name), _in_index_folder(file) if file.remote else file.folder

    keys = list(starmap(key_of, enumerate(files)))
    firsts = dict(zip(reversed(keys), reversed(files), strict=True))
    heads = read_heads(list(firsts.values()), HEAD_BYTES, context)
    answers = dict(zip(firsts, map(recognise, heads), strict=True))
    found = [answers[key] for key in keys]
    unsure = [place for place, key in enumerate(keys) if found[place] is None and files[place] is not firsts[key]]
    for place, head in zip(unsure, read_heads([files[place] for place in unsure], HEAD_BYTES, context), strict=True):
        found[place] = recognise(head)
    return found


def _in_index_folder(file: File) -> bool:
    return bool(_INDEX_FOLDER.search(file.folder[len(file.root or "") :]))


def _is_text_index(file: File, context: ReadContext) -> bool:
    """Whether this is DALI's index of a TFRecord file, which is often named just like it."""
    return bool(_TEXT_INDEX.fullmatch(file.read(context, 0, HEAD_BYTES))) if file.size else _in_index_folder(file)


def _choose(files: Sequence[File], found: Sequence[Format | None], context: ReadContext) -> Format:
    """The one format of the files: by content, or else by name."""
    formats = detectable_formats()
    present = set(found)
    examples = [(format, files[found.index(format)]) for format in formats if format in present]
    if len(examples) > 1:
        examples = _without_side_files(examples, files, found)
    if len(examples) > 1:
        (one, first), (other, second) = examples[:2]
        raise DataError(
            f"{first.url} is {one.title} but {second.url} is {other.title}, and a dataset has one format. Narrow the "
            f"paths, or pass format={one.name!r} or format={other.name!r} to pick one kind from a folder."
        )
    if format := examples[0][0] if examples else next(filter(None, map(_by_name, files)), None):
        return format
    named = [file for file in files if file.named]
    if named and not any(file.size for file in named):
        return _format_of_empty_files()
    titles = [format.title for format in formats]
    if named:
        unknown = next(file for file in named if file.size)
        refuse_other_format(unknown.url, unknown.read(context, 0, HEAD_BYTES))
        titles = [format.title + " (plain, gzip or zlib)" * format.is_example_stream for format in formats]
        raise DataError(f"{unknown.url} is neither {' nor '.join(titles)}, or its first bytes are damaged.")
    for file in files:
        if match := _TFDS_SHARD.search(file.name):
            raise DataError(
                f"{file.url} is in TFDS's {match[1]} format, which is not read. Prepare the dataset with "
                "file_format='tfrecord', or add that format with `tfds convert_format`."
            )
    raise _nothing_in(files[0], " or ".join(titles))


def _without_side_files(
    examples: list[tuple[Format, File]], files: Sequence[File], found: Sequence[Format | None]
) -> list[tuple[Format, File]]:
    """Leaves out a format that is often a side file's, unless the user has named a file of it."""
    named = {kind for file, kind in zip(files, found, strict=True) if file.named}
    kept = [(format, file) for format, file in examples if not format.is_often_side_file or format in named]
    for format, file in (example for example in examples if example not in kept and len(kept) == 1):
        warnings.warn(
            f"{file.url} is {format.title}, and such files are left out beside {kept[0][0].title}. To read those "
            f"instead, pass format={format.name!r}. To leave them out without a warning, format={kept[0][0].name!r}.",
            LoaderWarning,
            stacklevel=2,
        )
    return kept


def _check_each_entry(files: Sequence[File], kept: Sequence[File], title: str) -> None:
    """Refuses a folder or glob that gives only side files."""
    with_data = {(file.store, file.root) for file in kept}
    for file in files:
        if (file.store, file.root) not in with_data:
            raise _nothing_in(file, title)


def _nothing_in(example: File, title: str) -> PathError:
    folder = example.store.url(example.root or example.path)
    return PathError(f"Found no {title} file in {folder}, only others such as {example.url}.")


def _by_name(file: File) -> Format | None:
    """The format that a file's name suggests."""
    extension = _COMPRESSION.sub("", _extension(file.name))[1:]
    for format in detectable_formats():
        if extension in format.extensions:
            return format
    return _format_of_empty_files() if not file.size and _SHARD.search(file.name) else None


def _format_of_empty_files() -> Format:
    return next(format for format in detectable_formats() if format.is_example_stream)


def _extension(name: str) -> str:
    """A name's extension, such as ".parquet" or ".tfrecord.gz", whatever shard number stands in it."""
    name = name.lower()
    compression = match[0] if (match := _COMPRESSION.search(name)) else ""
    _, dot, last = _SHARD.sub("", name.removesuffix(compression)).rpartition(".")
    return (dot + last if dot else "") + compression


def _pattern(name: str) -> str:
    return _SERIAL.sub("#", name)


def _lettered_series(name: str) -> tuple[str, int]:
    """What "shard_aa" and "shard_ab" have in common."""
    return name[:-2], len(name)
