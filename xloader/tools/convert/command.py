"""The function behind `xloader convert`: it cuts the rows into shards, and writes those on threads."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from xloader.columns.nested import with_child_types
from xloader.columns.plain_types import recast_batch
from xloader.errors import UsageError, did_you_mean
from xloader.formats.arrow_types import parts_of, storage_type
from xloader.formats.base import FormatWriter
from xloader.formats.registry import writable_formats
from xloader.layouts.base import Declaration
from xloader.layouts.metadata.manifest import MANIFEST_NAME, Manifest
from xloader.runtime.progress import ProgressCallback, progress_counter
from xloader.runtime.ranks import default_threads
from xloader.storage import Paths
from xloader.storage.parallel import map_in_threads
from xloader.tools.common.dataset import OpenedDataset, open_dataset
from xloader.tools.common.paths import path_texts
from xloader.tools.convert.destination import check_apart, local_folder, staged, unfinished
from xloader.utils.arguments import parse_size

SHARD_SIZE = "128MiB"


@dataclass(frozen=True)
class ConvertResult:
    """The result of `convert`. `notes` say what was changed, and what other readers of the files should know."""

    folder: str
    format: str
    files: int
    bytes: int
    rows: int
    columns: int
    notes: list[str]


def convert(
    paths: Paths,
    folder: str | os.PathLike[str],
    *,
    to: str,
    columns: Sequence[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    format: str | None = None,
    compression: str | None = None,
    shard_size: int | str = SHARD_SIZE,
    float32: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> ConvertResult:
    """Writes a local `folder`, which appears only once it is whole. `shard_size` counts rows as they are in memory."""
    formats = writable_formats()
    if not (output := formats.get(to)) or not output.writer:
        raise UsageError(
            f"to is {to!r}, but must be {' or '.join(map(repr, formats))}.{did_you_mean(str(to), formats)}"
        )
    extensions = output.written_extensions()
    if compression not in (None, *extensions):
        raise UsageError(f"The compression of {to} is one of {', '.join(extensions)}, not {compression!r}.")
    compression = compression or next(iter(extensions))
    shard_bytes = parse_size(shard_size, "The shard size")
    texts, target = path_texts(paths), local_folder(folder)
    opened = open_dataset(texts, split, format, columns, config=config, hidden=True)
    if not opened.schema.names:
        raise UsageError("The files have no rows and no columns, so there is nothing to convert.")
    schema = pa.schema([(field.name, _rounded(field.type) if float32 else field.type) for field in opened.schema])
    writer = output.writer(schema, compression)

    count = max(1, min(opened.rows, -(-opened.rows * opened.row_bytes // shard_bytes)))
    cuts = [opened.rows * number // count for number in range(count + 1)]
    names = [f"part-{number:05}-of-{count:05}.{extensions[compression]}" for number in range(count)]
    check_apart(texts, opened.reader.files, target / names[0])
    shards = {name: range(*ends) for name, ends in zip(names, pairwise(cuts), strict=True)}
    with staged(target, overwrite) as stage:
        _write_shards(opened, writer, shards, stage, progress)
        rows = {name: len(shard) for name, shard in shards.items()}
        manifest = Manifest(schema, rows, dict(sorted(writer.features.items())), _declaration(opened, bool(columns)))
        with unfinished(stage, MANIFEST_NAME).open("wb") as file:
            file.write(manifest.encode())
            _sync(file)
    size = sum((target / name).stat().st_size for name in names)
    notes = [*_notes_on_changes(opened, schema), *writer.notes()]
    return ConvertResult(str(target), to, count, size, opened.rows, len(schema), notes)


def _rounded(kind: pa.DataType) -> pa.DataType:
    """`kind` with float32 in place of each float64."""
    if pa.float64() not in list(parts_of(kind)):
        return kind
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.fixed_shape_tensor(pa.float32(), kind.shape, kind.dim_names, kind.permutation)
    kind = storage_type(kind)
    children = [_rounded(kind.field(index).type) for index in range(kind.num_fields)]
    return with_child_types(kind, children) if children else pa.float32()


def _write_shards(
    opened: OpenedDataset,
    writer: FormatWriter,
    shards: dict[str, range],
    stage: Path,
    progress: ProgressCallback | None,
) -> None:
    advance = progress_counter(opened.rows, progress)

    def write(run: list[str]) -> None:
        held: list[pa.RecordBatch] = []

        def take(rows: int) -> Iterator[pa.RecordBatch]:
            while rows:
                chunk = held.pop() if held else recast_batch(next(chunks), writer.schema)
                if chunk.num_rows > rows:
                    held.append(chunk[rows:])
                yield (chunk := chunk[:rows])
                rows -= chunk.num_rows
                advance(chunk.num_rows)

        with closing(opened.chunks(shards[run[0]].start, shards[run[-1]].stop)) as chunks:
            for name in run:
                with unfinished(stage, name).open("wb") as file:
                    writer.write(file, take(len(shards[name])))
                    _sync(file)

    list(map_in_threads(write, _shards_by_thread(opened, shards), default_threads()))


def _shards_by_thread(opened: OpenedDataset, shards: dict[str, range]) -> list[list[str]]:
    """The shards of each thread. One that begins far into a unit that cannot seek goes with the one before it."""

    def is_costly_to_reach(rows: range) -> bool:
        unit, skipped = opened.locate(rows.start)
        return skipped > len(rows) and not opened.reader.units.seekable[unit]

    runs: list[list[str]] = []
    for name, rows in shards.items():
        if runs and is_costly_to_reach(rows):
            runs[-1].append(name)
        else:
            runs.append([name])
    return runs


def _sync(file: BinaryIO) -> None:
    """The folder's new name must not reach the disk before its files do."""
    file.flush()
    os.fsync(file.fileno())


def _declaration(opened: OpenedDataset, all_chosen: bool) -> Declaration:
    """What the source's layout says of the columns that are written, for the manifest to carry on."""
    layout, names = opened.layout, opened.schema.names
    return Declaration(
        codecs={name: codec for name, codec in layout.codecs.items() if name in names},
        class_names={
            path: classes for path, classes in layout.class_names.items() if {path, path.split(".")[0]} & set(names)
        },
        images=[name for name in layout.images if name in names],
        hidden=[] if all_chosen else [name for name in names if name not in layout.default_columns],
    )


def _notes_on_changes(opened: OpenedDataset, written: pa.Schema) -> Iterator[str]:
    rounded = [field.name for field in written if field.type != opened.schema.field(field.name).type]
    if rounded:
        yield f"Rounded from float64 to float32: {', '.join(map(repr, rounded))}."
    stored = opened.dataset.schema
    if categorical := [field.name for field in stored if any(map(pa.types.is_dictionary, parts_of(field.type)))]:
        yield f"Written as their values, without the list of categories: {', '.join(map(repr, categorical))}."
