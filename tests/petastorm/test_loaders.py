import datetime
from decimal import Decimal

import numpy as np
import pytest
import torch
from support.petastorm_rows import stored_row
from support.sources import write

import xloader as xl
from xloader import petastorm
from xloader.petastorm import make_batch_reader, make_reader
from xloader.petastorm.pytorch import BatchedDataLoader, DataLoader, InMemBatchedDataLoader


def rows(store, *fields):
    return make_reader(store, fields, shuffle_row_groups=False)


def batches(plain, *fields):
    return make_batch_reader(plain, fields, shuffle_row_groups=False)


def test_torch_batches_of_rows(store):
    with petastorm.DataLoader(rows(store, "id", "even", "name", "price", "depth", "counts"), batch_size=2) as loader:
        batch = next(iter(loader))
    assert loader.reader.stopped
    assert (batch.pop("name"), batch.pop("price")) == (["café 0", "café 2"], [Decimal("0.5"), Decimal("2.5")])
    dtypes = {"id": torch.int64, "even": torch.uint8, "depth": torch.int32, "counts": torch.int64}
    assert {name: column.dtype for name, column in batch.items()} == dtypes
    for name, column in batch.items():
        np.testing.assert_array_equal(column, [stored_row(0)[name], stored_row(2)[name]])


@pytest.mark.parametrize("kind", [DataLoader, BatchedDataLoader])
@pytest.mark.parametrize("make", [rows, batches])
@pytest.mark.parametrize("capacity", [0, 1, 9, 100])
def test_each_loop_gives_each_row_once(plain, kind, make, capacity):
    np.random.seed(0)
    torch.manual_seed(0)
    loader = kind(make(plain, "id", "pair"), batch_size=7, shuffling_queue_capacity=capacity)
    for _ in range(2):
        taken = list(loader)
        assert [len(batch["id"]) for batch in taken] == [7, 7, 7, 7, 2]
        assert all(batch["pair"][:, 0].tolist() == batch["id"].tolist() for batch in taken)
        order = torch.cat([batch["id"] for batch in taken]).tolist()
        assert sorted(order) == list(range(30))
        assert capacity == 1 or (order == list(range(30))) == (capacity == 0)


def test_a_users_collate_and_transform(plain):
    assert next(iter(DataLoader(batches(plain, "id", "x"), 2, list))) == [{"id": 0, "x": 0}, {"id": 1, "x": 0.5}]
    for make in (rows, batches):
        loader = BatchedDataLoader(make(plain, "id"), 5, transform_fn=lambda values: -torch.as_tensor(values))
        assert next(iter(loader))["id"].tolist() == [0, -1, -2, -3, -4]


@pytest.mark.parametrize("field", ["big", "tags"])
def test_what_torch_lacks_is_named(store, field):
    with pytest.raises(TypeError, match=f"'{field}'"):
        list(DataLoader(rows(store, field)))


def test_rows_held_in_memory(plain):
    loader = InMemBatchedDataLoader(batches(plain, "id"), batch_size=4, num_epochs=2, rows_capacity=6)
    assert [batch["id"].tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5]] * 2


def test_a_tensorflow_dataset_of_rows(store):
    dataset = petastorm.make_petastorm_dataset(rows(store, "id", "name", "price", "depth", "sized", "tags"))
    forms = [(spec.dtype.name, spec.shape.as_list()) for spec in dataset.element_spec]
    text = ("string", [])
    assert forms == [("int64", []), text, text, ("int32", [4, 5]), ("uint8", [None, None, 3]), ("string", [None])]
    taken = list(dataset.repeat(2).as_numpy_iterator())
    assert len(taken) == 48
    row = taken[25]
    assert (row.id, row.name, row.price, row.tags.tolist()) == (2, "café 2".encode(), b"2.5", [b"t0", b"t1", b"t2"])
    np.testing.assert_array_equal(row.sized, stored_row(2)["sized"])


def test_keras_fits_on_batches(plain):
    import keras

    dataset = petastorm.make_petastorm_dataset(batches(plain, "id", "x")).unbatch().batch(30)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.compile(keras.optimizers.SGD(0.005), "mse")
    model.fit(dataset.map(lambda batch: (batch.x[:, None], batch.id)), epochs=8, shuffle=False, verbose=0)
    assert model.get_weights()[0].item() == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("make", "expected"), [(rows, (19723, 1704110400 * 10**6)), (batches, (1704067200 * 10**9, 1704110400 * 10**9))]
)
def test_times_reach_tensorflow_in_petastorms_units(plain, make, expected):
    day, at = next(petastorm.make_petastorm_dataset(make(plain, "day", "at")).as_numpy_iterator())
    assert (np.ravel(day)[0], np.ravel(at)[0]) == expected


def test_a_time_beyond_nanoseconds_is_named_in_tensorflow(tmp_path):
    import tensorflow as tf

    with pytest.raises(tf.errors.OpError, match="'day' holds a time"):
        list(petastorm.make_petastorm_dataset(batches(write(tmp_path / "0.parquet", {"day": [datetime.date.max]}))))


def test_a_transform_may_leave_a_shape_open(store):
    spec = petastorm.TransformSpec(lambda row: {"id": np.full(2, row["id"])}, [("id", np.int64, None, False)])
    dataset = petastorm.make_petastorm_dataset(
        make_reader(store, ["id"], transform_spec=spec, shuffle_row_groups=False)
    )
    assert dataset.element_spec.id.shape.rank is None
    assert next(dataset.skip(1).as_numpy_iterator()).id.tolist() == [2, 2]


@pytest.mark.parametrize("make", [rows, batches])
def test_a_null_is_named_in_tensorflow(plain, make):
    import tensorflow as tf

    with pytest.raises(tf.errors.OpError, match="'gap' holds a null"):
        list(petastorm.make_petastorm_dataset(make(plain, "gap")))


def test_tf_tensors(plain):
    from xloader.petastorm.tf_utils import tf_tensors

    reader = batches(plain, "id")
    assert [tf_tensors(reader).id.numpy().tolist() for _ in range(2)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(xl.Error, match="no shuffling queue"):
        tf_tensors(reader, shuffling_queue_capacity=10)
