import logging
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.footers import byte_range, first_chunk
from support.paged import random_ranges, read_ranges, remote_copy, rows_of, source_of
from support.sources import chunks_of, column_of, layout_of, table_of, write

from xloader.errors import DataError, Error, SchemaError, StorageError
from xloader.formats.base import LostRows
from xloader.formats.parquet import row_group
from xloader.formats.parquet.pages.header import chunk_pages
from xloader.storage.context import ReadContext


def flip(path, place, bit=0):
    data = bytearray(path.read_bytes())
    data[place] ^= 1 << bit
    path.write_bytes(data)


@pytest.fixture
def flipped(tmp_path):
    """Three groups of 100 rows, with one bit of column "x" wrong in the second."""
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True, "row_group_size": 100}
    path = write(tmp_path / "a.parquet", {"id": range(300), "x": range(300)}, **options)
    flip(path, byte_range(pq.read_metadata(path).row_group(1).column(1))[1] - 8)
    return path


def test_a_bad_checksum_names_the_file_group_and_column(flipped):
    with pytest.raises(DataError, match=r"a\.parquet, row group 1 is damaged in column 'x'.*CRC.*max_errors="):
        table_of(flipped)
    assert column_of(flipped, "id") == list(range(300))


def test_checksums_are_not_verified_on_request(flipped):
    table = pa.Table.from_batches(chunks_of(layout_of(flipped).reader, context=ReadContext(verify=False)))
    assert np.flatnonzero(table["x"].to_numpy() != np.arange(300)).tolist() == [199]


def test_max_errors_loses_the_group_and_counts_it_once(flipped, caplog):
    reader, context = layout_of(flipped).reader, ReadContext(max_errors=1)
    with caplog.at_level(logging.WARNING, "xloader"):
        first, lost, last = chunks_of(reader, context=context)
        assert list(reader.read(1, 30, 50, ["x"], context)) == [LostRows(20)]
    assert (first["x"][0].as_py(), lost, last["x"][0].as_py()) == (0, LostRows(100), 200)
    assert len(caplog.records) == 1


def test_a_file_that_changes_is_never_excused(tmp_path):
    reader = layout_of(write(tmp_path / "a.parquet", {"id": [1]})).reader
    write(tmp_path / "a.parquet", {"id": range(100)})
    with pytest.raises(StorageError, match="has changed"):
        list(chunks_of(reader, context=ReadContext(max_errors=5)))


def test_a_footer_that_claims_too_much_is_refused(tmp_path):
    path = write(tmp_path / "a.parquet", {"id": [1]})
    path.write_bytes(path.read_bytes()[:-8] + b"\xff\xff\xff\xffPAR1")
    with pytest.raises(DataError, match=r"a\.parquet .* footer claims 4,294,967,303"):
        layout_of(path)


def test_an_encrypted_file_says_so(tmp_path):
    (tmp_path / "a").write_bytes(b"PARE" + b"secret" * 9 + b"PARE")
    with pytest.raises(DataError, match="encrypted"):
        layout_of(tmp_path)


def checksummed(path, **options):
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            "id": np.arange(120),
            "text": [None if i % 7 == 0 else f"word {i % 9}" for i in range(120)],
            "list": [rng.random(i % 3).tolist() for i in range(120)],
        }
    )
    layout = {"row_group_size": 60, "data_page_size": 64, "write_batch_size": 20, "write_statistics": False}
    return table, write(path, table, write_page_checksum=True, **layout, **options).read_bytes()


def test_every_truncation_is_an_error(tmp_path):
    _, data = checksummed(path := tmp_path / "a.parquet")
    for size in [*range(20), *range(20, len(data), 11), *range(len(data) - 20, len(data))]:
        path.write_bytes(data[:size])
        with pytest.raises(DataError, match=r"a\.parquet"):
            layout_of(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"data_page_version": "1.0"},
        {"compression": "none", "use_dictionary": False},
        {"compression": "zstd", "data_page_version": "2.0"},
    ],
    ids=str,
)
def test_a_flipped_bit_in_a_checksummed_page_gives_the_right_rows_or_an_error(tmp_path, options):
    table, data = checksummed(path := tmp_path / "a.parquet", **options)
    pages_end = len(data) - 8 - pq.read_metadata(path).serialized_size
    rng, errors, wrong = np.random.default_rng(0), 0, []
    for place, bit in zip(rng.integers(4, pages_end, 700), rng.integers(0, 8, 700), strict=True):
        path.write_bytes(data)
        flip(path, place, int(bit))
        read = []
        try:
            read.extend(chunks_of(layout_of(path).reader))
            expected = table
        except Error as error:
            assert "a.parquet, row group" in str(error)
            errors, expected = errors + 1, table[: sum(map(len, read))]
        if not pa.Table.from_batches(read, table.schema).equals(expected):
            wrong.append((place, bit))
    assert not wrong
    assert errors > 350


def test_a_flipped_bit_in_the_footer_raises_only_our_errors(tmp_path):
    data = write(
        path := tmp_path / "a.parquet", {"id": [1, None], "list": [["a"], []]}, store_schema=False
    ).read_bytes()
    rng, errors = np.random.default_rng(0), 0
    for place in rng.integers(len(data) - 8 - pq.read_metadata(path).serialized_size, len(data), 700):
        path.write_bytes(data)
        flip(path, place, int(rng.integers(8)))
        try:
            reader = layout_of(path).reader
            reader.may_match(pc.field("id") > 0)
            list(chunks_of(reader))
        except Error:
            errors += 1
    assert errors > 100


