"""Side files: the metadata that stands beside data files."""

import posixpath
from contextlib import nullcontext

from xloader.storage import File
from xloader.storage.base import suppress_refusals


def find_side_file(file: File, name: str, folder: str | None = None) -> File | None:
    """The file called `name` in `folder`, or else in the folder of `file`, if there is one."""
    # The right to read one object often comes without the right to learn that another is absent.
    with suppress_refusals() if file.named else nullcontext():
        return file.store.find(posixpath.join(file.folder if folder is None else folder, name))
    return None
