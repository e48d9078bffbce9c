"""`xloader index`: stores TFRecord files' row counts beside them, so that no machine has to walk them again."""

from dataclasses import dataclass

from xloader.errors import PayloadError
from xloader.formats.detection import detect
from xloader.runtime.progress import ProgressCallback
from xloader.storage import Paths, check_file_sets, resolve
from xloader.storage.context import ReadContext


@dataclass(frozen=True)
class IndexResult:
    """The result of `index`. `indexes` has one file for each folder, or none if the format needs no index."""

    format: str
    files: int
    indexes: list[str]


def index(paths: Paths, *, format: str | None = None, progress: ProgressCallback | None = None) -> IndexResult:
    """Indexes the files of every split."""
    context = ReadContext()
    kind, files = detect(resolve(paths), format, context)
    check_file_sets(files)
    if not kind.write_index:
        return IndexResult(kind.name, len(files), [])
    try:
        return IndexResult(kind.name, len(files), kind.write_index(files, context, progress))
    except PayloadError:
        if format:
            raise
        return index(paths, format="records", progress=progress)
