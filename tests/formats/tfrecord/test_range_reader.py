import os
import random

import fsspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.examples import open_source, read_ranges
from support.tfrecords import frame, write_records

import xloader as xl
from xloader._native import records
from xloader.storage.context import ReadContext

ROWS = 3000


def range_lists(rows):
    """Sparse, dense and at both ends."""
    cuts = st.sets(st.integers(0, rows) | st.integers(0, 40) | st.integers(rows - 40, rows), min_size=2, max_size=60)
    return cuts.map(sorted).map(lambda cuts: list(zip(cuts[::2], cuts[1::2], strict=False)))


def picked(rows, ranges):
    return [row for start, stop in ranges for row in rows[start:stop]]


@pytest.fixture(scope="module", params=["", "GZIP", "ZLIB"])
def written_by_tensorflow(request, tmp_path_factory, tf):
    """A local and a remote source, and the rows as TensorFlow reads them."""
    folder, rng = tmp_path_factory.mktemp("written"), random.Random(0)
    path, memory = str(folder / "part"), fsspec.filesystem("memory")
    with tf.io.TFRecordWriter(path, request.param) as writer:
        for row in range(ROWS):
            size = 300_000 if row % 1000 == 999 else rng.choice([0, 30, 900, 2500])
            example = tf.train.Example()
            example.features.feature["id"].int64_list.value.append(row)
            example.features.feature["text"].bytes_list.value.append(rng.randbytes(size // 2).hex().encode())
            writer.write(example.SerializeToString())
    spec = {"id": tf.io.FixedLenFeature([], tf.int64), "text": tf.io.FixedLenFeature([], tf.string)}
    parsed = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(path, request.param).batch(ROWS))), spec)
    rows = [{"id": id, "text": text} for id, text in zip(parsed["id"].numpy(), parsed["text"].numpy(), strict=True)]
    memory.put_file(path, path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLOADER_CACHE", str(folder / "cache"))
        sources = open_source(path), open_source(f"memory://{path}")
    yield sources, rows
    memory.rm(path)


@settings(max_examples=30)
@given(range_lists(ROWS))
def test_ranges_are_the_rows_that_tensorflow_reads(written_by_tensorflow, ranges):
    sources, rows = written_by_tensorflow
    for reader in sources:
        assert read_ranges(reader, 0, ranges) == picked(rows, ranges)


def numbered(count, size=1000):
    return [b"%08d" % row + bytes(size - 24) for row in range(count)]


def test_many_ranges_come_in_one_chunk_and_cost_little_more_than_their_bytes(tmp_path):
    reader = open_source(write_records(tmp_path / "part", numbered(20_000), crc=records.crc32c), parse=False)
    ranges, context = np.arange(7, 20_000, 400)[:, None] + [0, 20], ReadContext()
    (chunk,) = reader.read_ranges(0, ranges, ["record"], context)
    assert chunk["record"].to_pylist() == picked(numbered(20_000), ranges)
    extra_rows = context.bytes_read / 1000 / len(ranges) - 20
    assert 0 < extra_rows <= reader.seek_rows(["record"]) <= 40


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """With a broken length, a bad payload and a cut end, and the rows that are left."""
    payloads, folder = numbered(200), tmp_path_factory.mktemp("damaged")
    stored = bytearray(b"".join(frame(payload, records.crc32c) for payload in payloads))
    for place in (20_001, 64_003, 90_500, 127_002):
        stored[place] ^= 1
    (folder / "part").write_bytes(stored[:-9])
    rows = [None if row in (20, 64, 90, 127, 199) else {"record": one} for row, one in enumerate(payloads)]
    return open_source(folder / "part", ReadContext(max_errors=4), parse=False), rows


@given(range_lists(200))
def test_damage_costs_the_same_rows_in_any_ranges(damaged, ranges):
    reader, rows = damaged
    assert read_ranges(reader, 0, ranges, ReadContext(max_errors=5)) == picked(rows, ranges)


def test_damage_in_a_later_range_names_its_own_record(damaged):
    with pytest.raises(xl.DataError, match=r"part, record 90 \(at byte 90,000\) fails its checksum"):
        read_ranges(damaged[0], 0, [(1, 3), (89, 93)])


@pytest.mark.parametrize(("size", "found"), [(500, "more"), (2000, "fewer")])
def test_marks_that_do_not_fit_the_file_are_noticed_between_ranges(tmp_path, size, found):
    path = write_records(tmp_path / "part", numbered(640), crc=records.crc32c)
    reader, status = open_source(path, parse=False), path.stat()
    write_records(path, numbered(64_000 // size, size) + numbered(576), crc=records.crc32c)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(xl.DataError, match=f"holds {found} records"):
        read_ranges(reader, 0, [(0, 64), (320, 330)])


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_file_that_is_rewritten_during_a_read_gives_no_new_rows(tmp_path, compression):
    path = write_records(tmp_path / "part", [random.Random(0).randbytes(99_999)] * 90, compression, records.crc32c)
    chunks = open_source(path, parse=False).read(0, 0, 90, ["record"], ReadContext(max_errors=99))
    next(chunks)
    write_records(path, [random.Random(1).randbytes(99_999)] * 90, compression, records.crc32c)
    with pytest.raises(xl.StorageError, match="part has changed since the dataset was opened"):
        next(chunks)
