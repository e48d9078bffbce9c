"""The same batches, over the same memory, as each framework's own kind of dataset."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import torch
from support.arrow_values import encoded, rows_of
from support.numbered import FORMATS, ids, steps, workers, write_numbered

import xloader as xl
from xloader._native import rows as native
from xloader.engine.stages import gather
from xloader.rows import base

COLUMNS = {
    "label": lambda row: row % 2,
    "point": lambda row: [row % 2 - 0.5, row / 128, 1.0],
    "name": lambda row: b"row %d" % row,
    "tokens": lambda row: [row] * (row % 4),
}
POINT = pa.schema({"point": pa.list_(pa.float32(), 3)})


@pytest.fixture(scope="module", params=FORMATS)
def any_folder(request, tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), [60, 40], request.param, 16, **COLUMNS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), [60, 40], group=16, **COLUMNS)


@pytest.fixture
def dataset(folder):
    return xl.open(folder, columns=["id", "label", "point"], schema=POINT).shuffle(0).batch(16)


@pytest.mark.parametrize("columns", [["id", "point", "name"], ["id", "tokens"]])
def test_all_facades_give_equal_batches_at_any_thread_count(any_folder, columns):
    dataset = xl.open(any_folder, columns=columns, schema=POINT).shuffle(4, memory=2000).batch(8).repeat(2)
    expected = [batch.to_pylist() for batch in dataset.options(threads=1).to_arrow()]
    assert all(row[name] == COLUMNS[name](row["id"]) for batch in expected for row in batch for name in columns[1:])
    for threads, facade in [(2, "to_numpy"), (3, "to_torch"), (5, "to_tf")]:
        assert [encoded(rows_of(batch)) for batch in getattr(dataset.options(threads=threads), facade)()] == expected


@pytest.mark.parametrize("mapped", [False, True])
def test_every_facade_hands_over_the_memory_of_the_gather(dataset, monkeypatch, mapped):
    gathered = []

    def watch(schema, capsule):
        gathered.append(import_batch(schema, capsule))
        return gathered[-1]

    import_batch = base.import_batch
    monkeypatch.setattr(base, "import_batch", watch)
    monkeypatch.setattr(gather, "import_batch", watch)
    dataset = dataset.map(dict) if mapped else dataset
    for loader, address in [
        (dataset.to_numpy(), lambda column: column.ctypes.data),
        (dataset.to_arrow(), lambda column: column.flatten().to_numpy().ctypes.data),
        (dataset.to_torch(), torch.Tensor.data_ptr),
        (dataset.to_tf(), lambda column: np.asarray(memoryview(column)).ctypes.data),
    ]:
        gathered.clear()
        batches = list(loader)
        made = {
            batch["point"].values.buffers()[1].address + 12 * row
            for batch in gathered
            for row in range(0, len(batch), 16)
        }
        assert {address(batch["point"]) for batch in batches} == made
    assert np.frombuffer(native.allocate(10), np.uint8).ctypes.data % 64 == 0


def test_plain_numbers_are_the_memory_of_the_gather_too(dataset, monkeypatch):
    gathered, original = [], native.gather_columns
    monkeypatch.setattr(native, "gather_columns", lambda *given: gathered.append(made := original(*given)) or made)
    for loader, address in [
        (dataset.to_numpy(), lambda column: column.ctypes.data),
        (dataset.to_torch(), torch.Tensor.data_ptr),
        (dataset.to_tf(), lambda column: np.asarray(memoryview(column)).ctypes.data),
    ]:
        gathered.clear()
        batches = list(loader)
        ids = [np.frombuffer(numbers[0], np.uint8) for numbers, *_ in gathered]
        made = {own.ctypes.data + byte for own in ids for byte in range(0, len(own), 16 * 8)}
        assert {address(batch["id"]) for batch in batches} == made


def test_torch_gets_a_real_loader_with_the_tables_types(folder):
    loader = xl.open(folder, schema=POINT).batch(8).to_torch(label="label", weight="id")
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (len(loader), loader.batch_size, loader.num_workers) == (13, None, 0)
    features, label, weight = next(iter(loader))
    assert (list(features), label.dtype, weight.tolist()) == (["point", "name", "tokens"], torch.int64, list(range(8)))
    assert (features["point"].shape, features["name"][1], features["tokens"].layout) == ((8, 3), b"row 1", torch.jagged)
    assert features["tokens"].unbind()[2].tolist() == [2, 2]


def test_tensorflow_gets_a_full_spec_and_a_cardinality(folder):
    opened = xl.open(folder, schema=POINT)
    uneven = opened.batch(8).to_tf(label=["label", "id"])
    assert uneven.element_spec == (
        {
            "point": tf.TensorSpec([None, 3], tf.float32),
            "name": tf.TensorSpec([None], tf.string),
            "tokens": tf.RaggedTensorSpec([None, None], tf.int64, 1),
        },
        {"label": tf.TensorSpec([None], tf.int64), "id": tf.TensorSpec([None], tf.int64)},
    )
    padded = opened.decode(tokens=xl.Pad(5)).batch(8, remainder="pad").to_tf()
    assert (padded.element_spec["tokens"].shape, padded.element_spec["_valid"].shape) == ([8, 5], [8])
    assert opened.decode(tokens=xl.Pad()).batch(10).to_tf().element_spec["tokens"].shape.as_list() == [10, None]
    assert (uneven.cardinality(), len(opened.batch(8).repeat(2).to_tf())) == (13, 26)
    assert opened.batch(8).repeat().to_tf().cardinality() == tf.data.INFINITE_CARDINALITY
    assert list(opened.slice(0, 0).batch(8).to_tf()) == []


@pytest.mark.parametrize("facade", ["to_tf", "to_torch"])
def test_a_mistyped_label_is_refused_at_once(dataset, facade):
    with pytest.raises(xl.SchemaError, match="Did you mean 'label'"):
        getattr(dataset, facade)(label="lable")
    with pytest.raises(xl.UsageError, match='remainder="pad"'):
        getattr(dataset, facade)(label="label", weight="_valid")


def test_tf_data_goes_on_from_it_an_epoch_for_each_pass(dataset):
    run, ours = steps(dataset.repeat(6)), dataset.to_tf()
    assert steps([next(iter(ours))]) == run[:1]
    assert steps(ours) == run[:7]
    doubled = ours.map(lambda batch: {"id": 2 * batch["id"]}, num_parallel_calls=2).repeat(2).prefetch(3)
    assert steps(doubled) == [[2 * row for row in step] for step in run[7:21]]

    @tf.function
    def collect():
        rows = tf.zeros([0], tf.int64)
        for batch in ours:
            tf.autograph.experimental.set_loop_options(shape_invariants=[(rows, tf.TensorShape([None]))])
            rows = tf.concat([rows, batch["id"]], 0)
        return rows

    assert [*collect().numpy(), *collect().numpy()] == [row for step in run[21:35] for row in step]
    assert steps(dataset.to_tf(epoch=5)) == run[35:]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_tf_pass_that_is_left_early_counts_unless_it_is_a_peek(dataset, mapped):
    ours, run = (dataset.map(dict) if mapped else dataset).to_tf(), steps(dataset.repeat(6))
    for epoch, count in [(0, 1), (0, 2), (0, 3), (1, 6), (2, 2), (2, 2), (2, 2), (3, 7)]:
        assert steps(ours.take(count)) == run[7 * epoch :][:count]
    assert not workers()


@pytest.mark.parametrize("take", [None, 12])
@pytest.mark.parametrize("columns", [["id", "point"], ["id", "tokens"]])
def test_an_endless_tf_stream_goes_on_at_the_very_batch_where_it_was_left(folder, columns, take):
    stream = xl.open(folder, columns=columns, schema=POINT).shuffle(0).batch(4).repeat()
    stream = stream.decode(tokens=xl.Pad()) if "tokens" in columns else stream
    ours = (stream if take is None else stream.take(take)).to_tf()
    seen = []
    for count in (3, 12, 7, 11, 5):
        assert steps(ours.take(2)) == steps(stream.take(len(seen) + 2))[-2:]
        seen += steps(itertools.islice(ours, count))
    assert seen == steps(stream.take(38))


def test_to_tf_starts_mid_epoch_only_when_passes_stay_whole(dataset):
    resumed, run = dataset.resume(dataset.state_after(3)), steps(dataset.repeat(3))
    with pytest.raises(xl.UsageError, match=r"\.repeat\(\)"):
        resumed.to_tf()
    assert steps(resumed.repeat().to_tf().take(9)) == steps(resumed.repeat().take(9).to_tf()) == run[3:12]
    assert steps(resumed.take(4).to_tf()) == run[3:7]
    with pytest.raises(xl.UsageError, match="4 steps that are left"):
        resumed.take(6).to_tf()
    stream = dataset.repeat().take(6)
    uneven = stream.resume(stream.state_after(2)).to_tf()
    assert [steps(uneven), steps(uneven)] == [run[2:6], run[6:12]]
    assert steps(dataset.resume(dataset.state_after(7)).to_tf()) == run[7:14]


def test_the_form_of_a_map_is_learnt_or_declared(folder, dataset):
    def describe(batch):
        return {
            "id": batch["id"][:2],
            "wide": np.tile(batch["point"], 2)[:, ::-1],
            "count": len(batch["id"]),
            "text": ["a"],
        }

    ours = dataset.map(describe).to_tf()
    assert ours.element_spec["wide"] == tf.TensorSpec([None, 6], tf.float32)
    assert [int(batch["count"]) for batch in ours] == [16] * 6 + [4]
    padded = (
        xl.open(folder, columns=["point", "tokens"], schema=POINT).decode(tokens=xl.Pad()).batch(8).map(dict).to_tf()
    )
    assert [padded.element_spec[name].shape.as_list() for name in ("point", "tokens")] == [[None, 3], [None, None]]
    square = dataset.map(lambda batch: {"id": batch["id"], "pairs": np.eye(len(batch["id"]))})
    with pytest.raises(tf.errors.OpError, match=r"'pairs'.*spec="):
        list(square.to_tf())
    spec = {"id": tf.TensorSpec([None], tf.int64), "pairs": tf.TensorSpec([None, None], tf.float64)}
    assert ids(square.to_tf(spec=spec)) == ids(dataset)


def test_a_width_that_a_map_shows_only_on_equal_batches_is_not_taken_for_static(tmp_path):
    def pair_rows(batch):
        return {"pairs": batch["tokens"].reshape(2, 2, batch["tokens"].shape[1])}  # Fails on a single row.

    folder = write_numbered(tmp_path, [20], tokens=lambda row: [row] * (row % 4 + row // 16))
    dataset = xl.open(folder, columns=["tokens"]).decode(tokens=xl.Pad()).batch(4).map(pair_rows)
    assert [batch["pairs"].shape[2] for batch in dataset.to_tf()] == [3, 3, 3, 3, 4]


def test_the_samples_for_a_map_are_read_once(folder, monkeypatch):
    gathered, original = [], gather.Gatherer.gather
    monkeypatch.setattr(gather.Gatherer, "gather", lambda *given: gathered.append(given[3]) or original(*given))
    xl.open(folder, columns=["tokens"]).decode(tokens=xl.Pad()).batch(8).map(dict).to_tf()
    assert gathered == [8] * 4 + [1] * 8


def test_a_map_may_tokenise_give_no_text_and_use_any_byte_order(folder):
    def tokenise(batch):
        width = max(map(len, batch["name"]))
        first = [name for name in batch["name"] if name == b"row 0"]
        return {"id": batch["id"].astype(">i4"), "letters": np.zeros((len(batch["id"]), width)), "first": first}

    dataset = xl.open(folder, columns=["id", "name"]).batch(8).map(tokenise)
    for loader in (dataset.to_tf(), dataset.to_torch()):
        assert ids(loader) == list(range(100))
        assert [batch["letters"].shape[1] for batch in loader] == [5] + [6] * 12


@pytest.mark.parametrize("endless", [False, True])
def test_keras_fits_for_several_epochs(dataset, endless):
    import keras

    keras.utils.set_random_seed(0)
    seen = []

    def note(features, label):
        tf.numpy_function(lambda rows: seen.append(rows.tolist()), [features["id"]], [])
        return features["point"], label

    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    model.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    ours = (dataset.repeat() if endless else dataset).to_tf(label="label").map(note)
    history = model.fit(ours, epochs=3, steps_per_epoch=len(dataset) if endless else None, shuffle=False, verbose=0)
    assert seen == steps(dataset.repeat(3))
    assert history.history["accuracy"][-1] == 1
