"""Where Petastorm changes a value or loses rows without a word, the result here is right or refused."""

import datetime
import threading
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import xloader as xl
from xloader.petastorm import TransformSpec, make_batch_reader, make_reader
from xloader.petastorm.predicates import in_lambda
from xloader.petastorm.pytorch import BatchedDataLoader, InMemBatchedDataLoader
from xloader.petastorm.tf_utils import make_petastorm_dataset

ODD = 2**53 + 1


@pytest.fixture
def stored(tmp_path):
    def store(group=100, **columns):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=group)
        return tmp_path.as_uri()

    return store


@pytest.mark.parametrize(
    ("make", "values", "options"),
    [
        (make_batch_reader, [None, ODD], {}),
        (make_batch_reader, [[None, 1], [2, -ODD]], {}),
        (make_batch_reader, [None, ODD], {"transform_spec": TransformSpec(lambda frame: frame.fillna(0))}),
        (make_batch_reader, [None, ODD], {"predicate": in_lambda(["x"], lambda x: x == ODD - 1)}),
        (make_reader, [[ODD], [None, ODD]], {}),
    ],
)
def test_a_null_never_rounds_the_integers_beside_it(stored, make, values, options):
    with pytest.raises(xl.DataError, match=r"row 1.*'x'.*cannot hold -?9007199254740993"):
        list(make(stored(x=values), **options))


def test_integers_that_floats_hold_still_come_as_floats(stored):
    (batch,) = make_batch_reader(stored(x=[None, 3, 2**60]))
    np.testing.assert_array_equal(batch.x, [np.nan, 3, 2.0**60])
    (batch,) = make_batch_reader(stored(x=[None, ODD], id=[0, 1]), predicate=in_lambda(["id"], lambda id: id > 0))
    assert batch.x.tolist() == [ODD]


def test_nor_those_of_the_next_row_group(stored):
    reader = make_batch_reader(stored(group=2, x=[None, 1, 2, ODD]), shuffle_row_groups=False)
    with pytest.raises(xl.DataError, match=r"'x' holds nulls.*would round"):
        list(BatchedDataLoader(reader, 4))


def test_text_keeps_the_nuls_at_its_end(stored):
    (batch,) = make_batch_reader(stored(x=["a\0", "a"]))
    assert batch.x.tolist() == ["a\0", "a"]


def test_a_decimal_reaches_tensorflow_with_every_digit(stored):
    digits = "1234567890" * 3 + ".12345678"
    (row,) = make_petastorm_dataset(make_reader(stored(x=[Decimal(digits)])))
    assert row.x.numpy().decode() == digits


@pytest.mark.parametrize(
    ("values", "function", "message"),
    [
        ([datetime.datetime(2020, 1, 1), None], None, "holds a null"),
        ([1, 3], lambda frame: frame / 2, "cannot hold 0.5"),
        (np.int8([1, 100]), lambda frame: frame.astype(int) * 2, "cannot hold 200"),
    ],
)
def test_tensorflow_gets_no_value_that_its_type_would_change(stored, values, function, message):
    reader = make_batch_reader(stored(x=values), transform_spec=TransformSpec(function))
    with pytest.raises(Exception, match=message):
        list(make_petastorm_dataset(reader))


@pytest.mark.parametrize("wanted", [False, True])
def test_a_filter_reads_a_folder_named_false_as_false(tmp_path, wanted):
    for flag in (False, True):
        (tmp_path / f"flag={flag}").mkdir()
        pq.write_table(pa.table({"x": [flag]}), tmp_path / f"flag={flag}/a.parquet")
    assert [row.x for row in make_reader(tmp_path.as_uri(), filters=[("flag", "=", wanted)])] == [wanted]


@pytest.mark.filterwarnings("ignore:The TransformSpec names")
@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_a_misspelt_removal_does_not_leave_the_label_in(stored, make):
    def with_scratch(values):
        values["scratch"] = values["x"]
        return values

    url = stored(x=[1], label=[0])
    for function in (None, with_scratch):
        with pytest.raises(xl.SchemaError, match="Did you mean 'label'"):
            list(make(url, transform_spec=TransformSpec(function, removed_fields=["lable"])))
    (item,) = make(url, ["x"], transform_spec=TransformSpec(with_scratch, removed_fields=["label", "scratch"]))
    assert item._fields == ("x",)


def test_the_loader_in_memory_leaves_rows_out_only_when_asked(stored):
    def rows(count, **options):
        return sum(
            len(batch["x"])
            for batch in InMemBatchedDataLoader(make_batch_reader(stored(x=range(count))), 512, **options)
        )

    assert (rows(1024), rows(1025, rows_capacity=1024), rows(1025, rows_capacity=5000)) == (1024, 1024, 1025)
    with pytest.raises(xl.UsageError, match="Pass rows_capacity"):
        rows(1025)


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_a_transform_that_was_written_for_processes_runs_one_call_at_a_time(stored, make, monkeypatch):
    monkeypatch.setattr("xloader.petastorm.reader.default_threads", lambda: 4)
    shared = {}

    def through_shared_state(values):
        shared["values"] = values
        threading.Event().wait(0.01)
        return shared["values"]

    spec = TransformSpec(through_shared_state)
    reader = make(stored(group=1, x=range(12)), reader_pool_type="process", transform_spec=spec)
    assert sorted(np.ravel([item.x for item in reader])) == list(range(12))
