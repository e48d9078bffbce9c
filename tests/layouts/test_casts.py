"""A filter that casts keeps every row that matches, whatever the statistics of its row group say."""

import datetime
import operator

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sources import layout_of, write

import xloader as xl

NOON = datetime.datetime(2024, 1, 1, 12)
TABLE = pa.table(
    {
        "real": [0.1, 0.7, -0.5, 2.5, 1e-60, 16_777_217.0],
        "whole": [16_777_217, 16_777_216, -1, 300, 9, 10],
        "at": [NOON + datetime.timedelta(hours=9 * row, microseconds=row) for row in range(6)],
    }
)
CASTS = {
    "real": [pa.float32(), pa.int64(), pa.string(), pa.bool_()],
    "whole": [pa.float32(), pa.uint8(), pa.uint64(), pa.string()],
    "at": [pa.date32(), pa.timestamp("s"), pa.time64("us")],
}


@pytest.fixture(scope="module", params=["a.parquet", "part=1/a.parquet"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("casts")
    write(folder / request.param, TABLE, row_group_size=1)
    return folder


@settings(max_examples=60)
@given(
    st.sampled_from([(name, kind) for name, kinds in CASTS.items() for kind in kinds]),
    st.sampled_from([operator.eq, operator.ne, operator.le, operator.ge, operator.lt]),
    st.integers(0, 5),
)
def test_a_cast_loses_no_row(folder, cast, compare, row):
    name, kind = cast
    condition = compare(pc.field(name).cast(kind, safe=False), TABLE[name].cast(kind, safe=False)[row])
    assert xl.open(folder).filter(condition).num_rows == TABLE.filter(condition).num_rows


def test_a_set_that_is_cast_to_its_column_loses_no_row(tmp_path):
    table = pa.table({"x": pa.array([0.1, 0.7], pa.float32())})
    rows, condition = xl.open(write(tmp_path / "a.parquet", table, row_group_size=1)), pc.field("x").isin([0.1])
    assert rows.filter(condition).num_rows == table.filter(condition).num_rows


def test_another_column_still_rules_out_row_groups(folder):
    condition = (pc.field("real").cast("float32") > 0) & (pc.field("whole") == 300)
    assert layout_of(folder).reader.may_match(condition).tolist() == [row == 3 for row in range(6)]
