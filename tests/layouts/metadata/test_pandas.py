"""Files from pandas itself."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.plain import columns_of
from support.sources import layout_of

import xloader as xl


def frames(folder, *parts, **options):
    for number, part in enumerate(parts):
        part.to_parquet(folder / f"part-{number}.parquet", **options)
    return folder


def test_a_named_index_is_a_column(tmp_path):
    sales = pd.DataFrame({"shop": ["a", "a", "b"], "week": [1, 4, 2], "sold": [3.0, 4.0, 5.0]})
    frames(tmp_path, sales.groupby(["shop", "week"]).sum())
    assert columns_of(xl.open(tmp_path).batch(3)) == sales.to_dict("list")


def test_an_unnamed_index_is_there_only_on_request(tmp_path):
    frames(tmp_path, pd.DataFrame({"x": [1]}), pd.DataFrame({"x": [2, 3, 4]}, index=[7, 1, 2]))
    assert columns_of(xl.open(tmp_path).batch(4)) == {"x": [1, 2, 3, 4]}
    last = xl.open(tmp_path / "part-1.parquet", columns="__index_level_0__")
    assert columns_of(last.batch(3)) == {"__index_level_0__": [7, 1, 2]}


@pytest.mark.parametrize("last", [pd.RangeIndex(-5, -8, -1), pd.Index([-9, -1, -4])], ids=["range", "stored"])
def test_a_named_index_that_is_stored_as_a_range(tmp_path, last):
    indexes = [pd.RangeIndex(10, 3010, 3, name="id"), last.rename("id")]
    frames(tmp_path, *(pd.DataFrame({"twice": index * 2}, index=index) for index in indexes), row_group_size=300)
    assert pq.read_schema(tmp_path / "part-0.parquet").names == ["twice"]
    ids, rows = [*indexes[0], *indexes[1]], xl.open(tmp_path)
    assert columns_of(rows.batch(64)) == {"twice": [2 * id for id in ids], "id": ids}
    shuffled = columns_of(rows.shuffle(memory="4KiB").batch(64))
    assert sorted(shuffled["id"]) == sorted(ids) and shuffled["twice"] == [2 * id for id in shuffled["id"]]
    assert columns_of(xl.open(tmp_path, columns="id").slice(299, 302).batch(3)) == {"id": ids[299:302]}
    assert columns_of(rows.filter((pc.field("id") == 1000) & (pc.field("twice") > 0)).batch(1))["twice"] == [2000]


def test_a_range_that_no_longer_fits_the_rows_is_dropped(tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2, 3]}, index=pd.RangeIndex(3, name="id")))
    pq.write_table(table[1:], tmp_path / "a.parquet")
    assert xl.open(tmp_path).schema.names == pd.read_parquet(tmp_path).columns.tolist() == ["x"]


def test_integers_that_a_null_turns_into_floats(tmp_path):
    frames(tmp_path, pd.DataFrame({"n": [1, 2**53]}), pd.DataFrame({"n": [3, None]}))
    rows = xl.open(tmp_path)
    assert (rows.schema.types, columns_of(rows.batch(4).to_arrow())) == ([pa.float64()], {"n": [1, 2**53, 3, None]})


def test_an_integer_that_a_float_would_round_is_refused_without_statistics_too(tmp_path):
    frames(tmp_path, pd.DataFrame({"n": [2**53 + 1]}), pd.DataFrame({"n": [3, None]}), write_statistics=False)
    with pytest.raises(xl.DataError, match=r"part-0\.parquet.*'n' does not fit double.*schema="):
        list(xl.open(tmp_path).batch(4))


@pytest.mark.parametrize("counts", [(100, 100), (100, 300)], ids=str)
def test_categoricals_that_differ_between_files(tmp_path, counts):
    towns = [[f"{file}-{number}" for number in range(count)] for file, count in enumerate(counts)]
    frames(tmp_path, *(pd.DataFrame({"town": pd.Categorical(some)}) for some in towns))
    rows = xl.open(tmp_path)
    table = pa.Table.from_batches(list(rows.shuffle().batch(190).to_arrow()), rows.schema)
    assert sorted(table["town"].to_pylist()) == sorted(towns[0] + towns[1])


def test_ordered_categories_keep_their_order_or_are_refused(tmp_path):
    def sizes(values, *categories):
        return pd.DataFrame({"size": pd.Categorical(values, categories, ordered=True)})

    frames(tmp_path, sizes(["L"], "S", "M", "L"), sizes(["M", "S"], "S", "M", "L"))
    (batch,) = xl.open(tmp_path).batch(3).to_arrow()
    assert batch["size"].to_pandas().sort_values().tolist() == ["S", "M", "L"]
    frames(tmp_path, sizes(["L"], "S", "L"), sizes(["M"], "M", "L"))
    with pytest.raises(xl.SchemaError, match="'size' different categories"):
        list(xl.open(tmp_path).batch(3).to_arrow())
    assert layout_of(tmp_path).name == "pandas"
