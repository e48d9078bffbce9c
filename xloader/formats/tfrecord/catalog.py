"""Gets each file's outline the cheapest way: from the user's cache, from an index beside the data, or by a walk."""

import hashlib
import posixpath
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from xloader.errors import DataError, LoaderWarning, StorageError
from xloader.formats.tfrecord import index, seek_points
from xloader.formats.tfrecord.features import Traits
from xloader.formats.tfrecord.marks import mark_spacing
from xloader.formats.tfrecord.outline import Outline, fingerprint, walk_file
from xloader.formats.tfrecord.progress import counting
from xloader.formats.tfrecord.seek_points import SeekPoints
from xloader.runtime.progress import ProgressCallback
from xloader.storage import File, Store, cache_folder, map_files
from xloader.storage.context import ReadContext
from xloader.storage.local import LOCAL

# Hidden from shells and from Spark, and with none of the words, dashes or endings that shard patterns look for.
INDEX_NAME = ".xloader_index"
POINTS_SUFFIX = "_points"  # After the index's name, a folder with each compressed file's seek points.
# A long walk keeps its work this often, in case it is interrupted.
SAVE_SECONDS = 30.0


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def _home(file: File) -> str:
    return (home := file.store.home(file)) and _digest(home)


def cached_points(file: File, outline: Outline) -> SeekPoints | None:
    return outline.held_points or seek_points.load(seek_points.cache_path(file), outline.subject)


class _Folder:
    """What is known about one folder's files. Any thread may look one up; one at a time adds and saves."""

    def __init__(self, store: Store, path: str) -> None:
        self.store = store
        self.path = path
        self.cache_path = cache_folder() / f"tfrecord-index-{index.VERSION}" / _digest(store.url(path))
        self.cached = self.read_cache()
        self.beside: dict[str, Outline] | None = None
        self.unsaved: dict[str, Outline] = {}

    def read_cache(self) -> dict[str, Outline]:
        try:
            return index.decode(self.cache_path.read_bytes())
        except OSError:
            return {}

    def index_paths(self) -> list[str]:
        """The place in the folder, then the one next to it: TensorFlow's `folder/*` matches even hidden names."""
        paths = [posixpath.join(self.path, INDEX_NAME)]
        if above := self.store.split_folder(self.path):
            paths.append(posixpath.join(above[0], f".{above[1]}{INDEX_NAME}"))
        return paths

    def read_beside(self, context: ReadContext) -> dict[str, Outline]:
        if self.beside is None:
            found: dict[str, Outline] = {}
            with suppress(StorageError):  # Leave to read the data need not be leave to look around it.
                if file := next(filter(None, map(self.store.find, self.index_paths())), None):
                    found = index.decode(file.read(context))
            self.beside = found
        return self.beside

    def write_beside(self, outlines: dict[str, Outline], context: ReadContext) -> str:
        """Adds to the folder's index, and returns its path. One that the user keeps in the folder stays there."""
        self.beside = None  # Another process may have added to it during the walk.
        stored = index.encode(self.read_beside(context) | outlines)
        inside, *outside = self.index_paths()
        was_inside = self.store.find(inside)
        for path in () if was_inside else outside:
            with suppress(StorageError):
                self.store.write(path, stored)
                return path
        self.store.write(inside, stored)
        if not was_inside:
            warnings.warn(
                f"There is no place to write next to {self.store.url(self.path)}, so its index is in it. TensorFlow's "
                "bare `folder/*` matches that file too: give tf.data a pattern such as `train*` or `[!.]*`.",
                LoaderWarning,
                stacklevel=2,
            )
        return inside

    def save(self) -> None:
        unsaved, self.unsaved = self.unsaved, {}
        if not unsaved:
            return
        try:
            LOCAL.write(str(self.cache_path), index.encode(self.read_cache() | unsaved))
        except StorageError:
            warnings.warn(
                f"Cannot write to {cache_folder()}, so TFRecord files are walked again each time they are opened. "
                "Set XLOADER_CACHE to a folder that can be written, or run `xloader index` on the data.",
                LoaderWarning,
                stacklevel=2,
            )


