"""The corners of the type table."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import xloader as xl
from xloader.columns.converters import converter_for


@pytest.fixture
def stored(tmp_path):
    def write(column, **options):
        pq.write_table(pa.table({"x": column}), tmp_path / "data.parquet", row_group_size=2)
        return xl.open(tmp_path, **options).batch(100)

    return write


def only(dataset):
    (batch,) = dataset
    return batch["x"]


def test_null_floats_are_nan_and_null_lists_empty(stored):
    np.testing.assert_array_equal(
        only(stored(pa.array([1.5, None], pa.float32()))), np.float32([1.5, np.nan]), strict=True
    )
    assert only(stored(pa.array([[1], None, [2, 3]]))).tolist() == [[1], [], [2, 3]]
    np.testing.assert_array_equal(only(stored(pa.array([{"a": 1.0}, None])))["a"], [1, np.nan])
    assert only(stored(pa.array([[], None], pa.list_(pa.null())))).tolist() == [[], []]


@pytest.mark.parametrize(
    "rows",
    [
        [1, 2, 3, None],
        [True, True, True, None],
        ["a", "b", "c", None],
        [[1], [], [2, 3], [4, None]],
        [{"a": 1}, {"a": 1}, {"a": 1}, None],
        [datetime.date(2020, 1, 1)] * 3 + [None],
    ],
)
def test_other_nulls_name_their_place_and_the_remedy(stored, rows):
    for max_errors in (0, 5):
        with pytest.raises(xl.DataError, match=r"data\.parquet, row group 1, row 1, column 'x'.*fill_nulls"):
            only(stored(rows, max_errors=max_errors).shuffle(3))


def test_fill_nulls_takes_a_value_for_each_column(stored):
    assert only(stored([2**53 + 1, None]).fill_nulls(x=-1)).tolist() == [2**53 + 1, -1]
    assert only(stored([[1, None], None]).fill_nulls({"x": 7})).tolist() == [[1, 7], []]
    assert only(stored(pa.array(["a", None]).dictionary_encode()).fill_nulls(x="?")).tolist() == ["a", "?"]
    assert only(stored([Decimal("1.10"), None]).fill_nulls(x=0.5)).tolist() == [1.1, 0.5]
    assert only(stored([1, None]).fill_nulls(x=5).fill_nulls()).tolist() == [1, 5]
    pair = only(stored([{"a": 1, "b": "t"}, None]).fill_nulls(x={"a": 9}))
    assert (pair["a"].tolist(), pair["b"].tolist()) == ([1, 9], ["t", ""])
    for column, value in [
        (pa.array([None], pa.uint8()), 300),
        ([1, None], 0.5),
        ([1, None], "a"),
        ([{"a": 1}], {"b": 1}),
    ]:
        with pytest.raises(xl.SchemaError, match="cannot put"):
            stored(column).fill_nulls(x=value)


def test_a_column_without_a_type_is_named_before_the_first_batch(stored):
    dataset = stored(pa.nulls(3))
    with pytest.raises(xl.SchemaError, match=r"'x' holds only nulls.*fill_nulls"):
        dataset.to_numpy()
    assert only(dataset.fill_nulls()).tolist() == [0, 0, 0]
    assert only(dataset.fill_nulls(x="none")).tolist() == ["none"] * 3
    assert only(dataset.to_arrow()).equals(pa.nulls(3))


def test_times_keep_their_unit(stored):
    moments = np.array(["2024-02-29T12:00:00.000001", "9999-12-31"], "M8[us]")
    for column in (moments, moments.astype("M8[D]"), np.array([3, -4], "m8[ms]")):
        np.testing.assert_array_equal(only(stored(column)), column, strict=True)


def test_tensor_extensions(stored):
    cubes = np.arange(3 * 24, dtype=np.int16).reshape(3, 2, 3, 4)
    np.testing.assert_array_equal(only(stored(pa.FixedShapeTensorArray.from_numpy_ndarray(cubes))), cubes, strict=True)
    kind = pa.fixed_shape_tensor(pa.int16(), [2, 3, 4], permutation=[2, 0, 1])
    turned = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(cubes.ravel(), 24))
    np.testing.assert_array_equal(only(stored(turned)), cubes.transpose(0, 3, 1, 2))
    assert only(stored(turned).to_arrow()).equals(turned)
    assert only(stored(pa.array([0, 3], pa.int8()).cast(pa.bool8()))).tolist() == [False, True]


def test_a_tensor_whose_first_dimension_varies_is_ragged(tmp_path):
    kind = pa.struct({"data": pa.list_(pa.float32()), "shape": pa.list_(pa.int32(), 2)})
    declared = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": '{"uniform_shape":[null,2]}',
    }
    rows = [{"data": [1, 2, 3, 4], "shape": [2, 2]}, {"data": [], "shape": [0, 2]}, {"data": [5, 6], "shape": [1, 2]}]
    pq.write_table(pa.table({"x": rows}, pa.schema([pa.field("x", kind, metadata=declared)])), tmp_path / "a.parquet")
    dataset = xl.open(tmp_path).batch(3)
    if not isinstance(dataset.schema.field("x").type, pa.BaseExtensionType):
        pytest.skip("this pyarrow has no variable-shape tensor type")
    assert only(dataset).tolist() == [[[1, 2], [3, 4]], [], [[5, 6]]]


def test_text_that_is_not_utf8_names_its_row(stored):
    column = pa.array([b"fine", b"also", b"caf\xe9"]).view(pa.string())
    with pytest.raises(xl.DataError, match=r"row group 1, row 0, column 'x'.*not UTF-8"):
        only(stored(column))
    assert only(stored(column, schema=pa.schema({"x": pa.binary()})))[2] == b"caf\xe9"


def test_arrow_keeps_the_order_of_categories(stored):
    levels = pa.DictionaryArray.from_arrays(
        pa.array([2, None, 0, 1, 2], pa.int8()), ["low", "mid", "high"], ordered=True
    )
    assert only(stored(levels).to_arrow()).equals(levels)


def test_more_categories_than_the_index_can_number_name_the_remedy(tmp_path):
    schema = pa.schema({"x": pa.dictionary(pa.int8(), pa.string())})
    with pq.ParquetWriter(tmp_path / "a.parquet", schema) as writer:
        for group in range(3):
            writer.write_table(pa.table({"x": [f"{group}-{i}" for i in range(100)]}).cast(schema))
    with pytest.raises(xl.SchemaError, match="schema="):
        only(xl.open(tmp_path).batch(300).to_arrow())
    assert len(set(only(xl.open(tmp_path, schema=pa.schema({"x": pa.string()})).batch(300).to_arrow()))) == 300


def test_large_binary_values_keep_every_byte(stored):
    blobs = [bytes(5000), b"", b"\xff" * 1024 + b"\0"]
    assert only(stored(blobs)).tolist() == blobs


@pytest.mark.parametrize("kind", [pa.month_day_nano_interval(), pa.struct([("a", pa.int8()), ("a", pa.int8())])])
def test_types_without_a_tensor_are_refused_by_name(kind):
    with pytest.raises(xl.SchemaError, match=r"'odd' cannot become a tensor.*to_arrow"):
        converter_for(pa.field("odd", kind))


def test_ragged_indexes_like_a_list():
    ragged = xl.Ragged(np.arange(5), np.array([0, 2, 2, 5]))
    assert (ragged[-1].tolist(), ragged[1:].tolist(), ragged[2:1].tolist()) == ([2, 3, 4], [[], [2, 3, 4]], [])
    assert ragged.lengths.tolist() == [2, 0, 3]


@pytest.mark.parametrize("shape", [lambda key: key, lambda key: [key], lambda key: {"key": key}])
def test_a_decimal_key_is_never_rounded(stored, shape):
    exact, odd = ([shape(Decimal(key)) for key in (7, -(2**53) - last)] for last in (2, 1))
    only(stored(exact))
    with pytest.raises(xl.SchemaError, match=rf"row 1, column 'x'.* -{2**53 + 1}, .*schema="):
        only(stored(odd, max_errors=1))


def test_a_large_decimal_is_read_with_a_fraction_or_a_type(stored):
    assert only(stored([Decimal(f"{2**53}.5")])).tolist() == [2.0**53]
    for kind, value in ((pa.int64(), 2**53 + 1), (pa.string(), str(2**53 + 1)), (pa.float64(), 2.0**53)):
        assert only(stored([Decimal(2**53 + 1)], schema=pa.schema({"x": kind}))).tolist() == [value]


def test_names_with_a_nul_are_kept_at_any_depth(tmp_path):
    table = pa.table({"a\0b": [1, 2], "a": [[{"c\0d": 3, "c\0e": "f"}], None]})
    pq.write_table(table, tmp_path / "a.parquet")
    (batch,) = xl.open(tmp_path).batch(2).to_arrow()
    assert batch.to_pylist() == table.to_pylist()


def test_a_column_too_deep_for_a_batch_is_refused_only_if_it_is_selected(tmp_path):
    value = 1
    for _ in range(62):
        value = {"in": value}
    table = pa.table({"deep": [value], "deeper": [{"in": value}]})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(xl.SchemaError, match=r"'deeper' of .*a\.parquet is nested 63 deep.*columns="):
        xl.open(tmp_path)
    (batch,) = xl.open(tmp_path, columns=["deep"]).batch(1).to_arrow()
    assert batch["deep"].to_pylist() == [value]
