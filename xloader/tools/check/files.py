"""Lists the files that some paths name, and notes those that are missing, where `xl.open` would stop at the first."""

from collections.abc import Sequence

from xloader.errors import Error, PathError, StorageError
from xloader.layouts.metadata import petastorm, tfds
from xloader.layouts.side_files import find_side_file
from xloader.storage import File, Paths
from xloader.storage.context import ReadContext
from xloader.storage.paths.file_sets import missing_matches
from xloader.storage.paths.resolver import resolve_path
from xloader.storage.schemes import locate
from xloader.tools.check.faults import Findings
from xloader.tools.common.dataset import path_texts


def list_files(paths: Paths, findings: Findings) -> list[File]:
    """Raises `PathError` if none of the paths leads anywhere, since then it is they that are wrong."""
    listed: list[File] = []
    unmatched: dict[str, Error] = {}
    for text in path_texts(paths):
        store, path = locate(text, None)
        noted = len(findings)
        try:
            listed += resolve_path(store, path, findings.add_once)
        except PathError as error:
            if len(findings) == noted:
                unmatched[store.url(path)] = error
        except StorageError as error:
            findings.add_error(store.url(path), error)
    if not listed and not findings:
        raise next(iter(unmatched.values()))
    for url, problem in unmatched.items():
        findings.add(url, problem, "missing")
    return listed


def note_missing(files: Sequence[File], findings: Findings, *, whole: bool) -> None:
    """The gaps in the sets that a folder holds, and if the files are the `whole` of it, what its metadata lists."""
    for gap, shard in missing_matches((file for file in files if not file.named and not file.globbed), "", ["**"]):
        findings.add_once(gap.store.url(shard), gap.missing_error(shard))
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


def _declared(file: File, folder: str) -> dict[str, str]:
    """The files that TFDS or Petastorm lists, each with the name of the list."""
    context = ReadContext()
    shards = tfds.listed_shards(file, context).items()
    listed = {path: "dataset_info.json" for path, shard in shards if shard.is_due(path, file)}
    if side := find_side_file(file, "_common_metadata", folder):
        listed |= dict.fromkeys(petastorm.listed_files(side, petastorm.read_metadata(side, context)), side.name)
    return listed
