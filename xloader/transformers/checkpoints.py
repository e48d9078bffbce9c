"""Finds and reads the `Trainer`'s checkpoints.

The dataset's state is an entry of `stateful_callbacks` in `trainer_state.json`. That file is written last, and before
any older checkpoint is deleted, so a checkpoint is whole if the file is.
"""

import json
import re
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xloader.errors import LoaderWarning, StateError

STATE_FILE = "trainer_state.json"
STATE_KEY = "xloader"


@dataclass(frozen=True)
class Checkpoint:
    """A whole checkpoint after `steps` optimizer steps. One that xloader did not write has no `state`."""

    folder: Path
    steps: int
    state: dict[str, Any] | None


def open_checkpoint(folder: Path) -> Checkpoint:
    if not folder.is_dir():
        raise StateError(f"There is no checkpoint at {folder}. Check resume_from_checkpoint.")
    if checkpoint := _read(folder):
        return checkpoint
    raise StateError(
        f"The checkpoint {folder} was not written to its end. Pass resume_from_checkpoint=True for the last whole one."
    )


def latest_checkpoint(output: Path) -> Checkpoint | None:
    """`None` on a run's first start, so that one script serves for every start."""
    folders = [each for each in output.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", each.name)]
    if not folders:
        return None
    for folder in sorted(folders, key=lambda each: int(each.name.partition("-")[2]), reverse=True):
        if checkpoint := _read(folder):
            return checkpoint
        warnings.warn(f"The checkpoint {folder} was not written to its end, and is passed over.", LoaderWarning, 3)
    raise StateError(f"There is no whole checkpoint in {output}. To start afresh, leave out resume_from_checkpoint.")


def _read(folder: Path) -> Checkpoint | None:
    try:
        saved = json.loads((folder / STATE_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    # Each process writes its own generators' state, and the first does not wait for that.
    if not all(map(zipfile.is_zipfile, folder.glob("rng_state*.pth"))):
        return None
    return Checkpoint(folder, saved["global_step"], (saved.get("stateful_callbacks") or {}).get(STATE_KEY))
