"""Opens as much of a faulty dataset as can be opened, and notes what stands in the way of the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from xloader.errors import DataError, Error, MissingShardError, PathError, RecordError, StorageError
from xloader.formats.base import Format, OpenOptions
from xloader.formats.detection import check_contents, detect
from xloader.formats.tfrecord import RECORDS
from xloader.layouts import Layout
from xloader.layouts.data_files import DataFiles, with_splits
from xloader.layouts.metadata import dataset_card, tfds
from xloader.layouts.opening import open_data_files
from xloader.layouts.split_names import splits_by_name
from xloader.layouts.splits import choose_split
from xloader.layouts.table_formats import refuse_table_formats
from xloader.storage import File, map_files
from xloader.storage.context import ReadContext
from xloader.tools.check.faults import Findings, Noting


def group_files(
    files: Sequence[File], format: str | None, split: str | None, config: str | None, findings: Findings
) -> list[DataFiles]:
    """The data files of each configuration, format and split. A file that several of them share comes once."""
    refuse_table_formats(files, ReadContext())
    files = files if format else tfds.without_second_format(files)
    names: Sequence[str | None] = [config] if config else dataset_card.config_names(files, ReadContext()) or [None]
    groups: list[DataFiles] = []
    seen: set[str] = set()
    for name in names:
        try:
            configured = dataset_card.configure(files, name, ReadContext())
        except PathError:  # People download only the configurations that they need.
            if config or (name == names[-1] and not groups):
                raise
            continue
        for group in _group_configured(configured, format, split, findings):
            if places := [place for place, file in enumerate(group.files) if file.url not in seen]:
                groups.append(group.only(places))
            seen.update(file.url for file in group.files)
            if problem := configured.incomplete.get(group.splits[0] or ""):
                findings.add(group.files[0].store.url(group.files[0].root or ""), problem, "missing")
    return groups


def _group_configured(
    configured: dataset_card.CardSelection, format: str | None, split: str | None, findings: Findings
) -> list[DataFiles]:
    files = configured.files
    try:
        kinds = [detect(files, format, ReadContext())]
    except (DataError, StorageError):
        kinds = _sort_by_format(files, format, findings)
    except PathError:
        if not findings:
            raise
        kinds = []
    by_format = [_with_splits(kind, some, configured, findings) for kind, some in kinds]
    members = [(found, place) for found in by_format for place in range(len(found.files))]
    if not members:
        return []
    chosen = choose_split(
        [found.files[at] for found, at in members], [found.splits[at] for found, at in members], split or "all"
    )
    groups: dict[tuple[Format, str | None], tuple[DataFiles, list[int]]] = {}
    for found, place in map(members.__getitem__, chosen):
        groups.setdefault((found.format, found.splits[place]), (found, []))[1].append(place)
    return [found.only(places) for found, places in groups.values()]


def _sort_by_format(files: Sequence[File], format: str | None, findings: Findings) -> list[tuple[Format, list[File]]]:
    """Looks at each file alone. One of no known format goes with most of the others from its path."""

    def format_of(file: File) -> Format | None:
        try:
            return detect([replace(file, named=False)], None, ReadContext())[0]
        except StorageError as error:
            findings.add_error(file.url, error)
        except PathError:
            pass
        return None

    known = [pair for pair in zip(files, list(map_files(format_of, files)), strict=True) if pair[0].url not in findings]
    usual: dict[str | None, Format] = {}
    for (root, kind), _ in Counter((file.root, kind) for file, kind in known if kind).most_common():
        usual.setdefault(root, kind)
    groups: dict[Format, list[File]] = {}
    for file, own in known:
        if found := own or usual.get(file.root):
            groups.setdefault(found, []).append(file)
        elif file.named:
            findings.add(file.url, f"{file.url} is neither Parquet nor TFRecord, or its first bytes are damaged.")
    if format:  # It picks one kind from a folder.
        return [detect([file for file, _ in known], format, ReadContext())] if groups else []
    kinds = sorted(
        (detect(some, kind.name, ReadContext()) for kind, some in groups.items()), key=lambda one: -len(one[1])
    )
    for kind, (first, *others) in kinds[1:]:
        more = f", like {len(others):,} more," * bool(others)
        problem = f"{first.url}{more} is {kind.name}, but {kinds[0][1][0].url} is {kinds[0][0].name}."
        findings.add(
            first.url,
            f"{problem} A dataset has one format. Move one kind away, or pick one with format=.",
            "mismatched",
        )
    return kinds


def _with_splits(
    kind: Format, files: Sequence[File], configured: dataset_card.CardSelection, findings: Findings
) -> DataFiles:
    try:
        return with_splits(kind, files, configured, ReadContext())
    except (DataError, StorageError) as error:
        if not findings.add_if_in_metadata(error, files):
            raise
        return DataFiles(kind, files, splits_by_name(files, lambda: False), None)


def open_what_opens(found: DataFiles, format: str | None, findings: Findings) -> Iterator[Layout]:
    """Gives the files as one dataset if it can. Otherwise it notes why not, and gives all that can still be read."""

    def attempt(places: Sequence[int]) -> Layout | Error:
        try:
            return _open(found.only(places), findings)
        except Error as error:
            return error

    def halve(places: Sequence[int], result: Layout | Error) -> Iterator[tuple[Sequence[int], Layout | Error]]:
        if isinstance(result, Layout) or not (half := len(places) // 2):
            yield places, result
            return
        for part in (places[:half], places[half:]):
            yield from halve(part, attempt(part))

    whole = attempt(range(len(found.files)))
    if isinstance(whole, Layout):
        yield whole
        return
    parts = list(halve(range(len(found.files)), whole))
    layouts = [result for _, result in parts if isinstance(result, Layout)]
    # Records that are no Examples are a fault only beside some that are.
    if not format and isinstance(whole, RecordError) and not any(layout.default_columns for layout in layouts):
        yield from open_what_opens(replace(found, format=RECORDS), "records", findings)
        return
    sound: list[int] = []
    for places, result in parts:
        if isinstance(result, Error):
            findings.add_error(found.files[places[0]].url, result)
        else:
            sound += places
    if sound and isinstance(conflict := attempt(sound), Error):
        urls = [found.files[place].url for place in sound]
        findings.add(next((url for url in reversed(urls) if url in str(conflict)), urls[0]), conflict, "mismatched")
    yield from layouts


def _open(found: DataFiles, findings: Findings) -> Layout:
    """Beside damaged metadata, the files are opened as they are stored."""
    context = Noting(findings, found.files)
    check_contents(found.files, context)
    try:
        return _open_despite_gaps(found, findings, context)
    except Error as error:
        if not findings.add_if_in_metadata(error, found.files):
            raise
    reader = found.format.open(found.files, OpenOptions(context))
    return Layout(None, reader, tuple(reader.schema.names))


def _open_despite_gaps(found: DataFiles, findings: Findings, context: ReadContext) -> Layout:
    """Metadata that lists a missing file is sound, and still describes the others."""
    try:
        return open_data_files(found, pa.schema([]), context)
    except MissingShardError as error:
        if not any(fault.kind == "missing" and fault.file in str(error) for fault in findings.faults):
            findings.add(found.files[0].store.url(found.files[0].root or ""), error, "missing")
    picked = [replace(file, globbed=True) for file in found.files]
    return open_data_files(replace(found, files=picked), pa.schema([]), context)
