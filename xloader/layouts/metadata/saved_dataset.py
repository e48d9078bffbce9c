"""The folders of Hugging Face's `save_to_disk`, and of its cache. Both hold IPC files that are no part of the data."""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from xloader.errors import DataError, MissingShardError
from xloader.layouts.base import MALFORMED
from xloader.layouts.metadata.dataset_card import CardSelection
from xloader.layouts.side_files import find_side_file
from xloader.storage import File, Store, map_files
from xloader.storage.context import ReadContext

_STATE, _SPLITS, _INFO = "state.json", "dataset_dict.json", "dataset_info.json"
# What `map`, `filter` and `shuffle` store beside the files that they read, when it is finished and before.
_DERIVED = re.compile(r"cache-.*\.arrow|tmp[a-z0-9_]{8}")

Place = tuple[Store, str]


def select(chosen: CardSelection, context: ReadContext) -> CardSelection:
    """Keeps what `load_from_disk` would read of such folders, in its splits. Files that the user names all stay."""
    files = chosen.files
    with_ipc = {_folder(file) for file in files if file.name.endswith(".arrow") and not file.named}
    if not with_ipc:
        return chosen
    states = [file for file in files if file.name == _STATE and _folder(file) in with_ipc]
    found = zip(states, map_files(lambda file: _data_files(file, context), states), strict=True)
    listed = {_folder(state): names for state, names in found if names is not None}
    cached = {_folder(file) for file in files if file.name == _INFO}
    labels, incomplete, stale = _splits(files, listed, context)

    def is_kept(file: File) -> bool:
        if file.named or (folder := _folder(file)) not in with_ipc:
            return True
        if folder in listed:
            return folder not in stale and (file.name in listed[folder] or not _is_ipc(file))
        return not (_DERIVED.fullmatch(file.name) and (folder in cached or file.globbed))

    present = {(file.store, file.path) for file in files}
    for (store, folder), names in listed.items():
        for path in (posixpath.join(folder, name) for name in names if (store, folder) not in stale):
            if (store, path) not in present and not any(file.globbed for file in states):
                problem = f"{store.url(path)} is missing, though {_STATE} lists it. Restore it, or save the data again."
                if (store, folder) not in labels:
                    raise MissingShardError(problem)
                incomplete[labels[store, folder]] = problem
    kept = list(filter(is_kept, files))
    splits = {file: [labels[_folder(file)]] for file in kept if _folder(file) in labels}
    return CardSelection(kept, splits | chosen.splits, incomplete | chosen.incomplete)


def hidden_columns(file: File, columns: Sequence[str], context: ReadContext) -> list[str]:
    """Those of `columns` that the saved format leaves out, if the folder of `file` was opened."""
    if file.named or file.globbed or (side := find_side_file(file, _STATE)) is None:
        return []
    state = _read(side, context)
    if not isinstance(shown := state.get("_format_columns"), list) or state.get("_output_all_columns"):
        return []
    return [name for name in columns if name not in shown]


def _splits(
    files: Sequence[File], listed: dict[Place, list[str]], context: ReadContext
) -> tuple[dict[Place, str], dict[str, str], set[Place]]:
    """The split of each folder of a `DatasetDict`, those that are missing, and what an earlier save left there."""
    labels: dict[Place, str] = {}
    incomplete: dict[str, str] = {}
    stale: set[Place] = set()
    for side in (file for file in files if file.name == _SPLITS and not file.named):
        store, parent = _folder(side)
        if not isinstance(names := _read(side, context).get("splits"), list):
            continue
        for name in map(str, names):
            labels[place := (store, posixpath.join(parent, name))] = name
            if place not in listed:
                incomplete[name] = f"{store.url(place[1])} has no saved data, though {side.url} lists it. Restore it."
        stale |= {one for one in listed if (one[0], posixpath.dirname(one[1])) == (store, parent) and one not in labels}
    return labels, incomplete, stale


def _data_files(side: File, context: ReadContext) -> list[str] | None:
    """None if this file is another tool's."""
    state = _read(side, context)
    if state.get("_indices_data_files") or state.get("_indices_files"):
        raise DataError(
            f"{side.url} says that its rows are chosen by a file of indices, as early releases of datasets saved them. "
            "Open what load_from_disk gives, or save that again."
        )
    try:
        return [str(entry["filename"]) for entry in state["_data_files"]]
    except MALFORMED:
        return None


def _read(side: File, context: ReadContext) -> dict[str, Any]:
    try:
        stored = json.loads(side.read(context))
    except MALFORMED as error:
        raise DataError(f"{side.url} is damaged ({error!r}). Save the dataset again, or name its files.") from None
    return stored if isinstance(stored, dict) else {}


def _folder(file: File) -> Place:
    return file.store, file.folder


def _is_ipc(file: File) -> bool:
    return file.name.endswith(".arrow") or bool(_DERIVED.fullmatch(file.name))
