"""The native column reader, against pyarrow."""

import base64
import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbers import read_natively, write_numbers
from support.paged import random_ranges, remote_copy, rows_of, source_of
from support.sources import layout_of, table_of, write
from support.versions import skip_without_null_fixed_lists

import xloader as xl
from xloader._native.pages import DeclinedError, snappy_prefix
from xloader.formats.parquet import row_group
from xloader.formats.parquet.decoders import native
from xloader.formats.parquet.decoders.native import NativeColumnReader
from xloader.runtime.threads import ThreadPool
from xloader.storage.context import ReadContext


@pytest.mark.parametrize("seed", range(0, 300, 50))
def test_the_native_reader_alone_gives_what_arrow_gives(tmp_path, seed):
    for rng in map(random.Random, range(seed, seed + 50)):
        path = write_numbers(rng, tmp_path / "a.parquet")
        assert read_natively(path, rng.choice([37, 2048, 10_000])).equals(pq.ParquetFile(path).read())


@settings(max_examples=100)
@given(rng=st.integers(0, 1 << 32).map(random.Random), is_remote=st.booleans(), has_index=st.booleans())
def test_any_ranges_from_any_store_encoded_or_not(tmp_path, rng, is_remote, has_index):
    path = write_numbers(rng, tmp_path / "a.parquet", write_page_index=has_index)
    table = pq.ParquetFile(path).read()
    ranges, encoded = random_ranges(rng, len(table)), rng.choice([(), table.column_names])
    found = read_natively(remote_copy(path) if is_remote else path, rng.choice([37, 10_000]), ranges, encoded)
    assert found.equals(rows_of(table, ranges))


@pytest.mark.parametrize("compression", ["zstd", "snappy", "uncompressed"])
def test_files_of_polars(tmp_path, compression):
    polars = pytest.importorskip("polars")
    for rng in map(random.Random, range(15)):
        frame = polars.from_arrow(pq.ParquetFile(write_numbers(rng, tmp_path / "a.parquet")).read())
        frame.write_parquet(path := tmp_path / "b.parquet", compression=compression, data_page_size=2000)
        table = pq.ParquetFile(path).read()
        ranges = random_ranges(rng, len(table))
        assert read_natively(path, 37, ranges).equals(rows_of(table, ranges))


@pytest.mark.parametrize("is_remote", [False, True])
def test_all_chunks_share_a_small_dictionary(tmp_path, monkeypatch, is_remote):
    monkeypatch.setattr(row_group, "CHUNK_BYTES", 10_000)
    monkeypatch.delattr(row_group, "arrow_readers")
    few = [None if row % 7 == 0 else f"kind-{row % 50}" for row in range(5000)]
    table = pa.table({"few": few, "many": list(map(str, range(5000))), "unasked": few})
    path = write(tmp_path / "a.parquet", table, compression="zstd", row_group_size=5000)
    reader = source_of(remote_copy(path) if is_remote else path).with_dictionaries(["few", "many"])
    chunks = list(reader.read(0, 0, 5000, table.column_names, ReadContext()))
    assert len(chunks) > 2
    assert len({chunk["few"].dictionary.buffers()[2].address for chunk in chunks}) == 1
    assert chunks[0].schema.types[1:] == [pa.string()] * 2
    assert pa.Table.from_batches(chunks).cast(table.schema).equals(table)


@pytest.mark.parametrize("step", [700, 10_000])
def test_a_plain_page_at_the_end_of_encoded_text(tmp_path, step):
    words = [*(None if row % 7 == 0 else "ab"[row % 2] for row in range(5000)), *map(str, range(100))]
    layout = {"dictionary_pagesize_limit": 100, "write_batch_size": 50, "row_group_size": 10_000}
    path = write(tmp_path / "a.parquet", {"x": words}, **layout)
    assert read_natively(path, step, encoded=["x"])["x"].to_pylist() == words


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_text_that_is_not_utf8_is_named_by_its_row(tmp_path, use_dictionary):
    column = pa.array([b"a"] * 70 + [b"\xff"] + [b"a"] * 29).view(pa.string())
    path = write(tmp_path / "a.parquet", {"x": column}, compression="zstd", use_dictionary=use_dictionary)
    with pytest.raises(xl.DataError, match=r"row 70.*not UTF-8"):
        list(xl.open(path).batch(10).to_numpy())


@pytest.mark.parametrize("is_remote", [False, True])
def test_threads_share_the_columns_of_one_read(tmp_path, monkeypatch, is_remote):
    monkeypatch.setattr(native, "_MIN_SHARED_BYTES", 1)
    rng, pool = np.random.default_rng(0), ThreadPool(4)
    table = pa.table({f"c{index}": rng.integers(1000, size=50_000).astype(str) for index in range(8)})
    path = write(tmp_path / "a.parquet", table, compression="zstd", row_group_size=50_000)
    pool.helpers, url = 3, remote_copy(path) if is_remote else path
    try:
        assert pool.result(pool.submit(lambda: read_natively(url, 5000), urgent=True)).equals(table)
    finally:
        pool.stop()


@pytest.mark.parametrize("is_huge", [False, True])
@pytest.mark.parametrize("compression", ["gzip", "brotli"])
def test_other_codecs_give_what_arrow_gives(tmp_path, monkeypatch, compression, is_huge):
    if is_huge:
        monkeypatch.setattr("xloader.formats.parquet.pages.compression.HUGE_PAGE", 0)
    monkeypatch.setattr(native, "_MIN_CALLBACK_PAGE", 0)
    for rng in map(random.Random, range(40)):
        path = write_numbers(rng, tmp_path / "a.parquet", compression=compression)
        assert read_natively(path, rng.choice([37, 10_000])).equals(pq.ParquetFile(path).read())


