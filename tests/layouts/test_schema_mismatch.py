"""Files that are not one table, columns that some files lack, and the schema that splits share."""

import json
import math

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.plain import columns_of
from support.sources import write
from support.tfrecords import write_examples

import xloader as xl


@pytest.fixture(params=["parquet", "tfrecord"])
def store(request, tmp_path):
    """Writes a file of one row for each keyword, and returns the folder."""

    def store(**rows):
        for name, row in rows.items():
            path = tmp_path / f"{name}.{request.param}"
            path.parent.mkdir(exist_ok=True)
            if request.param == "parquet":
                write(path, {column: [value] for column, value in row.items()})
            else:
                write_examples(path, [row])
        return tmp_path

    return store


def read(dataset):
    return columns_of(dataset.batch(100))


@pytest.mark.parametrize(
    "rows",
    [
        {"features": {"age": 0.5}, "labels": {"price": 1.5}},
        {"features": {"id": 1, "age": 0.5}, "labels": {"id": 1, "price": 1.5}},
        {"features": {"user": 1, "item": 2, "age": 0.5}, "labels": {"user": 1, "item": 2, "price": 1.5}},
        {"data/steps": {"episode": 0, "state": [0.5, 1.0], "action": 1}, "meta/episodes": {"episode": 0, "length": 9}},
    ],
    ids=str,
)
def test_different_tables_are_refused(store, rows):
    folder, (first, second) = store(**rows), rows
    for paths in (folder, sorted(folder.rglob("*.*"))):
        with pytest.raises(xl.SchemaError, match=rf"{first}\.\w+ and .*{second}\.\w+ are not parts of one table"):
            xl.open(paths)


def test_different_tables_are_stacked_on_request(store):
    folder = store(a={"text": 1, "stars": 0.5}, b={"text": 2, "votes": 1.5})
    assert read(xl.open(folder, columns="text")) == {"text": [1, 2]}
    both = xl.open(folder, schema=pa.schema({"stars": pa.float32(), "votes": pa.float32()}))
    assert read(both.fill_nulls()) == {"text": [1, 2], "stars": [0.5, 0], "votes": [0, 1.5]}


@pytest.mark.parametrize("other", ["Airport_fee", "AIRPORT_FEE", "airportFee", "airport_fee "])
def test_two_spellings_of_a_column_are_refused(store, other):
    shared = {"id": 0, "x": 1, "y": 2}
    folder = store(january=shared | {"airport_fee": 1.5}, march=shared | {other: 2.5})
    for columns in (None, ["id", "airport_fee"], [other]):
        with pytest.raises(xl.SchemaError, match=r"has a column '[aA].*which .* spells"):
            xl.open(folder, columns=columns)
    assert read(xl.open(folder, columns="id")) == {"id": [0, 0]}


def test_names_that_one_file_tells_apart_are_two_columns(store):
    folder = store(a={"x": 1, "X": 2}, b={"x": 3})
    assert read(xl.open(folder).fill_nulls()) == {"x": [1, 3], "X": [2, 0]}


@pytest.mark.parametrize(("value", "filled"), [(0.5, 0), ([1, 2], []), (7, 0)], ids=str)
def test_a_column_that_a_file_lacks_reaches_a_tensor_only_once_it_is_named(store, value, filled):
    rows = xl.open(store(new={"id": 1, "extra": value}, old={"id": 2}))
    for unnamed in (rows, rows.fill_nulls(id=0), rows.map(dict), rows.decode(extra=xl.Pad())):
        with pytest.raises(xl.SchemaError, match=r"old\.\w+ lacks the column 'extra'.*fill_nulls.*schema="):
            next(iter(unnamed.batch(1)))
    assert read(rows.fill_nulls(extra=0))["extra"] == read(rows.fill_nulls())["extra"] == [value, filled]
    assert columns_of(rows.batch(2).to_arrow())["extra"] == [value, None]
    assert read(rows.filter(pc.field("extra").is_valid())) == read(rows.slice(0, 1)) == {"id": [1], "extra": [value]}


def test_schema_lets_a_float_that_a_file_lacks_be_nan(store):
    folder = store(new={"id": 1, "fee": 0.5}, old={"id": 2})
    first, second = read(xl.open(folder, schema=pa.schema({"fee": pa.float32()})))["fee"]
    assert first == 0.5 and math.isnan(second)


def test_a_table_may_gain_one_column_and_lose_another(store):
    shared = {"id": 0, "x": 1, "y": 2}
    rows = read(xl.open(store(a=shared | {"old": 0.5}, b=shared | {"new": 1.5})).fill_nulls())
    assert (rows["old"], rows["new"]) == ([0.5, 0], [0, 1.5])


def test_a_field_of_a_struct_counts_as_a_column(tmp_path):
    write(tmp_path / "a.parquet", {"trips": [[{"km": 1.0, "fee": 2.0}]]})
    write(tmp_path / "b.parquet", {"trips": [[]]})
    assert read(xl.open(tmp_path)) == {"trips": [{"km": [1], "fee": [2]}, {"km": [], "fee": []}]}
    write(tmp_path / "b.parquet", {"trips": [[{"km": 1.0}]]})
    with pytest.raises(xl.SchemaError, match=r"b\.parquet lacks the column 'trips\.fee'"):
        read(xl.open(tmp_path))
    write(tmp_path / "b.parquet", {"trips": [[{"km": 1.0, "Fee": 2.0}]]})
    with pytest.raises(xl.SchemaError, match=r"spells 'trips\.[fF]ee'"):
        xl.open(tmp_path)


