"""Small files are opened and read many at a time, with the rows and the errors of reads one by one."""

import gzip
import os
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numbers import random_layout, write_numbers
from support.tfrecords import example, frame, write_examples

import xloader as xl
from xloader._native import records
from xloader.formats.parquet import joined, open_parquet
from xloader.formats.parquet.metadata import footer
from xloader.formats.parquet.reader import ParquetReader
from xloader.formats.tfrecord.reader import TFRecordReader
from xloader.rows import small_units
from xloader.storage import filenames, resolve
from xloader.storage.bulk import read_heads, read_whole
from xloader.storage.context import ReadContext
from xloader.storage.local import LocalStore

FILES, ROWS = 96, 6
KINDS = ("parquet", "tfrecord", "gzip")


def table(number):
    ids = range(number * ROWS, (number + 1) * ROWS)
    texts = [f"t{row % 4}".encode() if row % 5 else None for row in ids]
    return pa.table({"id": ids, "items": [[row] * (1 + row % 3) for row in ids], "text": pa.array(texts, pa.binary())})


def write(folder, kind, files=FILES, **options):
    for number in range(files):
        path = folder / f"part-{number:03}"
        if kind == "parquet":
            pq.write_table(table(number), path, **options)
        else:
            write_examples(path, table(number), "none" if kind == "tfrecord" else kind, records.crc32c)
    return folder


def rows_of(dataset):
    return [row for batch in dataset.batch(1000).to_arrow() for row in batch.to_pylist()]


def one_by_one(dataset):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(small_units, "MIN_FILES", 1 << 30)
        return rows_of(dataset)


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **named: calls.append(name) or real(*arguments, **named))
    return calls


