"""Opens a dataset for a tool, and reads it in stored order."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.api import open
from xloader.api.dataset import Dataset
from xloader.columns.plain_types import plain_schema, recast_batch
from xloader.errors import PathError, PayloadError, UnknownColumnError, UsageError
from xloader.formats.base import FormatReader, LostRows
from xloader.layouts import Layout
from xloader.layouts.data_files import find_data_files
from xloader.runtime.blocking import check_stopped
from xloader.storage import Paths, resolve
from xloader.storage.context import ReadContext


@dataclass(frozen=True)
class Opened:
    dataset: Dataset

    @property
    def layout(self) -> Layout:
        return self.dataset._recipe.sources[0].layout

    @property
    def reader(self) -> FormatReader:
        return self.layout.reader

    @cached_property
    def schema(self) -> pa.Schema:
        """The selected columns, in plain types."""
        return plain_schema(self.dataset.schema)

    @cached_property
    def unit_starts(self) -> NDArray[np.int64]:
        """Each unit's first row, and then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.reader.units.rows)]).astype(np.int64)

    @property
    def rows(self) -> int:
        return int(self.unit_starts[-1])

    @property
    def stored_bytes(self) -> int:
        return sum(file.size for file in self.reader.files)

    @property
    def row_bytes(self) -> int:
        """An average row's size in memory."""
        return self.reader.footprint(self.schema.names).row_bytes if self.rows else 1

    def locate(self, row: int) -> tuple[int, int]:
        """The unit that holds `row`, and the row's number in it."""
        unit = int(self.unit_starts.searchsorted(row, "right")) - 1
        return unit, row - int(self.unit_starts[unit])

    def place(self, row: int) -> str:
        return self.reader.place(*self.locate(row))

    def chunks(self, start: int, stop: int) -> Generator[pa.RecordBatch, None, None]:
        context, stop = ReadContext(), min(stop, self.rows)
        while start < stop:
            unit, first = self.locate(start)
            count = min(stop, int(self.unit_starts[unit + 1])) - start
            with closing(self.reader.read(unit, first, first + count, self.schema.names, context)) as chunks:
                for chunk in chunks:
                    check_stopped()
                    assert not isinstance(chunk, LostRows)
                    yield recast_batch(chunk, self.schema).replace_schema_metadata()
            start += count

    def table(self, ranges: Iterable[tuple[int, int]]) -> pa.Table:
        chunks = [chunk for start, stop in ranges for chunk in self.chunks(start, stop)]
        return pa.Table.from_batches(chunks, self.schema)


def open_dataset(
    paths: Paths,
    split: str | None,
    format: str | None,
    columns: Sequence[str] | None = None,
    *,
    config: str | None = None,
    hidden: bool = False,
) -> Opened:
    """Records that are no Examples come unparsed. With `hidden`, the default is every column that can be selected."""
    opening = partial(open.open, paths, columns=list(dict.fromkeys(columns or ())) or None, split=split, config=config)
    try:
        try:
            opened = Opened(opening(format=format))
        except PayloadError:
            if format:
                raise
            opened = Opened(opening(format="records"))
    except UnknownColumnError as error:  # A mistake in the command, and not in the data.
        raise UsageError(str(error)) from None
    return selecting(opened, opened.reader.schema.names) if hidden and not columns else opened


def selecting(opened: Opened, columns: Sequence[str]) -> Opened:
    recipe = opened.dataset._recipe
    return Opened(
        Dataset(replace(recipe, sources=(replace(recipe.sources[0], columns=tuple(dict.fromkeys(columns))),)))
    )


def path_texts(paths: Paths) -> list[str]:
    texts = [os.fsdecode(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not texts or not all(texts):
        raise PathError("A path is empty. For the current folder, pass '.'.")
    return texts


def split_names(paths: Paths, format: str | None, config: str | None = None) -> list[str]:
    """Found without opening the data."""
    return list(dict.fromkeys(filter(None, find_data_files(resolve(paths), format, ReadContext(), config).splits)))


def main_split(names: Sequence[str]) -> str | None:
    """The split to show of a folder that has several."""
    return next((name for name in names if name.startswith("train")), names[0]) if len(names) > 1 else None