class Catalog:
    """With `parse`, an outline must also tell the file's features. With `strict`, it must come from this very file."""

    def __init__(self, files: Sequence[File], parse: bool, strict: bool = False) -> None:
        self._parse, self._strict = parse, strict
        self.spacing = mark_spacing(sum(file.size for file in files))
        places = dict.fromkeys((file.store, posixpath.dirname(file.path)) for file in files)
        self._folders = {place: _Folder(*place) for place in places}
        self._traits: dict[Traits | None, Traits | None] = {}
        self._saved_at, self._save_seconds = time.monotonic(), 0.0

    def folder(self, file: File) -> _Folder:
        return self._folders[file.store, posixpath.dirname(file.path)]

    def cached(self, file: File) -> Outline | None:
        outline = self._cached_for_url(file)
        return outline if outline and outline.home == file.store.identity else None

    def listed_beside(self, file: File, context: ReadContext) -> Outline | None:
        outline = self.folder(file).read_beside(context).get(file.name)
        return outline if outline and self._serves(outline, file) else None

    def find(self, file: File, context: ReadContext) -> Outline | None:
        # Under another identity, this is the same store with new credentials, or another with the same URLs.
        outline = self._cached_for_url(file)
        if outline and outline.fingerprint == fingerprint(file, context):
            return outline
        return None if self._strict else self._beside(file, context)

    def find_or_walk(self, file: File, context: ReadContext, on_bytes: Callable[[int], None]) -> Outline:
        if not (outline := self.find(file, context)):
            return walk_file(file, context, self._parse, self.spacing, on_bytes)
        on_bytes(file.size)
        return outline

    def _cached_for_url(self, file: File) -> Outline | None:
        outline = self.folder(file).cached.get(file.name)
        if not outline or (self._strict and not self._is_complete(outline, file)):
            return None
        return outline if self._serves(outline, file) and outline.stamp == file.version != "" else None

    def _is_complete(self, outline: Outline, file: File) -> bool:
        """Whether a walk would learn no more."""
        has_points = not outline.needs_points or cached_points(file, outline)
        return bool(outline.fingerprint and has_points and not outline.is_coarse(self.spacing))

    def points_beside(self, file: File, outline: Outline, context: ReadContext) -> SeekPoints | None:
        """Those that `xloader index` stored. Remote ones are copied to the cache."""
        for index_path in self.folder(file).index_paths():
            with suppress(StorageError, OSError):
                if not (found := file.store.find(posixpath.join(index_path + POINTS_SUFFIX, file.name))):
                    continue
                subject = outline.subject._replace(fingerprint=fingerprint(file, context), stamp="")
                points = seek_points.load(found.read(context) if found.remote else Path(found.path), subject)
                if points and found.remote:
                    with suppress(StorageError):
                        stored = points.encode(subject._replace(stamp=file.version))
                        LOCAL.write(str(seek_points.cache_path(file)), stored)
                    return cached_points(file, outline) or points
                if points:
                    return points
        return None

    def _beside(self, file: File, context: ReadContext) -> Outline | None:
        if not (outline := self.listed_beside(file, context)):
            return None
        if outline.stamp == file.version != "":
            return outline
        if outline.home == _home(file) != "" or outline.fingerprint != fingerprint(file, context):
            return None
        return replace(outline, stamp=file.version, fingerprint="")

    def keep(self, file: File, outline: Outline) -> Outline:
        """Notes it for the cache. The outline that it returns shares its traits with those before it."""
        traits = self._traits.setdefault(outline.traits, outline.traits)
        outline = replace(outline, traits=traits, home=file.store.identity)
        if not outline.damaged:
            self.folder(file).unsaved[file.name] = outline
        if time.monotonic() > self._saved_at + SAVE_SECONDS:
            self.save()
        return outline

    def save(self) -> None:
        started = time.monotonic()
        for folder in self._folders.values():
            folder.save()
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started

    def save_soon(self) -> None:
        """For outlines that come one by one, with no last. Saving takes at most a tenth of the time."""
        if time.monotonic() > self._saved_at + 9 * self._save_seconds:
            self.save()

    def outlines(
        self, files: Sequence[File], context: ReadContext, progress: ProgressCallback | None = None
    ) -> list[Outline]:
        known = [self.cached(file) for file in files]
        if all(known):
            return [outline for outline in known if outline]
        with _one_process(self.folder(files[known.index(None)])):
            for folder in self._folders.values():
                folder.cached = folder.read_cache()  # Whoever held the lock has done some of the work.
            known = [self.cached(file) for file in files]
            missing = [file for file, outline in zip(files, known, strict=True) if outline is None]
            one_of_each = list({self.folder(file): file for file in missing}.values())
            list(map_files(lambda file: self.folder(file).read_beside(context), one_of_each))
            try:
                with (
                    counting(sum(file.size for file in missing), progress) as on_bytes,
                    closing(map_files(lambda file: self.find_or_walk(file, context, on_bytes), missing)) as found,
                ):
                    return [outline or self.keep(file, next(found)) for file, outline in zip(files, known, strict=True)]
            finally:
                self.save()

    def _serves(self, outline: Outline, file: File) -> bool:
        return outline.size == file.size and not (self._parse and outline.rows and outline.traits is None)


@contextmanager
def _one_process(folder: _Folder) -> Iterator[None]:
    """Makes the other ranks on this machine wait. The lock only saves work, so it is done without if it must be."""
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(f"{folder.cache_path}.lock"))
        yield


def write_index(
    files: Sequence[File], context: ReadContext, progress: ProgressCallback | None = None, *, parse: bool = True
) -> list[str]:
    """Stores an index for each of the files' folders, and returns their URLs. `parse=False` is for other payloads."""
    catalog = Catalog(files, parse, strict=True)
    by_folder: dict[_Folder, dict[File, Outline]] = {}
    for file, outline in zip(files, catalog.outlines(files, context, progress), strict=True):
        if outline.damaged:
            raise outline.flaw or DataError(f"{file.url} is damaged, so it cannot be indexed.")
        by_folder.setdefault(catalog.folder(file), {})[file] = replace(outline, home=_home(file))
    urls = []
    for folder, outlines in by_folder.items():
        path = folder.write_beside({file.name: outline for file, outline in outlines.items()}, context)
        for file, outline in outlines.items():
            if outline.needs_points and (points := cached_points(file, outline)):
                folder.store.write(posixpath.join(path + POINTS_SUFFIX, file.name), points.encode(outline.subject))
        urls.append(folder.store.url(path))
    return urls