@pytest.mark.parametrize("kind", KINDS)
def test_python_opens_only_a_few_of_many_files(tmp_path, kind, monkeypatch):
    xl.open(write(tmp_path, kind))
    opened, footers = spy(monkeypatch, LocalStore, "_open"), spy(monkeypatch, footer, "read_footer")
    keys = spy(monkeypatch, filenames, "natural_key")
    alone = spy(monkeypatch, ParquetReader if kind == "parquet" else TFRecordReader, "read_ranges")
    dataset = xl.open(tmp_path)
    stored = [row for number in range(FILES) for row in table(number).to_pylist()]
    assert rows_of(dataset) == stored
    shuffled = rows_of(dataset.shuffle(0))
    assert (len(opened) < FILES // 4, len(footers) < FILES // 4, keys, alone) == (True, True, [], [])
    assert shuffled == one_by_one(dataset.shuffle(0)) != stored
    assert rows_of(dataset.slice(4, -3)) == stored[4:-3]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_rank_takes_parts_of_files(tmp_path, kind, monkeypatch):
    dataset = xl.open(write(tmp_path, kind)).shuffle(3).shard(1, 2)
    together = spy(monkeypatch, small_units, "merged")
    assert rows_of(dataset) == one_by_one(dataset)
    assert together


def test_files_that_differ_in_types_codecs_row_groups_and_partitions(tmp_path, monkeypatch):
    for number in range(FILES):
        own = table(number)
        own = own.append_column("more", pa.array([{"a": Decimal(number), "b": [1.5]}] * ROWS))
        own = own.set_column(0, "id", own["id"].cast("int32")) if number % 7 == 0 else own
        own = own.drop_columns("text") if number % 11 == 0 else own.select([3, 2, 1, 0]) if number % 5 == 0 else own
        (folder := tmp_path / f"day={number // 5}").mkdir(exist_ok=True)
        pq.write_table(
            own.replace_schema_metadata({"number": str(number % 3)})[: 0 if number == 40 else ROWS],
            folder / f"{number}.parquet",
            row_group_size=2 + number % 5,
            compression=("none", "snappy", "zstd", "gzip", "lz4")[number % 5],
            use_dictionary=number % 2 == 0,
            write_page_checksum=number % 4 == 1,
        )
    alone, dataset = spy(monkeypatch, ParquetReader, "read_ranges"), xl.open(tmp_path)
    rows = rows_of(dataset)
    assert not alone
    assert rows == one_by_one(dataset)
    assert [(row["id"], row["day"]) for row in rows] == [(n, n // 30) for n in range(FILES * ROWS) if n // ROWS != 40]


@settings(max_examples=60)
@given(rng=st.integers(0, 1 << 32).map(random.Random))
def test_joined_files_of_the_usual_types_need_no_arrow_reader(tmp_path_factory, rng):
    folder = tmp_path_factory.mktemp("joined")
    whole = pq.ParquetFile(write_numbers(rng, folder / "whole")).read()
    paths, parts = [folder / f"{number}.parquet" for number in range(rng.randint(1, 5))], []
    for path in paths:
        parts.append(part := whole.slice(rng.randrange(len(whole)), rng.choice([1, 7, 300])))
        kept = {"use_compliant_nested_type": True, "dictionary_pagesize_limit": 1 << 20}
        pq.write_table(part, path, **random_layout(rng, len(part)) | kept)
    reader = open_parquet(resolve(paths), context=ReadContext())
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(joined, "open_reader")
        found = reader.read_together(reader.units.file, whole.column_names, ReadContext())
    found.validate(full=True)
    assert pa.table(found).equals(pa.concat_tables(parts).cast(found.schema))


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_replaced_at_the_same_size_is_noticed(tmp_path, kind):
    dataset, path = xl.open(write(tmp_path, kind)), tmp_path / "part-050"
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))
    with pytest.raises(xl.StorageError, match="part-050 has changed"):
        rows_of(dataset)
    path.unlink()
    with pytest.raises(xl.PathError, match="part-050 has been removed"):
        rows_of(dataset)


def test_bulk_reads_give_each_file_its_own_bytes(tmp_path):
    contents = [random.Random(size).randbytes(size) for size in range(0, 300, 7)]
    for number, content in enumerate(contents):
        (tmp_path / f"é{number}").write_bytes(content)
    files = resolve(tmp_path)
    assert read_whole(files) == contents
    assert list(read_heads(files, 100, ReadContext())) == [content[:100] for content in contents]
    (tmp_path / "é9").write_bytes(b"x")
    assert read_whole(files) is None
    with pytest.raises(xl.StorageError, match="é9 has changed"):
        list(read_heads(files, 100, ReadContext()))


@pytest.mark.parametrize("kind", KINDS)
def test_damage_has_the_same_outcome_as_in_reads_one_by_one(tmp_path, kind):
    path = write(tmp_path, kind, 64, write_page_checksum=True) / "part-003"
    sound, generator, outcomes = path.read_bytes(), random.Random(0), set()

    def outcome(read):
        try:
            return read(xl.open(tmp_path).slice(0, 10 * ROWS))
        except xl.Error as error:
            return str(error)

    for attempt in range(12):
        damaged = bytearray(sound)
        damaged[generator.randrange(len(sound) // (1 + attempt % 3))] ^= 1 << generator.randrange(8)
        path.write_bytes(damaged)
        os.utime(path, ns=(0, attempt))
        found = outcome(rows_of)
        assert found == outcome(one_by_one)
        outcomes.add(type(found))
    assert str in outcomes


@pytest.mark.parametrize("read", [rows_of, one_by_one])
@pytest.mark.parametrize("columns", [["id", "pair"], ["pair"]])
def test_a_list_that_damage_has_cut_in_two_is_noticed(tmp_path, read, columns):
    for number in range(FILES):
        own = pa.Table.from_pylist([{"id": row, "pair": [row, row]} for row in range(4 * number, 4 * number + 4)])
        pq.write_table(own, tmp_path / f"{number:02}.parquet", compression="none", use_dictionary=False)
    path = tmp_path / "03.parquet"
    assert path.read_bytes().count(b"\x03\xaa") == 1  # The repetition levels, which then begin five rows.
    path.write_bytes(path.read_bytes().replace(b"\x03\xaa", b"\x03\xa8"))
    with pytest.raises(xl.DataError, match=r"03\.parquet, row group 0 is damaged"):
        read(xl.open(tmp_path, columns=columns))
    found = read(xl.open(tmp_path, columns=columns, max_errors=1))
    assert {tuple(row["pair"]) for row in found} == {(row, row) for row in range(4 * FILES) if row // 4 != 3}


def test_a_gzip_file_of_two_streams_is_read_whole(tmp_path):
    streams = [gzip.compress(frame(example({"id": number}))) for number in (-1, -2)]
    (write(tmp_path, "gzip") / "part-003").write_bytes(b"".join(streams))
    assert [row["id"] for row in rows_of(xl.open(tmp_path))][17:21] == [17, -1, -2, 24]


def test_files_that_inflate_a_great_deal_are_not_joined(tmp_path):
    repeated = pa.DictionaryArray.from_arrays([0] * 40, [bytes(1 << 17)])
    for number in range(8):
        pq.write_table(pa.table({"text": repeated}), tmp_path / f"{number}.parquet", store_schema=False)
    reader = open_parquet(resolve(tmp_path), context=ReadContext())
    assert reader.read_together(reader.units.file[:2], ["text"], ReadContext()).num_rows == 80
    assert reader.read_together(reader.units.file, ["text"], ReadContext()) is None


def test_categories_that_together_outgrow_their_indices_are_read_file_by_file(tmp_path):
    texts = [[f"{number}-{row}" for row in range(100)] for number in range(FILES)]
    for number, own in enumerate(texts):  # The first file makes the dataset's column plain text.
        kind = pa.dictionary(pa.int8(), pa.string()) if number else pa.string()
        pq.write_table(pa.table({"text": pa.array(own, kind)}), tmp_path / f"{number}.parquet")
    assert rows_of(xl.open(tmp_path)) == [{"text": text} for own in texts for text in own]
