"""Lists the files that some paths name, and notes those that are missing, where `xl.open` would stop at the first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from xloader.errors import Error, PathError, StorageError
from xloader.layouts import petastorm, tfds
from xloader.layouts.sides import find_side_file
from xloader.storage import Entry, File, Paths, resolve
from xloader.storage.base import Store
from xloader.storage.context import ReadContext
from xloader.storage.filenames import natural_key
from xloader.storage.local import LocalStore
from xloader.storage.paths.file_sets import expand_set, missing_matches
from xloader.storage.paths.globs import expand_pattern, is_pattern, split_pattern
from xloader.storage.schemes import locate
from xloader.tools.check.faults import Findings
from xloader.tools.common.dataset import path_texts

_MAX_SHARDS = 1_000_000


@dataclass(frozen=True)
class _Lister(LocalStore):
    """Notes a folder that cannot be listed, and goes on with the others."""

    findings: Findings

    def children(self, folder: str) -> list[Entry]:
        try:
            return super().children(folder)
        except StorageError as error:
            self.findings.add_error(self.url(folder), error)
            return []


def list_files(paths: Paths, findings: Findings) -> list[File]:
    """Raises `PathError` if none of the paths leads anywhere, since then it is they that are wrong."""
    listed: list[File] = []
    unmatched: dict[str, PathError] = {}
    for text in path_texts(paths):
        store, path = locate(text, None)
        noted = len(findings)
        try:
            files = _expand(store, path, findings)
            listed += files if files or len(findings) > noted else resolve(text)
        except PathError as error:
            unmatched[store.url(path)] = error
        except StorageError as error:
            findings.add_error(store.url(path), error)
    if not listed and not findings:
        raise next(iter(unmatched.values()))
    for url, problem in unmatched.items():
        findings.add(url, problem, "missing")
    return listed


def _expand(store: Store, path: str, findings: Findings) -> list[File]:
    """The files of a folder, set or glob. `resolve` is left to find a single file, or to say why there is none."""
    lister = store if store.remote else _Lister(findings)
    entry = store.stat_if_allowed(path)

    def files(entries: Iterable[Entry], root: str | None, globbed: bool = False) -> Iterator[File]:
        for one in entries:
            if one.is_folder and root:
                yield from files(lister.walk(one.path), root)
            elif one.is_folder or one.fault:
                findings.add(store.url(one.path), f"{store.url(one.path)} is {one.fault or 'a folder'}.", "missing")
            else:
                yield File(store, one.path, one.size, one.version, root, root is None, globbed)

    if entry and entry.is_folder:
        found = list(files([entry], path))
    elif not entry and (shards := expand_set(path)):
        names = list(islice(shards, _MAX_SHARDS))
        entries = [one or Entry(name, fault="missing") for name, one in zip(names, store.stat_each(names), strict=True)]
        found = [] if all(one.fault for one in entries) else list(files(entries, None))
    elif not entry and is_pattern(path):
        root, patterns = split_pattern(store, path)
        found = list(files(expand_pattern(lister, root, patterns), root, globbed=True))
        _note_gaps([file for file in found if file.globbed], findings, root, patterns)
    else:
        found = []
    return sorted(found, key=lambda file: natural_key(file.path))


def note_missing(files: Sequence[File], findings: Findings, *, whole: bool) -> None:
    """The gaps in the sets that a folder holds, and if the files are the `whole` of it, what its metadata lists."""
    _note_gaps([file for file in files if not file.named and not file.globbed], findings, "", ["**"])
    if not whole:
        return
    present = {(file.store, file.path) for file in files}
    for (store, folder), file in {(file.store, file.root): file for file in files if not file.globbed}.items():
        try:
            listed = _declared(file, folder) if folder else {}
        except Error as error:
            if not findings.add_if_in_metadata(error, [file]):
                raise
            continue
        for path, side in listed.items():
            if (store, path) not in present and (url := store.url(path)) not in findings:
                findings.add(url, f"{url} is missing, though {side} lists it.", "missing")


def _note_gaps(files: Sequence[File], findings: Findings, root: str, patterns: Sequence[str]) -> None:
    for gap, shard in missing_matches(files, root, patterns):
        if (url := gap.store.url(shard)) not in findings:
            findings.add(url, f"{url} is missing from its set of {gap.total:,}.", "missing")


def _declared(file: File, folder: str) -> dict[str, str]:
    """The files that TFDS or Petastorm lists, each with the name of the list."""
    context = ReadContext()
    shards = tfds.listed_shards(file, context).items()
    listed = {path: "dataset_info.json" for path, shard in shards if shard.is_due(path, file)}
    if side := find_side_file(file, "_common_metadata", folder):
        listed |= dict.fromkeys(petastorm.listed_files(side, petastorm.read_metadata(side, context)), side.name)
    return listed
