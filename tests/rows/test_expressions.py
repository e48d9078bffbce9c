import datetime as dt

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import xloader as xl
from xloader.errors import SchemaError
from xloader.rows.expression_trees import to_expression, to_tree

field = pc.field
MOMENTS = [dt.datetime(2024, 2, 28) + dt.timedelta(hours=12 * row) for row in range(8)]
DAYS = [moment.date() for moment in MOMENTS]
TABLE = pa.table(
    {
        "id": range(8),
        "day": DAYS,
        "day64": pa.array(DAYS, pa.date64()),
        "naive": pa.array(MOMENTS, pa.timestamp("ms")),
        "nanos": pa.array(MOMENTS, pa.timestamp("ns")),
        "paris": pa.array(MOMENTS, pa.timestamp("us", "Europe/Paris")),
        "fixed": pa.array(MOMENTS, pa.timestamp("us", "+02:00")),
        "clock": [moment.time() for moment in MOMENTS],
        "event": [{"day": day} for day in DAYS],
        "text": list(map(str, DAYS)),
    }
)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    pq.write_table(TABLE, path := tmp_path_factory.mktemp("times") / "a.parquet", row_group_size=2)
    return xl.open(path, columns=["id"])


def ids(rows):
    return [each for batch in rows.batch(8) for each in batch["id"].tolist()]


def units_read(rows):
    selection = rows._recipe.sources[0].selection
    return int(selection.reader.may_match(selection.condition).sum())


@pytest.mark.parametrize(
    ("condition", "expected", "units"),
    [
        (field("day") >= "2024-03-01", [4, 5, 6, 7], 2),
        (pc.less(pc.scalar("2024-03-01"), field("day64")), [6, 7], 1),
        (field("day").isin(["2024-02-29", "2024-03-02", None]), [2, 3, 6, 7], None),
        (field("day").isin(["2024-02-29"]), [2, 3], 1),
        ((field("day") != "2024-02-28") & (field("text") < "2024-03") | (field("id") == 7), [2, 3, 7], None),
        (field("naive") < "2024-02-29", [0, 1], 1),
        (field("naive") == "2024-02-29T12:00:00.000000", [3], 1),
        (field("nanos") >= "2024-03-02 00:00:00.000000001", [7], 1),
        (field("paris") == "2024-02-29 13:00", [3], 1),
        (field("paris") == "2024-02-29T12:00Z", [3], 1),
        (field("fixed") == "2024-02-29 14:00", [3], 1),
        (field("paris").isin(["2024-02-29 07:00:00-05:00", "2024-02-29 01:00"]), [2, 3], 1),
        (field("clock") > "11:59:59.5", [1, 3, 5, 7], 4),
        (field("event", "day") == "2024-02-29", [2, 3], None),
        (field("naive").cast(pa.date32(), safe=False) == "2024-02-29", [2, 3], None),
        (pc.coalesce(field("day"), pc.scalar("2000-01-01")) == "2024-02-29", [2, 3], None),
    ],
)
def test_text_is_read_as_the_columns_type(rows, condition, expected, units):
    assert to_expression(to_tree(condition)).equals(condition)
    assert ids(rows.filter(condition)) == expected
    assert units in (None, units_read(rows.filter(condition)))


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_folders_are_ruled_out(tmp_path, format):
    for row, day in enumerate(DAYS[::2]):
        written = xl.write([{"id": [row]}], tmp_path / f"written-{row}", format=format)
        (folder := tmp_path / "table" / f"day={day}").mkdir(parents=True)
        (file,) = (tmp_path / f"written-{row}").glob(f"*.{format}")
        assert written.num_rows == 1
        file.rename(folder / file.name)
    for condition in (field("day") >= "2024-03-01", field("day").isin(["2024-03-01", "2024-03-02"])):
        chosen = xl.open(tmp_path / "table").filter(condition)
        assert (ids(chosen), units_read(chosen)) == ([2, 3], 2)


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (field("day") > "yesterday", "'day', which is date32.*'yesterday'.*no date"),
        (field("day").isin(["2024-03-01", "03/01/2024"]), "ambiguous"),
        (field("day") > "2024-03", "no date"),
        (field("day") > "2024-02-30", "no such date"),
        (field("day") > "2024-03-01 12:00", "no time of day"),
        (field("naive") > "2024-03-01 12:00Z", "no time zone"),
        (field("naive") > "2024-03-01 12:00:00.0001", "finer"),
        (field("nanos") < "9999-12-31", "range"),
        (field("paris") > "2024-10-27 02:30", "ambiguous"),
        (field("paris") > "2024-03-31 02:30", "skips"),
        (field("clock") > "25:00", "no such"),
        (field("id") > "2024-03-01", "does not fit"),
        ((field("day") > "2024-03-01") & (field("dya") > "2024-03-01"), "dya"),
    ],
)
def test_other_text_is_refused_with_the_cause(rows, condition, words):
    with pytest.raises(SchemaError, match=words):
        rows.filter(condition)
