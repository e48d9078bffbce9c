import decimal

import pyarrow as pa
import pytest
from support.commands import awkward_table, numbered, run, run_json, write_shards, write_table

from xloader import tools
from xloader.tools.parity.differences import differing

NAN = float("nan")


def test_formats_files_and_column_order_do_not_count(tmp_path):
    write_shards(tmp_path / "a", "tfrecord")
    other = write_table(tmp_path / "b.parquet", numbered(120).select(["x", "label", "id"]), row_group_size=7)
    assert run("parity", tmp_path / "a", other).stdout == "Same: A and B agree in 120 rows of 3 columns.\n"


def test_one_changed_value_is_found(tmp_path):
    shards = write_shards(tmp_path / "a", "tfrecord")
    changed = numbered(120).to_pydict()
    changed["x"][57] += 2**-20
    changed["id"][58] = 0
    other = write_table(tmp_path / "b.parquet", changed, row_group_size=50)
    difference = run_json("parity", tmp_path / "a", other, status=1)["difference"]
    assert (difference["row"], difference["column"], difference["found"]) == (57, "x", ["14.25", repr(14.25 + 2**-20)])
    assert difference["places"] == [f"{shards[1]}, record 17", f"{other}, row group 1, row 7"]


def test_the_difference_is_shown_however_deep_it_lies(tmp_path):
    def write(name, last):
        return write_table(tmp_path / name, {"[bold]": [{"<script>": [NAN] * 500 + [last]}]})

    printed = run("parity", write("a.parquet", 1.0), write("b.parquet", 2.0), status=1).stdout
    assert "row 0, column '[bold]'['<script>'][500].\n  A: 1.0\n  B: 2.0\n" in printed


def test_missing_rows_and_columns_differ(tmp_path):
    whole = write_table(tmp_path / "a.parquet", numbered(9))
    short = write_table(tmp_path / "b.parquet", numbered(8))
    narrow = write_table(tmp_path / "c.parquet", numbered(9).drop_columns("x"))
    assert tools.parity(short, whole).difference.found == ("8", "9")
    assert tools.parity(narrow, whole).difference.found == ("", "'x'")
    assert tools.parity(narrow, whole, columns=["id"]).same


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([NAN, NAN, None, 1.0], [NAN, None, None, NAN], [0, 1, 0, 1]),
        (pa.array([0.1, 0.5], pa.float32()), [0.1, 0.5], [1, 0]),
        ([2**53 + 1, 2**53], [float(2**53)] * 2, [1, 0]),
        (pa.array([2**64 - 1, 1], pa.uint64()), [-1, 1], [1, 0]),
        ([decimal.Decimal("1.50"), decimal.Decimal("0.10")], [1.5, 0.1], [0, 1]),
        (["a", "1"], [b"a", b"2"], [0, 1]),
        (["1"], [1], [1]),
        ([[1]], [1], [1]),
        (pa.array([1, 1000], pa.timestamp("s")), pa.array([1000, 1000], pa.timestamp("ms")), [0, 1]),
        ([[1, 2], [3], [], None, [None]], [[1], [2, 3], None, None, [None]], [1, 1, 1, 0, 0]),
        ([[], [NAN], [], [1.0]], [[], [NAN], [], [2.0]], [0, 0, 0, 1]),
        (pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)), [[1, 2], [3, 5]], [0, 1]),
        ([{"a": 1, "b": 2}, {"a": None, "b": None}], [{"b": 2, "a": 1}, None], [0, 1]),
        (pa.nulls(2), [None, 1], [0, 1]),
    ],
)
def test_values_count_and_types_do_not(one, other, expected):
    one, other = pa.array(one), pa.array(other)
    assert differing(one, other).tolist() == differing(other, one).tolist() == expected


def test_both_frameworks_give_the_same(tmp_path):
    path = write_table(tmp_path / "a.parquet", awkward_table().drop_columns("nothing"))
    assert run("parity", path).stdout == "Same: torch and TensorFlow agree in 3 rows of 16 columns.\n"


def test_a_framework_that_gave_other_values_would_be_caught(tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr(torch, "from_numpy", lambda array: torch.tensor(array).clamp(max=20))
    difference = tools.parity(write_table(tmp_path / "a.parquet", numbered(30))).difference
    assert (difference.row, difference.column, difference.found) == (21, "id", ("20", "21"))
