"""Opens a dataset for a tool, and reads it in stored order."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from xloader.api import open
from xloader.api.dataset import Dataset
from xloader.columns.plain_types import plain_schema
from xloader.errors import PayloadError, UnknownColumnError, UsageError
from xloader.formats.base import FormatReader, LostRows
from xloader.layouts import Layout
from xloader.layouts.data_files import find_data_files
from xloader.layouts.metadata.dataset_card import config_names
from xloader.rows.selection import Selection
from xloader.storage import Paths, resolve
from xloader.storage.context import ReadContext
from xloader.tools.common.paths import is_table
from xloader.utils.properties import cached_property


@dataclass(frozen=True)
class OpenedDataset:
    """A dataset fresh from `xl.open`, whose rows are read as they are stored: in order, and without codecs."""

    dataset: Dataset

    @property
    def layout(self) -> Layout:
        return self.dataset._recipe.sources[0].layout

    @property
    def selection(self) -> Selection:
        return self.dataset._recipe.sources[0].selection

    @property
    def reader(self) -> FormatReader:
        return self.layout.reader

    @cached_property
    def schema(self) -> pa.Schema:
        """The selected columns, in plain types."""
        return plain_schema(self.dataset.schema)

    @property
    def rows(self) -> int:
        return self.selection.rows

    @property
    def stored_bytes(self) -> int:
        return sum(file.size for file in self.reader.files)

    @property
    def row_bytes(self) -> int:
        """An average row's size in memory."""
        return self.reader.footprint(self.schema.names).row_bytes if self.rows else 1

    def locate(self, row: int) -> tuple[int, int]:
        """The unit that holds `row`, and the row's number in it."""
        row_map = self.selection.row_map
        entry = row_map.holding(row)
        return int(row_map.unit[entry]), row - int(row_map.bounds[entry])

    def chunks(self, start: int, stop: int) -> Generator[pa.RecordBatch, None, None]:
        """The rows from `start` to `stop`, or to the last."""
        if start >= (stop := min(stop, self.rows)):
            return
        ranges = np.array([[start, stop]], np.int64)
        with closing(self.selection.read(ranges, self.schema, ReadContext())) as chunks:
            for chunk in chunks:
                assert not isinstance(chunk, LostRows)
                yield chunk.replace_schema_metadata()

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
    version: int | None = None,
    hidden: bool = False,
) -> OpenedDataset:
    """As `xl.open`, but records that are no Examples come unparsed. `hidden` adds the columns that a layout hides."""
    names = list(dict.fromkeys(columns or ())) or None
    opening = partial(open.open, paths, columns=names, split=split, config=config, version=version)
    try:
        try:
            opened = OpenedDataset(opening(format=format))
        except PayloadError:
            if format:
                raise
            opened = OpenedDataset(opening(format="records"))
    except UnknownColumnError as error:  # A mistake in the command, and not in the data.
        raise UsageError(str(error)) from None
    if columns or not hidden:
        return opened
    recipe = opened.dataset._recipe
    source = replace(recipe.sources[0], columns=tuple(dict.fromkeys(opened.reader.schema.names)))
    return OpenedDataset(Dataset(replace(recipe, sources=(source,))))


def split_names(paths: Paths, format: str | None, config: str | None = None) -> list[str]:
    """The names of the splits, found without opening the data. A table has none."""
    if is_table(paths):
        return []
    return list(dict.fromkeys(filter(None, find_data_files(resolve(paths), format, ReadContext(), config).splits)))


def configuration_names(paths: Paths) -> list[str]:
    return [] if is_table(paths) else config_names(resolve(paths), ReadContext())


def main_split(names: Sequence[str]) -> str | None:
    """The split to show of a folder that has several."""
    return next((name for name in names if name.startswith("train")), names[0]) if len(names) > 1 else None
