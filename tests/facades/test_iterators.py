"""The ways to loop over a `to_tf()` dataset."""

import itertools
import sys
from types import ModuleType

import pytest
import tensorflow as tf
from support.numbered import ids, workers, write_numbered

import xloader as xl

COLUMNS = {
    "weight": lambda row: row / 2,
    "name": lambda row: f"row {row}",
    "box": lambda row: {"y": row, "x": -row},
    "tokens": lambda row: [row] * (row % 7),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return xl.open(write_numbered(tmp_path_factory.mktemp("data"), [60, 40], group=16, **COLUMNS)).shuffle(0)


@pytest.fixture
def dense(rows):
    return rows.decode(tokens=xl.Pad()).batch(8)


def shown(batches):
    """With the order of the keys, which `==` would pass over."""
    return repr([tf.nest.map_structure(lambda one: (one.dtype, one.numpy().tolist()), batch) for batch in batches])


@pytest.mark.parametrize("change", ["gone", "other arguments"])
def test_a_tensorflow_without_the_private_map_gives_the_same_batches(dense, change, monkeypatch):
    def two_loops():
        batches = dense.repeat().to_tf(label="id")
        return [shown(itertools.islice(batches, 5)) for _ in range(2)]

    expected, changed = two_loops(), ModuleType("map_op")
    assert expected[0] != expected[1]
    if change == "other arguments":
        changed._MapDataset = lambda dataset, function: None
    monkeypatch.setitem(sys.modules, "tensorflow.python.data.ops.map_op", changed)
    assert two_loops() == expected


def test_one_iterator_serves_python_and_graphs_in_turn(dense):
    iterator, take_one = iter(dense.to_tf()), tf.function(lambda iterator: next(iterator))
    assert isinstance(iterator, tf.data.Iterator)
    captured = tf.function(lambda: next(iterator))
    first = [next(iterator), take_one(iterator), captured(), iterator.get_next()]
    assert ids([*first, iterator.get_next_as_optional().get_value(), *iterator]) == ids(dense)
    assert next(iterator, None) is None


def test_a_graph_can_loop_over_the_dataset(dense):
    @tf.function
    def add_up(batches):
        total = tf.constant(0, tf.int64)
        for batch in batches:
            total += tf.reduce_sum(batch["id"])
        return total

    batches = dense.to_tf()
    assert add_up(batches) == add_up(iter(batches)) == sum(range(100))
    assert ids([tf.function(lambda: next(iter(batches)))()]) == ids(dense.to_tf(epoch=2))[:8]


def test_a_loop_ends_where_operations_are_asynchronous(dense):
    batches = dense.to_tf()
    tf.config.experimental.set_synchronous_execution(False)
    try:
        found = ids(batches)
    finally:
        tf.config.experimental.set_synchronous_execution(True)
    assert found == ids(dense)


def test_a_dropped_iterator_stops_its_threads(dense):
    before = set(workers())
    iterator = iter(dense.repeat().to_tf())
    next(iterator)
    started = set(workers()) - before
    del iterator
    for thread in started:
        thread.join(30)
    assert started and not any(thread.is_alive() for thread in started)
