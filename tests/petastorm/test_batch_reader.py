import datetime
import io
import zipfile
from decimal import Decimal

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.sources import write

import xloader as xl
from xloader.errors import LoaderWarning
from xloader.petastorm import TransformSpec, in_lambda, in_negate, in_set, make_batch_reader


def read(url, fields, **arguments):
    with make_batch_reader(url, fields, shuffle_row_groups=False, **arguments) as reader:
        return list(reader)


def ids(url, **arguments):
    return [batch.id.tolist() for batch in read(url, ["id"], **arguments)]


def test_a_batch_is_a_row_group_of_writable_arrays(plain):
    expected = {
        "year": np.array([2023] * 4),
        "id": np.arange(4),
        "x": np.array([0, 0.5, 1, 1.5], np.float32),
        "text": np.array(["é0", "é1", "é2", "é3"]),
        "gap": np.array([0, np.nan, 2, 3]),
        "pair": np.array([[0, 0], [1, -1], [2, -2], [3, -3]], np.int16),
        "price": np.array([Decimal(f"1{i}.25") for i in range(4)]),
        "day": np.array([datetime.date(2024, 1, 1 + i) for i in range(4)]),
        "at": np.array([f"2024-01-01T12:0{i}" for i in range(4)], "datetime64[us]"),
        "raw": np.array([b"\xff0", b"\xff1", b"\xff2", b"\xff3"], object),
        "flag": np.array([True, False, True, False]),
    }
    batches = read(plain.as_uri(), list(expected))
    assert [len(batch.id) for batch in batches] == [4, 4, 2] * 3
    assert batches[0]._fields == tuple(expected)
    for name, column in batches[0]._asdict().items():
        np.testing.assert_array_equal(column, expected[name], name, strict=True)
        assert column.flags.writeable, name


def test_a_folder_is_read_in_plain_order_of_names_and_a_list_as_given(plain):
    assert [each for batch in ids(plain) for each in batch] == list(range(30))
    files = [(plain / "year=2024" / name).as_uri() for name in ("part-2.parquet", "part-10.parquet")]
    assert [batch[0] for batch in ids(files)] == [20, 24, 28, 10, 14, 18]


def test_shards_filters_and_parts(plain):
    assert ids(plain, cur_shard=2, shard_count=3) == [[8, 9], [18, 19], [28, 29]]
    first_year = [("year", "not in", ["2024"])]
    assert ids(plain, filters=first_year, shuffle_row_drop_partitions=3)[3:] == [[4, 5], [6], [7], [8], [9]]
    assert len(ids(plain, filters=[[("year", "<", 2024)], [("year", ">", 2023), ("year", "!=", 0)]])) == 9


def test_a_column_of_a_type_that_petastorm_leaves_out_is_named(plain):
    with pytest.warns(LoaderWarning, match=r"\['nested'\] are left out"):
        assert "nested" not in make_batch_reader(plain).schema.fields


def test_lists_of_unequal_length_are_named(plain):
    with pytest.raises(xl.DataError, match=r"row group 0, row 1, column 'tokens': it has 2 values and another 1"):
        read(plain, ["tokens"])


def test_odd_tables(tmp_path):
    for split in ("train", "test"):
        (folder := tmp_path / split / "rate=1.50").mkdir(parents=True)
        pq.write_table(pa.table({"text": ["a", None], "not a name": [1, 2]}), folder / "0.parquet")
    batches = read(tmp_path, ["rate", "text"])
    assert [(batch.rate.tolist(), batch.text.tolist()) for batch in batches] == [(["1.50"] * 2, ["a", None])] * 2
    with pytest.raises(xl.SchemaError, match="cannot have a field 'not a name'"):
        make_batch_reader(tmp_path)


def test_a_list_of_files_has_no_partitions(plain):
    files = [(plain / name).as_uri() for name in ("year=2023/part-0.parquet", "year=2024/part-2.parquet")]
    assert read(files, ["id|year"])[0]._fields == ("id",)


def test_a_file_url_is_taken_as_written_where_that_exists(tmp_path):
    for number, name in enumerate(["a%20b", "a b", "c d"]):
        write(tmp_path / name / "0.parquet", {"id": [number]})
    urls = [f"file://{tmp_path}/a%20b", f"file:{tmp_path}/a b", (tmp_path / "c d").as_uri()]
    assert [ids(url) for url in urls] == [[[0]], [[1]], [[2]]]


@pytest.mark.parametrize("is_stored", [False, True])
def test_filters_on_escaped_null_and_stored_partitions(tmp_path, is_stored):
    for number, (folder, value) in enumerate({"__HIVE_DEFAULT_PARTITION__": None, "a%2Fb": "a/b", "c": "c"}.items()):
        stored = {"key": pa.array([value], pa.string())} if is_stored else {}
        write(tmp_path / f"key={folder}/0.parquet", {"id": [number], **stored})
    assert ids(tmp_path, filters=[("key", "=", "a/b")]) == ids(tmp_path, filters=[("key", "in", ["a%2Fb"])]) == [[1]]
    assert ids(tmp_path, filters=[("key", "!=", "c")]) == [[0], [1]]


