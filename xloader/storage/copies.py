"""Refuses files that would give the same rows twice: backups, links and what an earlier writing left."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cache

from xloader.context import ReadContext
from xloader.errors import DataError
from xloader.storage.base import File

_WORDS = r"(?:bak|bkp|backups?|copy|orig|original|old|prev|previous|tmp|temp)"
# "a copy 2.parquet", "a - Copy (2).parquet", "a_backup_2024.parquet", "Copy of a.parquet", "a.parquet~"
_MARK = re.compile(
    rf"[-_. ]+\(?{_WORDS}\)?(?:[-_ ]*\(?[0-9]+\)?)*(?=\.|$)|^(?:copy of |{_WORDS}[-_ ])|\.?~[0-9~]*$", re.I
)
_FOLDER = re.compile(rf"{_WORDS}(?:[-_. ]*[0-9]+)*", re.I)
# A second download, and the next part of a series, are both named like "a (1).parquet" or "a.parquet.1".
_NUMBER = re.compile(r" ?\([0-9]+\)(?=\.|$)| [0-9]+(?=\.|$)|\.[0-9]+$")
_SUSPECT = re.compile(rf"{_WORDS}|~| |\(|\.[0-9]+/")  # A quick test that nearly all paths fail.
_COMPARED_BYTES = 64 << 10
_REMEDY = "Move one away, or pass a list of the files that you mean."


def refuse_copies(files: Sequence[File], context: ReadContext) -> None:
    """Files that are named one by one are meant."""
    _refuse_links([file for file in files if not file.remote])
    listed = {(file.store, file.path): file for file in files if not file.named and file.size}

    @cache
    def namesakes() -> dict[tuple[str, int], list[File]]:
        found: dict[tuple[str, int], list[File]] = {}
        for file in listed.values():
            found.setdefault((file.name, file.size), []).append(file)
        return found

    is_backup = cache(lambda folder: any(_FOLDER.fullmatch(name) or _MARK.search(name) for name in folder.split("/")))

    def same_ends(one: File, other: File) -> bool:
        spans = ((0, _COMPARED_BYTES), (max(0, one.size - _COMPARED_BYTES), one.size))
        return one.size == other.size and all(one.read(context, *at) == other.read(context, *at) for at in spans)

    for file in listed.values():
        root = file.root or ""
        below, stem = file.path[len(root) :], file.path.rpartition(".")[0]
        if (file.store, stem) not in listed and not _SUSPECT.search(below.lower()):
            continue
        named = ((listed.get((file.store, root + path)), is_sure) for path, is_sure in _originals(below))
        alike = namesakes()[file.name, file.size][:2] if is_backup(posixpath.dirname(below)) else ()
        for original, is_sure in (*named, *((other, False) for other in alike)):
            if original and original is not file and (is_sure or same_ends(file, original)):
                raise DataError(
                    f"{file.url} looks like a copy of {original.url}, so those rows would come twice. {_REMEDY}"
                )


def _originals(path: str) -> Iterator[tuple[str, bool]]:
    """The paths that this one may be a copy of, and whether the name alone shows it."""
    stem, ending = posixpath.splitext(path)
    if ending[1:2].isalpha():
        yield stem, True
    names = path.split("/")
    for place, name in enumerate(names):
        for pattern in (_MARK, _NUMBER):
            if (plain := pattern.sub("", name)) != name:
                yield "/".join([*names[:place], plain, *names[place + 1 :]]), pattern is _MARK
        if place < len(names) - 1 and _FOLDER.fullmatch(name):
            yield "/".join(names[:place] + names[place + 1 :]), True


def _refuse_links(files: Sequence[File]) -> None:
    """Two links to one file outside the dataset pass: caches store files of equal content once."""
    real_folder = cache(os.path.realpath)
    places: dict[str, File] = {}
    for file in files:
        folder, name = os.path.split(file.path)
        place = f"{real_folder(folder)}/{name}"
        if (other := places.setdefault(place, file)).path != file.path and not (file.named and other.named):
            raise _one_file(file, other)
    for place, file in places.items():
        if not file.named and os.path.islink(place) and (target := places.get(os.path.realpath(place))):
            raise _one_file(file, target)


def _one_file(file: File, other: File) -> DataError:
    return DataError(
        f"{file.url} and {other.url} are one file, through a link, so its rows would come twice. {_REMEDY}"
    )
