"""Writes `ray_tensors.parquet` beside this file with Ray Data's own conversion to Arrow. Needs `ray`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ray.data.extensions import ArrowTensorArray

grid = ArrowTensorArray.from_numpy(np.arange(24, dtype=np.float32).reshape(4, 2, 3))
table = {
    "grid": grid,
    "mask": ArrowTensorArray.from_numpy(np.arange(8).reshape(4, 2) % 3 == 0),
    "inner": pa.StructArray.from_arrays([grid, pa.array(range(4))], ["grid", "id"]),
    "varying": ArrowTensorArray.from_numpy([np.ones((row + 1, 2), np.int8) for row in range(4)]),
}
pq.write_table(pa.table(table), Path(__file__).with_name("ray_tensors.parquet"))
