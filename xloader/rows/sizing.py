"""How many bytes a row of a selection takes, which sets how many rows a window holds. The order depends on it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xloader.columns.plain_types import plain_schema, recast_batch
from xloader.errors import DataError
from xloader.formats.base import FormatReader
from xloader.storage.context import ReadContext

# Rows far above the average are let pass while they come to no more than this, as stored.
_EXCUSED_BYTES = 16 << 20
_FAR_ABOVE = 2
_SAMPLED_ROWS = 32


def heavy_row_bytes(
    reader: FormatReader, units: NDArray[np.int64], rows: NDArray[np.int64], columns: Sequence[str]
) -> int:
    """What a row takes in the files whose rows are far larger than the average, or 0 if there are none to speak of.

    A window may be filled from those files alone. `rows` are the selected ones in each of `units`.
    """
    file_rows = np.bincount(reader.units.file, reader.units.rows, len(reader.files)).astype(np.int64)
    sizes = np.array([file.size for file in reader.files], np.int64)
    stored = (sizes // np.maximum(file_rows, 1))[reader.units.file[units]]
    heaviest_first = np.argsort(-stored, kind="stable")
    excused = int(np.searchsorted(np.cumsum((stored * rows)[heaviest_first]), _EXCUSED_BYTES))
    if excused == len(units) or stored[heaviest_first[excused]] < _FAR_ABOVE * sizes.sum() // file_rows.sum():
        return 0
    unit = int(units[heaviest_first[excused]])
    count = min(_SAMPLED_ROWS, int(reader.units.rows[unit]))
    try:
        chunks = list(reader.read(unit, 0, count, columns, ReadContext(verify=False)))
    except DataError:  # The read that needs these rows reports it.
        return 0
    schema = plain_schema(pa.schema([reader.schema.field(name) for name in columns]))
    size = sum(recast_batch(chunk, schema).nbytes for chunk in chunks) // count
    # Rounded, so that the few bytes by which versions of Arrow may differ do not count.
    return 1 << (size * 3 // 4).bit_length()
