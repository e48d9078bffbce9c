"""The one parser of page headers, and the checks that rest on it."""

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.footers import first_chunk
from support.sources import table_of, write

import xloader as xl
from xloader._native.pages import parse_page_header, write_page_header

HEADER = write_page_header(100, (30, 2, 7, 8, 5, 4))


def test_a_written_header_is_read_back():
    page = parse_page_header(HEADER + bytes(100), 1000)
    assert (page.start, page.stop) == (1000 + len(HEADER), 1100 + len(HEADER))
    assert (page.num_values, page.num_entries, page.repetition_bytes, page.level_bytes) == (30, 0, 4, 9)
    assert (page.is_v2, page.uses_dictionary, page.is_compressed, page.crc) == (True, True, False, None)


def test_a_header_that_is_cut_short_is_told_from_a_damaged_one():
    assert not any(parse_page_header(HEADER[:size], 4) for size in range(len(HEADER)))
    for damaged in (write_page_header(-1, (0,) * 6), write_page_header(9, (1 << 31, 0, 0, 0, 0, 0)), b"\0"):
        with pytest.raises(ValueError, match="makes no sense"):
            parse_page_header(damaged, 4)


def test_levels_must_fit_their_page():
    with pytest.raises(ValueError, match="longer than the page"):
        _ = parse_page_header(write_page_header(8, (30, 2, 7, 8, 5, 4)), 4).level_bytes


def test_a_field_of_a_later_version_does_not_hide_a_page_from_the_limit(tmp_path, monkeypatch):
    table = pa.table({"x": ["text"] * 50_000})
    layout = {"compression": "zstd", "use_dictionary": False, "data_page_version": "1.0", "write_statistics": True}
    data = write(path := tmp_path / "a.parquet", table, **layout).read_bytes()
    assert data.index(b"\x04text") < parse_page_header(data[4:], 4).start < first_chunk(path).byte_range[1]
    # The first bound in the header's statistics becomes a list of four bytes, which pyarrow skips.
    at = data.index(b"\x04text") - 1
    path.write_bytes(data[:at] + bytes([data[at] & 0xF0 | 9, 0x43]) + data[at + 2 :])
    assert pq.read_table(path).equals(table)
    assert table_of(path).equals(table)
    monkeypatch.setattr(xl.limits, "decompressed_bytes", 100_000)
    with pytest.raises(xl.DataError, match="over the limit of 100,000"):
        table_of(path)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_checksum_of_another_type_does_not_hide_a_page_from_the_limit(tmp_path, monkeypatch, is_remote):
    layout = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
    path = write(tmp_path / "a.parquet", {"x": [["text"]] * 15_000}, **layout)
    data, at = bytearray(path.read_bytes()), 4
    for _ in range(3):  # The type and the two sizes: a tag each, and a varint.
        at = next(end for end in range(at + 1, len(data)) if data[end] < 128) + 1
    assert data[at] == 0x15
    data[at] = 0x16  # An int64, which pyarrow skips.
    path.write_bytes(data)
    assert len(pq.read_table(path)) == 15_000
    if is_remote:
        fsspec.filesystem("memory").pipe(path := f"memory://{tmp_path.name}/a.parquet", bytes(data))
    monkeypatch.setattr(xl.limits, "decompressed_bytes", 100_000)
    with pytest.raises(xl.DataError, match="over the limit of 100,000"):
        list(xl.open(path).options(verify=False).batch(1000).to_arrow())
