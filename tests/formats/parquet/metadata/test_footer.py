"""The native parser of footers, against pyarrow."""

import base64
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.footers import assert_footer_matches_arrow

import xloader as xl
from xloader.formats.parquet import read_footer
from xloader.formats.parquet.metadata import footer as footers
from xloader.storage import parallel, resolve
from xloader.storage.context import ReadContext

TABLE = pa.table(
    {"id": range(50), "x": [0.5] * 50, "text": ["a", None] * 25, "ids": [[1, 2]] * 50, "flag": [True] * 50}
)


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": codec} for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")),
        {"version": "1.0", "write_statistics": False, "store_schema": False},
        {"data_page_version": "2.0", "write_page_index": True, "sorting_columns": [pq.SortingColumn(0)]},
        {
            "use_dictionary": False,
            "column_encoding": {"id": "DELTA_BINARY_PACKED", "x": "BYTE_STREAM_SPLIT", "text": "DELTA_BYTE_ARRAY"},
        },
        {"use_dictionary": False, "column_encoding": {"text": "DELTA_LENGTH_BYTE_ARRAY"}},
    ],
)
def test_entries_are_those_that_pyarrow_reads(tmp_path, options):
    pq.write_table(TABLE, tmp_path / "a.parquet", row_group_size=3, **options)
    assert_footer_matches_arrow(tmp_path / "a.parquet")


def test_alike_files_are_opened_and_their_numbers_read_with_one_full_parse(tmp_path, monkeypatch):
    for number in range(3):
        pq.write_table(TABLE.slice(number), tmp_path / f"{number}.parquet")
    dataset = object()
    monkeypatch.setattr(footers, "parse_footer", parse := Mock(wraps=footers.parse_footer))
    first, *others = (read_footer(file, ReadContext(), dataset) for file in resolve(tmp_path))
    assert all(other.schema is first.schema for other in others)
    assert parse.call_count == 1
    assert [other.rows(0) for other in others] == [49, 48]


def test_files_that_differ_only_in_their_notes_keep_their_own_types(tmp_path):
    """A duration is stored as a plain integer, and only the notes tell its unit."""
    for number, unit in enumerate(["s", "ms", "s"]):
        pq.write_table(pa.table({"took": pa.array([2], pa.duration(unit))}), tmp_path / f"{number}.parquet")
    (batch,) = xl.open(tmp_path).batch(3).to_arrow()
    assert batch["took"].equals(pa.array([2000, 2, 2000], pa.duration("ms")))


def replace_in_footer(path, old, new):
    data = path.read_bytes()
    at = data.index(old, len(data) - 8 - pq.read_metadata(path).serialized_size)
    path.write_bytes(data[:at] + new + data[at + len(old) :])


@pytest.mark.parametrize(
    "values", [pa.array([b"ab", b"cd"], pa.binary(2)), pa.array([bytes(5000), b"x" * 5000]), pa.array(["a", "a"])]
)
def test_what_only_arrow_finds_in_a_later_footer_gives_the_rows_or_names_the_file(tmp_path, monkeypatch, values):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 1)  # Or both files may be the first to be parsed.
    table = pa.table([values], pa.schema([pa.field("x", values.type, nullable=False)]))
    for name in ("a.parquet", "b.parquet"):
        pq.write_table(table, tmp_path / name)
    # The chunk's path, which the native parser skips, becomes a set where a list is required.
    replace_in_footer(tmp_path / "b.parquet", b"\x19\x18\x01x", b"\x1a\x18\x01x")
    with pytest.raises(OSError, match="thrift"):
        pq.read_metadata(tmp_path / "b.parquet")
    try:
        (batch,) = xl.open(tmp_path).shuffle(0).batch(4).to_arrow()
    except xl.DataError as error:
        assert "b.parquet, row group 0 is damaged" in str(error)
    else:
        assert sorted(batch["x"].to_pylist()) == sorted(values.to_pylist() * 2)


def test_a_nullable_column_that_damage_calls_required_does_not_give_its_levels_as_values(tmp_path):
    pq.write_table(TABLE.select(["id"]), path := tmp_path / "a.parquet", use_dictionary=False, store_schema=False)
    replace_in_footer(path, b"\x25\x02\x18\x02id", b"\x25\x00\x18\x02id")
    assert not pq.read_schema(path).field("id").nullable
    with pytest.raises(xl.DataError, match=r"a\.parquet, row group 0 .* 'id': .* disagree on a column's nulls"):
        list(xl.open(path).batch(50))


@pytest.mark.parametrize(("column", "rows"), [("id", 48), ("ids", 48), ("id", 0)])
def test_a_row_group_that_claims_too_few_rows_does_not_lose_the_rest_in_silence(tmp_path, column, rows):
    pq.write_table(TABLE, path := tmp_path / "a.parquet")
    replace_in_footer(path, b"\x16\x64\x26\x08", b"\x16%c\x26\x08" % (2 * rows))  # Its rows, and then its place.
    assert pq.read_metadata(path).row_group(0).num_rows == rows
    with pytest.raises(xl.DataError, match=r"a\.parquet.* (different numbers of|values but no) rows"):
        xl.open(path, columns=[column], max_errors=9)


def test_a_wrong_total_is_passed_over_only_if_a_flat_column_confirms_the_row_groups(tmp_path):
    for columns in (["ids", "id"], ["ids"]):
        pq.write_table(TABLE.select(columns), path := tmp_path / f"{len(columns)}.parquet")
        replace_in_footer(path, b"\x16\x64\x19\x1c", b"\x16\x60\x19\x1c")  # The total, and then the row groups.
        assert pq.read_metadata(path).num_rows == 48
    assert xl.open(tmp_path / "2.parquet").num_rows == 50
    with pytest.raises(xl.DataError, match=r"1\.parquet.* do not add up to its 48 rows"):
        xl.open(tmp_path / "1.parquet")


def test_a_schema_too_deep_for_pyarrow_is_not_called_damage(tmp_path):
    kind = pa.int8()
    for _ in range(200):
        kind = pa.struct({"x": kind})
    pq.write_table(pa.schema({"x": kind}).empty_table(), tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(xl.SchemaError, match=r"a\.parquet has a column nested .*limits\.nesting"):
        xl.open(tmp_path)


def test_a_time_zone_that_is_not_text_names_its_file(tmp_path):
    for name in ("a.parquet", "b.parquet"):
        pq.write_table(pa.table({"at": pa.array([[1]], pa.list_(pa.timestamp("ms", "Asia/Tokyo")))}), tmp_path / name)
    notes = pq.read_metadata(tmp_path / "b.parquet").metadata[b"ARROW:schema"]
    damaged = base64.b64encode(base64.b64decode(notes).replace(b"Tokyo", b"Tok\x83o"))
    replace_in_footer(tmp_path / "b.parquet", notes, damaged)
    with pytest.raises(xl.DataError, match=r"b\.parquet .* its footer"):
        xl.open(tmp_path)


@pytest.mark.parametrize(
    "verb", [lambda rows: rows, lambda rows: rows.shuffle(memory="1MiB"), lambda rows: rows.filter(pc.field("x") > 3)]
)
def test_max_errors_does_not_excuse_a_giant_row_count(tmp_path, verb):
    pq.write_table(pa.table({"x": range(50)}), path := tmp_path / "a.parquet", write_statistics=False)
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8].replace(b"\x16\x64", b"\x16\x80\x80\x80\x80\x80\x40")
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(xl.DataError, match=rf"a\.parquet, row group 0 .* claim of {2**40:,} rows"):
        next(iter(verb(xl.open(path, max_errors=9)).batch(100)))
