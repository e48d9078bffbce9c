"""Refuses files that would give the same rows twice: backups, links and what an earlier writing left."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

from xloader.errors import DataError
from xloader.storage.base import File, Store
from xloader.storage.context import ReadContext
from xloader.storage.filenames import digit_shapes

Pair = tuple[File, File]  # A copy, and its original.

_BACKUP_WORDS = r"(?:bak|bkp|backups?|copy|orig|original|old|prev|previous|tmp|temp)"
# "a copy 2.parquet", "a - Copy (2).parquet", "a_backup_2024.parquet", "Copy of a.parquet", "a.parquet~"
_BACKUP_MARK = re.compile(
    rf"[-_. ]+\(?{_BACKUP_WORDS}\)?(?:[-_. ]*\(?[0-9]+\)?)*(?=\.|$)|^(?:copy of |{_BACKUP_WORDS}[-_ ])|\.?~[0-9~]*$",
    re.I,
)
_BACKUP_FOLDER = re.compile(rf"{_BACKUP_WORDS}(?:[-_. ]*[0-9]+)*", re.I)
_SUSPECT = re.compile(rf"{_BACKUP_WORDS}|~")  # A quick test that nearly all paths fail.
_DIGITS = re.compile(r"[0-9]+")
_TWO_DIGITS = re.compile(r"[0-9]{2}")
_NAME_ENDS = re.compile(r"(?=[./])|$")
_COMPARED_BYTES = 64 << 10
_REMEDY = "Move one away, or pass a list of the files that you mean."


def refuse_duplicates(files: Sequence[File], context: ReadContext) -> None:
    """Raises `DataError` if a file seems to be a copy of another. Files that the user names one by one may be."""
    _refuse_links([file for file in files if not file.remote])
    listed = {(file.store, file.path): file for file in files if not file.named and file.size}
    alike = (pair for pair in _lookalikes(listed.values()) if _seem_equal(*pair, context))
    for copy, original in chain(_named_as_backups(listed), alike):
        raise DataError(f"{copy.url} looks like a copy of {original.url}, so those rows would come twice. {_REMEDY}")


def _named_as_backups(listed: Mapping[tuple[Store, str], File]) -> Iterator[Pair]:
    """Copies by their names alone, since the original may have changed since."""
    paths = {path for _, path in listed}
    shapes = digit_shapes([file.path[len(file.root or "") :] for file in listed.values()])
    if not any(_SUSPECT.search(shape.lower()) for shape in shapes) and paths.isdisjoint(
        path.rpartition(".")[0] for path in paths
    ):
        return
    for file in listed.values():
        root, (stem, ending) = file.root or "", posixpath.splitext(file.path)
        originals = [stem] if ending[1:2].isalpha() else []
        if _SUSPECT.search((below := file.path[len(root) :]).lower()):
            originals += (root + path for path in _without_backup_marks(below))
        yield from ((file, listed[file.store, path]) for path in originals if (file.store, path) in listed)


def _without_backup_marks(path: str) -> Iterator[str]:
    names = path.split("/")
    for place, name in enumerate(names):
        if (plain := _BACKUP_MARK.sub("", name)) != name:
            for ending in ("", ".parquet", ".tfrecord"):  # "a.bak"
                yield "/".join([*names[:place], plain + ending, *names[place + 1 :]])
        if place < len(names) - 1 and _BACKUP_FOLDER.fullmatch(name):
            yield "/".join(names[:place] + names[place + 1 :])


def _lookalikes(files: Iterable[File]) -> Iterator[Pair]:
    """Files of one size whose names are related, as are those of a second download and of the next part of a series."""
    groups: dict[tuple[Store, str | None, int], dict[str, File]] = {}
    for file in files:
        groups.setdefault((file.store, file.root, file.size), {})[file.path[len(file.root or "") :]] = file
    is_backup = cache(
        lambda folder: any(_BACKUP_FOLDER.fullmatch(name) or _BACKUP_MARK.search(name) for name in folder.split("/"))
    )
    for group in (group for group in groups.values() if len(group) > 1):
        if backups := [file for path, file in group.items() if is_backup(path.rpartition("/")[0])]:
            firsts, lasts = ({file.name: file for file in order(group.values())} for order in (reversed, iter))
            yield from ((one, by[one.name]) for one in backups for by in (firsts, lasts) if by[one.name] is not one)
        lengths = set(map(len, group))
        if len(lengths) > 1 and len({_DIGITS.sub("0", shape) for shape in digit_shapes(list(group))}) > 1:
            stems = {_stem(path): file for path, file in group.items()}
            for path, file in group.items():
                related = (stems[_stem(path)], *map(group.get, _shortened(path, lengths)))
                yield from ((file, other) for other in related if other and other is not file)


def _stem(path: str) -> str:
    stem, _, ending = path.rpartition(".")
    return stem if ending.isalpha() else path


def _shortened(path: str, lengths: Iterable[int]) -> Iterator[str]:
    """The paths of those lengths from which this one comes by adding a folder, or something at an end of a name."""
    ends = [match.start() for match in _NAME_ENDS.finditer(path)]
    starts = [0, *(end + 1 for end in ends if path[end : end + 1] == "/")]
    for extra in (len(path) - length for length in lengths if length < len(path)):
        for start in {*starts, *(end - extra for end in ends if end >= extra)}:
            before, added, after = path[:start], path[start : start + extra], path[start + extra :]
            is_partition = "=" in before.rpartition("/")[2] + added + after.partition("/")[0]
            is_longer_number = any(at > 0 and _TWO_DIGITS.match(path, at - 1) for at in (start, start + extra))
            if not is_partition and not is_longer_number:
                yield before + after


def _seem_equal(one: File, other: File, context: ReadContext) -> bool:
    starts = dict.fromkeys(max(0, one.size - _COMPARED_BYTES) * half // 2 for half in (2, 0, 1))
    spans = ((start, start + _COMPARED_BYTES) for start in starts)
    return all(one.read(context, *span) == other.read(context, *span) for span in spans)


def _refuse_links(files: Sequence[File]) -> None:
    """Two links to one file outside the dataset pass: caches store files of equal content once."""
    real_folder = cache(os.path.realpath)
    places: dict[str, File] = {}
    for file in files:
        place = f"{real_folder(file.folder)}/{file.name}"
        if (other := places.setdefault(place, file)).path != file.path and not (file.named and other.named):
            raise _link_error(file, other)
    links = {
        link for folder in {file.folder for file in files if not file.named} for link in _links_in(real_folder(folder))
    }
    for place, file in places.items() if links else ():
        if not file.named and place in links and (target := places.get(os.path.realpath(place))):
            raise _link_error(file, target)


def _links_in(folder: str) -> list[str]:
    """A listing tells links apart without a look at each file."""
    try:
        with os.scandir(folder) as entries:
            return [f"{folder}/{entry.name}" for entry in entries if entry.is_symlink()]
    except OSError:
        return []


def _link_error(file: File, other: File) -> DataError:
    return DataError(
        f"{file.url} and {other.url} are one file, through a link, so its rows would come twice. {_REMEDY}"
    )