def test_a_later_file_with_large_types_does_not_cost_a_column(tmp_path):
    write(tmp_path / "0.parquet", {"text": ["a"], "pair": [[1, 2]]})
    large = {"text": pa.array(["b"], pa.large_string()), "pair": pa.array([[3, 4]], pa.large_list(pa.int64()))}
    write(tmp_path / "1.parquet", large)
    assert [(b.text.tolist(), b.pair.tolist()) for b in read(tmp_path, None)] == [(["a"], [[1, 2]]), (["b"], [[3, 4]])]


@pytest.mark.parametrize("spec", [None, TransformSpec(lambda frame: frame)])
def test_int96_comes_in_nanoseconds_where_they_hold_it(tmp_path, spec):
    near, far = datetime.datetime(2020, 1, 1), datetime.datetime(9999, 12, 31)
    write(tmp_path / "0.parquet", {"near": [near], "far": [far]}, use_deprecated_int96_timestamps=True)
    (batch,) = read(tmp_path, None, transform_spec=spec)
    assert (batch.near.astype(np.int64).tolist(), batch.far.tolist()) == ([1577836800 * 10**9], [far])


def test_a_group_larger_than_a_chunk_is_one_batch(tmp_path):
    pq.write_table(pa.table({"id": np.arange(1 << 20)}), tmp_path / "0.parquet")
    (batch,) = read(tmp_path, None, shuffle_rows=True)
    assert (np.diff(batch.id) != 1).any()
    np.testing.assert_array_equal(np.sort(batch.id), np.arange(1 << 20))


def test_predicates_get_columns_or_rows_as_they_need(plain):
    small = in_lambda(["x"], lambda x: x.between(1, 2))
    assert ids(plain, predicate=small) == [[2, 3], [4]]
    assert ids(plain, predicate=in_negate(small))[:2] == [[0, 1], [5, 6, 7]]
    assert ids(plain, predicate=in_set({"é5", "é29"}, "text")) == [[5], [29]]
    assert len(ids(plain, predicate=in_lambda(["year"], lambda year: year in {2023}))) == 3
    assert read(plain, ["id"], predicate=small)[0].id.dtype == np.int64
    with pytest.raises(xl.Error, match="one truth value for each row"):
        ids(plain, predicate=in_lambda(["x"], lambda x: True))


def test_a_transform_gets_a_data_frame(plain):
    def change(frame):
        frame = frame[frame["id"].isin([1, 2])]
        padded = [np.pad(tokens, (0, 4 - len(tokens))) for tokens in frame["tokens"]]
        return frame.assign(tokens=padded, grid=[each.reshape(2, 2) for each in padded], text=frame["text"].str.upper())

    spec = TransformSpec(change, [("grid", np.int32, (2, 2), False)], removed_fields=["id"])
    (batch,) = read(plain, ["id", "text", "tokens"], transform_spec=spec)
    assert batch._fields == ("text", "tokens", "grid")
    assert batch.text.tolist() == ["É1", "É2"]
    assert batch.tokens.tolist() == [[0, 1, 0, 0], [0, 1, 2, 0]]
    np.testing.assert_array_equal(batch.grid, batch.tokens.reshape(2, 2, 2), strict=True)


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda frame: frame.assign(id=[np.zeros((2, 2))] * len(frame)), (2, 3), r"shapes \[\(2, 2\)\]"),
        (lambda frame: frame.assign(id=[np.zeros(i) for i in frame["id"]]), (None,), "lists of one length"),
        (lambda frame: frame.assign(new=1), (), r"added \['new'\]"),
        (lambda frame: frame["id"], (), "must return a DataFrame"),
    ],
)
def test_a_transform_must_give_what_it_declares(plain, function, shape, message):
    with pytest.raises(xl.Error, match=message):
        read(plain, ["id"], transform_spec=TransformSpec(function, [("id", np.float64, shape, False)]))


def test_storage_options_reach_the_filesystem(tmp_path):
    pq.write_table(pa.table({"id": [1, 2]}), stored := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("table/0.parquet", stored.getvalue())
    assert ids("zip://table", storage_options={"fo": str(tmp_path / "data.zip")}) == [[1, 2]]


@pytest.mark.parametrize("cleanup", [False, True])
def test_the_disk_cache_holds_remote_bytes_until_cleaned(plain, tmp_path, cleanup):
    remote = fsspec.filesystem("memory")
    remote.pipe(path := f"/{tmp_path.name}/0.parquet", (plain / "year=2023" / "part-0.parquet").read_bytes())
    cache = {"cache_location": str(tmp_path), "cache_size_limit": 1 << 30, "cache_extra_settings": {"cleanup": cleanup}}
    with make_batch_reader(path, ["id"], filesystem=remote, cache_type="local-disk", **cache) as reader:
        assert sum(len(batch.id) for batch in reader) == 10
        assert any(tmp_path.iterdir())
    assert any(tmp_path.iterdir()) != cleanup
