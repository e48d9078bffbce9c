import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support.sources import write

import xloader as xl


def tensors(path, shape, name="ray.data.arrow_tensor"):
    metadata = {"ARROW:extension:name": name, "ARROW:extension:metadata": shape}
    schema = pa.schema([pa.field("grid", pa.list_(pa.int8()), metadata=metadata)])
    return write(path, pa.table({"grid": [range(6)]}, schema))


def test_tensors_from_ray_have_their_shapes():
    (batch,) = xl.open(Path(__file__).parents[1] / "data" / "ray_tensors.parquet").batch(4)
    assert batch["grid"].tolist() == batch["inner"]["grid"].tolist() == np.arange(24).reshape(4, 2, 3).tolist()
    assert batch["mask"].tolist() == (np.arange(8).reshape(4, 2) % 3 == 0).tolist()
    assert batch["varying"]["shape"].tolist() == [[1, 2], [2, 2], [3, 2], [4, 2]]


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("shape", [(6,), (3, 2), (1, 2, 1, 3)], ids=str)
def test_a_pickled_shape_is_read(tmp_path, shape, protocol):
    (batch,) = xl.open(tensors(tmp_path / "a.parquet", pickle.dumps(shape, protocol))).batch(1)
    assert batch["grid"].tolist() == [np.arange(6).reshape(shape).tolist()]


@pytest.mark.parametrize("shape", [pickle.dumps(os.getcwd), b"\x80\x05K", "[2, -7]", "{"], ids=repr)
def test_any_other_shape_is_refused(tmp_path, shape):
    with pytest.raises(xl.SchemaError, match=r"a\.parquet gives the Ray tensor 'grid' a shape that makes no sense"):
        xl.open(tensors(tmp_path / "a.parquet", shape))


def test_files_whose_shapes_differ_are_refused(tmp_path):
    tensors(tmp_path / "a.parquet", "[2, 3]")
    tensors(tmp_path / "b.parquet", "[3, 2]")
    with pytest.raises(xl.SchemaError, match=r"'grid' is .* in .*a\.parquet but .* in .*b\.parquet"):
        xl.open(tmp_path)