@pytest.mark.parametrize("column", ["numbers", "text", "lists", "blobs"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_only_a_damaged_page_is_lost_however_the_reads_are_cut(tmp_path, column, is_remote):
    make = {"numbers": int, "text": str, "lists": lambda i: [i] * (i % 2), "blobs": lambda i: b"%5000d" % i}[column]
    table = pa.table({"x": list(map(make, range(100))), "id": range(100)})
    layout = {"write_batch_size": 10, "data_page_size": 1, "use_dictionary": False, "compression": "none"}
    path = write(tmp_path / "a.parquet", table, write_page_checksum=True, write_page_index=True, **layout)
    data = path.read_bytes()
    for page in list(chunk_pages(lambda count, at: data[at : at + count], first_chunk(path)))[3::4]:
        flip(path, page.stop - 1)
    reader, context, rng = (
        source_of(remote_copy(path) if is_remote else path),
        ReadContext(max_errors=1),
        random.Random(0),
    )
    for ranges in [np.array([[0, 100]]), *(random_ranges(rng, 100) for _ in range(8))]:
        found = []
        for chunk in reader.read_ranges(0, ranges, ["id", "x"], context):
            found += [None] * chunk.num_rows if isinstance(chunk, LostRows) else chunk.to_pylist()
        assert found == [None if row["id"] // 10 in (3, 7) else row for row in rows_of(table, ranges).to_pylist()]
    with pytest.raises(DataError, match=r"a\.parquet, row group 0 is damaged in column 'x'.*CRC"):
        read_ranges(reader, [(5, 6), (75, 76)])


@pytest.mark.parametrize("is_remote", [False, True])
def test_damage_to_headers_or_the_offset_index_never_shifts_the_rows_of_a_range(tmp_path, monkeypatch, is_remote):
    monkeypatch.setattr(row_group, "SMALL_COLUMN_CHUNK", 0)
    monkeypatch.setattr(row_group, "SMALL_REMOTE_GROUP", 0)
    table, data = checksummed(path := tmp_path / "a.parquet", write_page_index=True)
    rng, errors = random.Random(0), 0
    for place in rng.sample(range(4, len(data) - 8 - pq.read_metadata(path).serialized_size), 100):
        path.write_bytes(data)
        flip(path, place, rng.randrange(8))
        reader, ranges = source_of(remote_copy(path) if is_remote else path), random_ranges(rng, 60)
        assert reader.seek_rows(table.column_names) >= 1
        try:
            for unit in (0, 1):
                assert read_ranges(reader, ranges, unit=unit).equals(rows_of(table, ranges + 60 * unit)), place
        except DataError:
            errors += 1
    assert errors > 20


def test_levels_that_a_damaged_header_calls_packed_are_refused(tmp_path):
    layout = {"write_page_checksum": True, "write_statistics": False, "use_dictionary": False}
    path = write(tmp_path / "a.parquet", {"x": np.arange(1000)}, data_page_version="1.0", **layout)
    path.write_bytes(path.read_bytes().replace(b"\x15\x06\x15\x06", b"\x15\x08\x15\x06", 1))
    with pytest.raises(DataError, match="does not fit the page"):
        table_of(path)


def test_large_values_after_levels_of_the_old_kind_are_not_called_damaged(tmp_path):
    layout = {"write_statistics": False, "use_dictionary": False, "compression": "none", "data_page_version": "1.0"}
    table = pa.table({"x": [b"%5000d" % number for number in range(48)]})
    data = write(path := tmp_path / "a.parquet", table, **layout).read_bytes()
    # 48 levels of 1 take six bytes either way: as a length and one run, or as bits.
    path.write_bytes(
        data.replace(b"\x15\x06\x15\x06", b"\x15\x08\x15\x06", 1).replace(b"\2\0\0\0\x60\1", b"\xff" * 6, 1)
    )
    assert path.read_bytes().count(b"\xff" * 6) == 1
    assert table_of(path).equals(table)


@pytest.mark.parametrize("make", [int, str, lambda value: b"%5000d" % value], ids=["numbers", "text", "blobs"])
def test_a_file_written_again_during_a_read_gives_none_of_its_new_rows(tmp_path, monkeypatch, make):
    monkeypatch.setattr(row_group, "CHUNK_BYTES", 1000)
    layout = {"use_dictionary": False, "compression": "none", "data_page_size": 1, "write_batch_size": 10}
    path = write(tmp_path / "a.parquet", {"x": [make(1)] * 1000}, **layout)
    os.utime(path, (1, 1))
    chunks = source_of(path).read(0, 0, 1000, ["x"], ReadContext(max_errors=5))
    assert next(chunks).num_rows < 1000
    write(path, {"x": [make(2)] * 1000}, **layout)
    with pytest.raises(StorageError, match="has been written again"):
        next(chunks)


def test_a_type_that_pyarrow_lacks_is_not_called_damage(tmp_path):
    polars = pytest.importorskip("polars")
    polars.DataFrame({"x": polars.Series([1], dtype=polars.Int128)}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(SchemaError, match=r"a\.parquet has a column of a type that pyarrow .* cannot read"):
        layout_of(tmp_path)
