"""Arrow's extension types, alone and inside the lists that `window` makes."""

import numpy as np
import pyarrow as pa
import pytest

import xloader as xl

COLUMNS = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2)),
    "uuid": pa.array([bytes([byte]) * 16 for byte in range(3)], pa.uuid()),
    "json": pa.array(["1", "{}", "[]"], pa.json_()),
    "bool8": pa.array([1, 0, 1], pa.bool8()),
}


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
@pytest.mark.parametrize("column", COLUMNS.values(), ids=list(COLUMNS))
def test_they_are_written_alone_and_in_windows(tmp_path, column, format):
    rows = xl.write(pa.table({"x": column}), tmp_path / "rows", format=format)
    (batch,) = xl.write(rows.window(2), tmp_path / "windows", format=format).batch(2).to_arrow()
    values = column.to_pylist()
    assert batch["x"].type == pa.list_(column.type, 2)
    assert batch["x"].to_pylist() == [values[:2], values[1:]]
