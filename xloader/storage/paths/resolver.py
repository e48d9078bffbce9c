"""Turns what the user passes as `paths` into files: folders, globs, `name@N` sets, URLs and lists of them."""

import os
import posixpath
import warnings
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import replace
from itertools import islice, tee

from xloader.errors import Error, LoaderWarning, MissingShardError, PathError, UsageError, did_you_mean
from xloader.storage.base import Entry, File, Store
from xloader.storage.filenames import natural_order
from xloader.storage.local import TolerantLocalStore
from xloader.storage.parallel import REMOTE_THREADS, map_in_threads
from xloader.storage.paths.file_sets import expand_set, missing_matches
from xloader.storage.paths.globs import expand_pattern, is_pattern, split_pattern
from xloader.storage.schemes import Place, locate_all

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# Takes the URL of what is missing or cannot be listed, and the error.
FaultHandler = Callable[[str, Error], None]

# The search for the nearest name is slow, so in a huge folder it looks only this far to either side.
_NEIGHBOURS = 1000
# A `name@N` may claim any number of members.
_MAX_CHECKED_SHARDS = 1_000_000


def resolve(paths: Paths, filesystem: object = None) -> list[File]:
    """The files that `paths` names: a list's entries as given, and each folder or glob in natural order."""
    return resolve_places(locate_paths(paths, filesystem))


def locate_paths(paths: Paths, filesystem: object = None) -> list[Place]:
    """The first half of `resolve`, which makes no request."""
    return locate_all(_texts(paths), filesystem)


def resolve_places(places: Sequence[Place]) -> list[File]:
    if len(places) > 1 and any(store.remote for store, _ in places):
        found = list(map_in_threads(lambda place: resolve_path(*place), places, REMOTE_THREADS))
    else:
        found = [resolve_path(*place) for place in places]
    _check_repeats(places, found)
    return [file for some in found for file in some]


def _texts(paths: Paths) -> list[str]:
    if isinstance(paths, Set | Mapping):
        raise UsageError(f"paths is a {type(paths).__name__}, but the files need an order. Pass a list.")
    entries = (
        [paths] if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable) else list(paths)
    )
    if not entries:
        raise PathError("paths is empty. Pass at least one file, folder, glob or URL.")
    for entry in entries:
        if not isinstance(entry, str | bytes | os.PathLike):
            raise UsageError(f"paths takes text or a Path, or a list of them, not {type(entry).__name__}.")
    texts = [os.fsdecode(entry) for entry in entries]
    if any(not text or "\0" in text for text in texts):
        raise PathError("A path is empty, or holds a NUL. For the current folder, pass '.'.")
    return texts


def resolve_path(store: Store, path: str, on_fault: FaultHandler | None = None) -> list[File]:
    """The files that one path names. A name that exists means itself, even if it looks like a glob or a set.

    With `on_fault`, the listing goes on past the faults within a folder, set or glob. A path that gives no file raises.
    """
    lister = TolerantLocalStore(on_fault) if on_fault and not store.remote else store
    members = expand_set(path)
    if entry := store.stat_if_allowed(path) if members or is_pattern(path) else store.stat(path):
        if not entry.is_folder:
            return list(_files(store, [entry], None, named=True))
        files = _in_order(_files(store, lister.walk(path), on_fault, root=path))
        if not files:
            raise PathError(
                f"The folder {store.url(path)} holds no data files. "
                "Names that start with '.' or '_' are read only when they are named."
            )
        return files
    if members:
        return list(_resolve_set(store, path, members, on_fault))
    if is_pattern(path):
        return _resolve_glob(store, lister, path, on_fault)
    raise PathError(f"{store.url(path)} does not exist.{_spelling_hint(store, path)}")


