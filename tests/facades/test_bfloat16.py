import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import xloader as xl
from xloader.columns import bfloat16

ml_dtypes, torch, tf = map(pytest.importorskip, ("ml_dtypes", "torch", "tensorflow"))
VALUES = [[1.5, -(2.0**100)], [0.25, 3.0], [7.0, 0.0], [-1.0, 2.0**-100]]
MAKERS = {
    "numpy": lambda values: values.astype(ml_dtypes.bfloat16),
    "torch": lambda values: torch.from_numpy(values).bfloat16().requires_grad_(),
    "tensorflow": lambda values: tf.cast(values, tf.bfloat16),
}


@pytest.fixture
def rows(tmp_path):
    pq.write_table(pa.table({"x": pa.array(VALUES, pa.list_(pa.float32(), 2))}), tmp_path / "a.parquet")
    return xl.open(tmp_path / "a.parquet").batch(4)


@pytest.mark.parametrize("maker", MAKERS)
def test_it_reaches_every_facade_and_format(rows, tmp_path, maker):
    def convert(batch):
        values = MAKERS[maker](batch["x"])
        return {"x": values, "ragged": list(map(list, values)), "scalars": list(values[:, 0])}

    mapped = rows.map(convert)
    (plain,), (in_torch,), (in_tf,), (arrow,) = mapped, mapped.to_torch(), mapped.to_tf(), mapped.to_arrow()
    for name in plain:
        assert (in_torch[name].dtype, in_tf[name].dtype) == (torch.bfloat16, tf.bfloat16)
    assert plain["x"].dtype == plain["ragged"].values.dtype == ml_dtypes.bfloat16
    assert plain["x"].tolist() == in_torch["x"].tolist() == in_tf["x"].numpy().tolist() == VALUES
    assert arrow["x"].to_pylist() == arrow["ragged"].to_pylist() == in_tf["ragged"].to_list() == VALUES
    for format, data in (("parquet", mapped), ("tfrecord", [convert({"x": np.float32(VALUES)})])):
        (batch,) = xl.write(data, tmp_path / format, format=format).batch(4)
        assert batch["x"].dtype == np.float32 and batch["x"].tolist() == batch["ragged"].tolist() == VALUES


def new_tensor():
    tensor = torch.tensor(VALUES, dtype=torch.bfloat16)
    return tensor, tensor.data_ptr()


def new_array():
    """Aligned as torch's memory is, since TensorFlow copies any other."""
    memory = np.empty(64 + np.size(VALUES), ml_dtypes.bfloat16)
    array = memory[-memory.ctypes.data % 64 // 2 :][: np.size(VALUES)].reshape(np.shape(VALUES))
    array[:] = VALUES
    return array, array.ctypes.data


@pytest.mark.parametrize("new", [new_tensor, new_array])
def test_it_is_not_copied(rows, new):
    if new is new_tensor and not hasattr(torch._C, "_storage_Use_Count"):
        pytest.skip("this torch does not tell whether a map keeps a tensor")

    def make(_):
        values, address = new()
        return {"x": values, "address": np.full(len(values), address)}

    mapped = rows.map(make)
    (plain,), (in_torch,), (in_tf,) = mapped, mapped.to_torch(), mapped.to_tf()
    from_tf = torch.from_dlpack(tf.experimental.dlpack.to_dlpack(in_tf["x"]))
    addresses = [plain["x"].ctypes.data, in_torch["x"].data_ptr(), from_tf.data_ptr()]
    assert addresses == [int(batch["address"][0]) for batch in (plain, in_torch, in_tf)]


def test_it_crosses_processes_and_workers(rows):
    mapped = rows.map(lambda batch: {"x": batch["x"].astype(ml_dtypes.bfloat16)}, processes=1)
    in_workers = rows.map(lambda batch: {"x": batch["x"].astype(ml_dtypes.bfloat16)}).to_torch().batches
    for (batch,) in (mapped.to_torch(), torch.utils.data.DataLoader(in_workers, batch_size=None, num_workers=1)):
        assert batch["x"].dtype == torch.bfloat16 and batch["x"].tolist() == VALUES


def test_torch_needs_no_ml_dtypes(rows, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    monkeypatch.setattr(bfloat16, "numpy_dtype", bfloat16.numpy_dtype.__wrapped__)
    mapped = rows.map(lambda batch: {"x": MAKERS["torch"](batch["x"])})
    (plain,), (in_torch,), (arrow,) = mapped, mapped.to_torch(), mapped.to_arrow()
    assert in_torch["x"].dtype == torch.bfloat16 and in_torch["x"].tolist() == arrow["x"].to_pylist() == VALUES
    for compute in (lambda values: values + 1, lambda values: values.astype(np.float32)):
        with pytest.raises((TypeError, ValueError)):
            compute(plain["x"])
