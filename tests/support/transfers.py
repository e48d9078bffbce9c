"""Rows of every form, and the ways of batching them, for the tests of `pin_memory` and `device`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import xloader as xl

ROWS = 2003
NUMBERS = ["id", "x", "flag", "time", "vector"]


@pytest.fixture(scope="module")
def every_form(tmp_path_factory):
    rng = np.random.default_rng(0)
    tokens = [rng.integers(100, size=row % 7).tolist() for row in range(ROWS)]
    columns = {
        "id": np.arange(ROWS),
        "x": rng.standard_normal(ROWS, np.float32),
        "flag": rng.random(ROWS) < 0.5,
        "time": np.arange(ROWS).astype("datetime64[ms]"),
        "vector": pa.FixedSizeListArray.from_arrays(rng.integers(256, size=3 * ROWS, dtype=np.uint8), 3),
        "text": [f"row {row}" for row in range(ROWS)],
        "tokens": tokens,
        "deep": [[row[:2], row[2:]] for row in tokens],
        "point": [{"x": row / 2, "name": str(row)} for row in range(ROWS)],
    }
    pq.write_table(pa.table(columns), path := tmp_path_factory.mktemp("forms") / "rows.parquet")
    return lambda *names: xl.open(path, columns=list(names) or None)


def _odd_shapes(batch):
    odd = batch["id"][batch["id"] % 2 == 1]
    return {"odd": odd, "none": odd[:0], "total": odd.sum(), "half": torch.from_numpy(batch["x"]).bfloat16()}


def _reshape_in_place(batch):
    batch["x"].shape, batch["vector"].shape, batch["id"].dtype = (-1, 1), (-1,), np.float64
    return batch


def _add_one(batch):
    return batch | {"x": batch["x"] + 1}


BATCHINGS = {
    "numbers": lambda rows: rows(*NUMBERS).shuffle(0).batch(7),
    "every form": lambda rows: rows().shuffle(0).batch(7),
    "one at a time": lambda rows: rows().batch(50).options(prefetch=1),
    "padded": lambda rows: rows("id", "tokens").decode(tokens=xl.Pad()).batch(7, remainder="pad"),
    "packed": lambda rows: rows("tokens").pack("tokens", 16).batch(3),
    "one column mapped": lambda rows: rows(*NUMBERS).shuffle(0).batch(7).map(_add_one),
    "reshaped in place": lambda rows: rows(*NUMBERS).batch(7).map(_reshape_in_place),
    "mapped to other shapes": lambda rows: rows("id", "x").batch(7).map(_odd_shapes),
}


def plain(value, fits=lambda tensor: True):
    """A batch as Python's own values. Each of its tensors must fit."""
    if isinstance(value, dict):
        return {name: plain(child, fits) for name, child in value.items()}
    if isinstance(value, list | tuple):
        return [plain(child, fits) for child in value]
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_nested:
        return "nested", plain(value.values(), fits), plain(value.offsets(), fits)
    assert value.is_contiguous() and (fits(value) or not value.numel())
    return value.dtype, value.shape, value.tolist()