def _resolve_set(store: Store, path: str, members: Iterator[str], on_fault: FaultHandler | None) -> Iterator[File]:
    if on_fault:
        names = list(islice(members, _MAX_CHECKED_SHARDS))
        found = [one or Entry(name, fault="missing") for name, one in zip(names, store.stat_each(names), strict=True)]
        if not all(one.fault for one in found):
            yield from _files(store, found, on_fault, named=True)
            return
        members = iter(names)
    members, asked = tee(members)
    with closing(store.stat_each(asked)) as entries:
        for member, entry in zip(members, entries, strict=True):
            if entry is None or entry.is_folder:
                hint = _spelling_hint(store, member)
                raise MissingShardError(f"{store.url(member)} is missing, and {store.url(path)} needs it.{hint}")
            yield from _files(store, [entry], None, named=True)


def _resolve_glob(store: Store, lister: Store, path: str, on_fault: FaultHandler | None) -> list[File]:
    root, patterns = split_pattern(store, path)

    found: list[File] = []
    for entry in expand_pattern(lister, root, patterns):
        if entry.is_folder:
            found += _files(store, lister.walk(entry.path), on_fault, root=root)
        else:
            found += (replace(file, globbed=True) for file in _files(store, [entry], on_fault, root=root))
    if not found:
        raise PathError(
            f"No file matches {store.url(path)}.{_spelling_hint(store, posixpath.join(root, *patterns[:1]))}"
        )
    files = _in_order(found)
    for gap, lost in missing_matches((file for file in files if file.globbed), root, patterns):
        if not on_fault:
            raise MissingShardError(
                f"{store.url(lost)} is missing from the set of {gap.total:,} that {store.url(path)} matches. "
                "Restore it, or narrow the glob or pass a list of the files to read only those."
            )
        on_fault(store.url(lost), gap.missing_error(lost))
    return files


def _files(
    store: Store,
    entries: Iterable[Entry],
    on_fault: FaultHandler | None,
    *,
    root: str | None = None,
    named: bool = False,
) -> Iterator[File]:
    for entry in entries:
        if not entry.fault and not entry.is_folder:
            yield File(store, entry.path, entry.size, entry.version, root, named)
            continue
        problem = f"{store.url(entry.path)} is {entry.fault or 'a folder'}."
        if not on_fault:
            raise PathError(f"{problem} Put a file in its place, or remove it.")
        on_fault(store.url(entry.path), PathError(problem))


def _in_order(files: Iterable[File]) -> list[File]:
    listed = list(files)
    return [listed[place] for place in natural_order([file.path for file in listed])]


def _spelling_hint(store: Store, path: str) -> str:
    """A sentence on the existing name nearest to the first part of `path` that is missing."""
    folder, name = posixpath.split(path)
    try:
        while not (entries := store.children_if_allowed(folder)):
            if store.stat(folder) or posixpath.dirname(folder) in ("", folder):
                return ""
            folder, name = posixpath.split(folder)
    except OSError:  # A hint is not worth hiding the error for.
        return ""
    names = sorted(entry.name for entry in entries)
    place = bisect(names, name)
    hint = did_you_mean(name, names[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS])
    example = next((name for name in names if not name.startswith((".", "_"))), names[0])
    return f"{hint[:-1]} in {store.url(folder)}?" if hint else f" {store.url(folder)} holds names like {example!r}."


def _check_repeats(places: Sequence[tuple[Store, str]], found: Sequence[Sequence[File]]) -> None:
    """An entry that is written twice is meant twice. Two entries that overlap are not."""
    entries: dict[tuple[Store, str], tuple[Store, str]] = {}
    for place, files in dict(zip(places, found, strict=True)).items() if len(places) > 1 else ():
        for file in files:
            if (other := entries.setdefault((file.store, file.path), place)) != place:
                raise UsageError(
                    f"{file.store.url(other[1])} and {file.store.url(place[1])} both hold {file.url}, so its rows "
                    "would come twice. Leave one out. To draw some rows more often, use xl.mix."
                )
    for (store, path), count in Counter(places).most_common(1):
        if count > 1:
            message = f"paths names {store.url(path)} more than once, so its rows come more than once in each epoch."
            warnings.warn(message, LoaderWarning, stacklevel=2)


def origin(files: Sequence[File]) -> str:
    """A short name for a dataset in messages: the folder that was named, or the first file. Holds no credentials."""
    first = files[0]
    return first.store.url(first.root) if first.root else first.url + (", ..." if len(files) > 1 else "")