def test_a_huge_zstd_page_is_decompressed_in_place(tmp_path):
    column = pa.FixedSizeListArray.from_arrays(np.arange(9_000_000, dtype=np.int32) % 1000, 9000)
    layout = {"compression": "zstd", "use_dictionary": False, "data_page_size": 1 << 30}
    reader = layout_of(write(tmp_path / "a.parquet", {"x": column}, **layout)).reader
    before, chunks = pa.total_allocated_bytes(), reader.read(0, 0, 1000, ["x"], ReadContext())
    first = next(chunks)
    assert pa.total_allocated_bytes() - before < column.nbytes / 4
    assert pa.concat_batches([first, *chunks])["x"].equals(column)


def test_large_zstd_pages_are_read_natively_by_range_and_their_damage_is_named(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((4000, 256), "f4")
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 256)
    path = write(tmp_path / "a.parquet", {"x": column}, compression="zstd", use_dictionary=False, row_group_size=4000)
    found = read_natively(path, 100, np.array([[5, 7], [3000, 3001]]))["x"]
    assert found.to_pylist() == vectors[[5, 6, 3000]].tolist()
    path.write_bytes(path.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"junk", 2))  # What a zstd frame starts with.
    with pytest.raises(xl.DataError, match="row group 0 is damaged in column 'x'"):
        table_of(path)


@pytest.mark.parametrize("bits", range(21))
def test_every_width_of_dictionary_index(tmp_path, bits):
    values = np.random.default_rng(bits).permutation(np.arange(max(100, 1 << bits), dtype=np.int32) % (1 << bits))
    path = write(tmp_path / "a.parquet", {"x": values}, dictionary_pagesize_limit=1 << 30)
    assert np.array_equal(read_natively(path, 100_003)["x"], values)


@pytest.mark.parametrize("period", [1, 2, 3, 7, 8, 9, 100, 3000, 20_000])
def test_snappy_copies_from_any_distance(tmp_path, period):
    stored = np.resize(np.random.default_rng(0).integers(0, 256, period, np.uint8), 200_000).view(np.int32)
    path = write(tmp_path / "a.parquet", {"x": stored}, use_dictionary=False)
    assert np.array_equal(read_natively(path, 50_000)["x"], stored)


@given(
    words=st.lists(st.binary(min_size=1, max_size=20), min_size=1, max_size=30),
    seed=st.integers(0, 1000),
    damage=st.none() | st.tuples(st.integers(2, 10_000), st.integers(0, 255)),
)
def test_short_snappy_elements_give_what_arrow_gives(words, seed, damage):
    rng = random.Random(seed)
    body = b"".join(rng.choice(words) + rng.randbytes(rng.randrange(3)) for _ in range(300))
    stored = bytearray(pa.compress(body, "snappy", asbytes=True))
    if damage:
        stored[2 + damage[0] % (len(stored) - 2)] = damage[1]
    try:
        expected = pa.decompress(stored, len(body), "snappy", asbytes=True)
    except OSError:
        with suppress(DeclinedError):  # A prefix may end before the damage shows.
            assert len(snappy_prefix(bytes(stored), len(body))) == len(body)
        return
    for size in (len(body), rng.randrange(len(body))):
        assert snappy_prefix(bytes(stored), size) == expected[:size]


def test_null_lists_of_a_fixed_size_keep_their_places(tmp_path):
    skip_without_null_fixed_lists()
    rows = [None if row % 3 == 0 else [row, -row] for row in range(1000)]
    path = write(tmp_path / "a.parquet", {"x": pa.array(rows, pa.list_(pa.int32(), 2))})
    found = read_natively(path, 37)["x"]
    assert (found.type.list_size, found.to_pylist()) == (2, rows)


@pytest.mark.parametrize("ranges", [None, np.array([[3, 4]])], ids=["read", "skipped"])
def test_a_list_that_lacks_its_declared_size_is_declined(tmp_path, ranges):
    declared = pa.schema({"x": pa.list_(pa.int32(), 2)}).serialize().to_pybytes()
    table = pa.table({"x": pa.array([[1, 2], [3], [4, 5, 6], [7, 8]], pa.list_(pa.int32()))})
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(declared)})
    with pytest.raises(DeclinedError):
        read_natively(tmp_path / "a.parquet", 3, ranges)


def test_other_columns_and_encodings_are_left_to_arrow(tmp_path):
    rows = range(300_000)
    columns = {"text": list(map(str, rows)), "x": rows, "delta": rows, "lz4": rows, "nested": [[[1]]] * len(rows)}
    options = {
        "use_dictionary": False,
        "column_encoding": {"delta": "DELTA_BINARY_PACKED"},
        "compression": dict.fromkeys(columns, "snappy") | {"lz4": "lz4"},
    }
    path = write(tmp_path / "a.parquet", columns, **options)
    assert read_natively(path, 100_000).column_names == ["text", "x"]
    assert table_of(path).equals(pq.read_table(path))


def test_arrow_goes_on_from_the_row_where_the_native_reader_declines(tmp_path, monkeypatch):
    reader = layout_of(write(tmp_path / "a.parquet", {"x": np.arange(1_000_000)}, row_group_size=1 << 20)).reader
    monkeypatch.setattr(row_group, "CHUNK_FACTOR", 1)
    read, calls = NativeColumnReader.read, []

    def decline_at_last(numbers, rows):
        calls.append(rows)
        if len(calls) == 4:
            raise DeclinedError
        return read(numbers, rows)

    monkeypatch.setattr(NativeColumnReader, "read", decline_at_last)
    table = pa.Table.from_batches(reader.read(0, 5, 999_990, ["x"], ReadContext()))
    assert len(calls) == 4
    assert np.array_equal(table["x"], np.arange(5, 999_990))