def test_a_file_without_rows_lacks_nothing(tmp_path):
    write(tmp_path / "a.parquet", {"id": [1], "x": [0.5]})
    write(tmp_path / "b.parquet", {"id": pa.array([], pa.int64())})
    assert read(xl.open(tmp_path)) == {"id": [1], "x": [0.5]}


@pytest.fixture
def labelled(tmp_path):
    def write_labelled(name, *classes):
        features = {"label": {"_type": "ClassLabel", "names": classes}}
        write(tmp_path / name, {"label": [0]}, {"huggingface": json.dumps({"info": {"features": features}})})

    return write_labelled


def test_a_split_that_numbers_its_classes_unlike_training_is_refused(tmp_path, labelled):
    labelled("train.parquet", "cat", "dog", "fox")
    labelled("val.parquet", "cat", "dog")
    labelled("test.parquet", "cat", "fox")
    assert xl.open(tmp_path, split="train").num_rows == xl.open(tmp_path, split="val").num_rows == 1
    with pytest.raises(xl.SchemaError, match=r"Class 1 of 'label' is 'dog' in .*train\.parquet but 'fox' in .*test"):
        xl.open(tmp_path, split="test")
    assert xl.open(tmp_path, split="test", schema=pa.schema({"label": pa.int64()})).num_rows == 1
    (tmp_path / "train.parquet").write_bytes(b"PAR1 cut short")
    assert xl.open(tmp_path, split="test").num_rows == 1


def test_labels_that_number_other_classes_are_refused(tmp_path, labelled):
    labelled("a.parquet", "cat", "dog")
    labelled("b.parquet", "cat", "dog", "fox")
    assert xl.open(tmp_path).num_rows == 2
    labelled("c.parquet", "dog", "cat")
    with pytest.raises(xl.SchemaError, match=r"Class 0 of 'label' is 'cat' in .*b\.parquet but 'dog' in .*c\.parquet"):
        xl.open(tmp_path)
    assert xl.open(tmp_path, schema=pa.schema({"label": pa.int64()})).num_rows == 3


def schemas(folder):
    return [xl.open(folder, split=split).schema for split in ("train", "val")]


@pytest.mark.parametrize(
    ("train", "val", "kind"),
    [
        ([[1], [2, 3]], [[1], [2]], pa.list_(pa.int64())),
        ([[1], [2]], [[1], [2, 3]], pa.list_(pa.int64())),
        ([[1], [2, 3]], [[1, 2], [3, 4]], pa.list_(pa.int64())),
        ([[0.5], [1.0, 2.0]], [[], None], pa.list_(pa.float32())),
        ([[1, 2]], [[3, 4]], pa.list_(pa.int64(), 2)),
        ([[1], []], [[2]], pa.int64()),
    ],
    ids=str,
)
def test_splits_of_records_have_one_schema(tmp_path, train, val, kind):
    for name, values in (("train", train), ("val", val)):
        write_examples(tmp_path / f"{name}.tfrecord", [{"id": 0, "x": value} for value in values])
    assert schemas(tmp_path) == [pa.schema({"id": pa.int64(), "x": kind})] * 2


@pytest.mark.parametrize(
    ("train", "val", "kind"),
    [
        (pa.array([1], pa.int32()), [2**40], pa.int64()),
        ([1], [2.0, None], pa.float64()),
        (["a"], pa.nulls(1), pa.string()),
        (["a"], pa.nulls(1, pa.float64()), pa.string()),
        ([[{"a": 1}]], [[]], pa.list_(pa.struct({"a": pa.int64()}))),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_splits_of_parquet_have_one_schema(tmp_path, train, val, kind):
    write(tmp_path / "train.parquet", {"x": train})
    write(tmp_path / "val.parquet", {"x": val})
    assert schemas(tmp_path) == [pa.schema({"x": kind})] * 2
    assert columns_of(xl.open(tmp_path, split="val").batch(2).to_arrow()) == {"x": pa.array(val).to_pylist()}


def test_a_split_keeps_its_own_columns_and_outlasts_faults_in_another(store):
    folder = store(train={"x": 1, "y": [1, 2]}, val={"x": "a"}, test_0={"x": 2})
    (broken,) = folder.glob("test_0.*")
    broken.with_stem("test_1").write_bytes(broken.read_bytes()[:-3])
    assert read(xl.open(folder, split="train")) == {"x": [1], "y": [[1, 2]]}
    assert xl.open(folder, split="val").schema.names == ["x"]


@pytest.mark.parametrize(
    ("values", "padded"),
    [([[7], [], None], [[7], [0], [0]]), ([[0.5], []], [[0.5], [0]]), ([[b"a"], []], [[b"a"], [b""]])],
    ids=str,
)
def test_an_empty_list_in_an_example_never_becomes_an_item(tmp_path, values, padded):
    write_examples(tmp_path / "a.tfrecord", [{"x": value, "never": None} for value in values])
    rows = xl.open(tmp_path).fill_nulls()
    batch = read(rows.decode(x=xl.Pad(lengths="count"), never=xl.Pad(lengths="none")))
    assert (batch["x"], batch["count"]) == (padded, [len(value or []) for value in values])
    assert not any(batch["none"])
    assert read(rows)["x"] == [row[0] for row in padded]
