import datetime
import operator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sources import chunks_of, layout_of, write

DAY = datetime.datetime(2024, 1, 1)
VALUES = {
    "whole": [None, -3, 0, 1, 7],
    "unsigned": [None, 0, 2**31 + 5, 2**32 - 1],
    "real": [None, float("nan"), -0.0, 0.0, 1.5, float("inf")],
    "text": [None, "", "a", "é", "z"],
    "flag": [None, False, True],
    "at": [None, DAY, DAY + datetime.timedelta(seconds=1)],
    "day": [None, DAY.date(), datetime.date(1960, 1, 1)],
}
TYPES = {"unsigned": pa.uint32(), "at": pa.timestamp("ns")}
OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def conditions():
    def on(name, values):
        column, known = pc.field(name), [value for value in values if value is not None]
        compare = st.builds(lambda how, value: how(column, value), st.sampled_from(OPERATORS), st.sampled_from(known))
        among = st.lists(st.sampled_from(values), min_size=1, max_size=3)
        typed = among.map(lambda some: column.isin(pa.array(some, TYPES.get(name, pa.array(known).type))))
        return (
            compare | typed | st.sampled_from([column.is_null(), column.is_valid(), column.is_null(nan_is_null=True)])
        )

    simple = st.one_of(*(on(name, values) for name, values in (VALUES | {"part": [None, 1, 2]}).items()))
    joined = st.sampled_from([operator.and_, operator.or_])
    return st.recursive(
        simple,
        lambda inner: inner.map(operator.invert) | st.builds(lambda how, a, b: how(a, b), joined, inner, inner),
        max_leaves=3,
    )


@pytest.fixture(scope="module")
def tiny_groups(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("groups"), np.random.default_rng(0)
    for part in ("1", "2", "__HIVE_DEFAULT_PARTITION__"):
        columns = {name: pa.array(values, TYPES.get(name)) for name, values in VALUES.items()}
        table = {name: column.take(rng.integers(0, len(column), 24)) for name, column in columns.items()}
        write(folder / f"part={part}" / "a.parquet", table, row_group_size=2)
    reader = layout_of(folder).reader
    return reader, pa.Table.from_batches(chunks_of(reader)).append_column("unit", [np.arange(72) // 2]).combine_chunks()


@settings(max_examples=300)
@given(conditions())
def test_a_group_with_a_matching_row_is_never_ruled_out(tiny_groups, condition):
    reader, table = tiny_groups
    assert reader.may_match(condition)[table.filter(condition)["unit"].to_numpy()].all()


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (pc.field("id") >= 25, [2]),
        (pc.field("real") < 0.5, [0]),
        (pc.field("text") == "15", [1]),
        (pc.field("at") > DAY + datetime.timedelta(days=9), [1, 2]),
        (pc.field("id").is_null(), []),
        ((pc.field("id") < 3) | (pc.field("text") == "29"), [0, 2]),
        (pc.list_value_length(pc.field("list")) == 0, [0, 1, 2]),
    ],
    ids=str,
)
def test_statistics_rule_groups_out(tmp_path, condition, expected):
    columns = {
        "id": range(30),
        "real": np.arange(30.0),
        "text": [f"{i:02}" for i in range(30)],
        "at": [DAY + datetime.timedelta(days=i) for i in range(30)],
        "list": [[1]] * 30,
    }
    reader = layout_of(write(tmp_path / "a.parquet", columns, row_group_size=10)).reader
    assert np.flatnonzero(reader.may_match(condition)).tolist() == expected


def test_partitions_and_statistics_work_together(tmp_path):
    for year in (2023, 2024):
        write(tmp_path / f"year={year}" / "a.parquet", {"id": range(4)}, row_group_size=2)
    reader, year, number = layout_of(tmp_path).reader, pc.field("year"), pc.field("id")
    assert reader.may_match(year == 2024).tolist() == [False, False, True, True]
    assert reader.may_match((year == 2024) & (number > 1)).tolist() == [False, False, False, True]
    assert reader.may_match((year == 2024) | (number > 1)).tolist() == [False, True, True, True]
