import random
import subprocess
import sys
from pathlib import Path

import pytest
from support.examples import open_source, read_all, read_range
from support.tfrecords import compress, example, field, frame, header, write_examples, write_records

import xloader as xl
from xloader.storage.context import ReadContext

ROWS = [{"id": row, "name": b"row %d" % row} for row in range(6)]
CLEAN = b"".join(frame(example(row)) for row in ROWS)
RECORD_BYTES = len(CLEAN) // len(ROWS)


def flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def stored_as(folder, name, data):
    path = folder / str(name)
    path.unlink(missing_ok=True)  # Some filesystems flush a file that is overwritten.
    path.write_bytes(data)
    return path


def test_a_flipped_bit_is_loud_and_costs_one_row(tmp_path):
    for bit in range(0, 8 * len(CLEAN), 3):
        path, row = stored_as(tmp_path, "part", flipped(CLEAN, bit)), bit // 8 // RECORD_BYTES
        with pytest.raises(xl.DataError, match=rf"part, record {row} \(at byte {row * RECORD_BYTES}\)"):
            read_all(open_source(path))
        context = ReadContext(max_errors=1)
        assert read_all(open_source(path, context), context) == [*ROWS[:row], None, *ROWS[row + 1 :]]


def test_every_cut_inside_a_record_is_loud_at_open(tmp_path):
    for size in range(len(CLEAN)):
        path, (whole, rest) = stored_as(tmp_path, size, CLEAN[:size]), divmod(size, RECORD_BYTES)
        if rest and whole:
            context = ReadContext(max_errors=1)
            assert read_all(open_source(path, context), context) == [*ROWS[:whole], None]
        if rest:
            with pytest.raises(xl.DataError, match=f"record {whole} .* truncated"):
                open_source(path)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_compressed_file_that_is_cut_or_flipped(tmp_path, compression):
    stored, harmless = compress(CLEAN, compression), 0
    for size in range(1, len(stored)):
        with pytest.raises(xl.DataError, match="part"):
            open_source(stored_as(tmp_path, "part", stored[:size]))
    for bit in range(0, 8 * len(stored), 3):
        try:
            rows = read_all(open_source(stored_as(tmp_path, bit, flipped(stored, bit))))
        except xl.DataError:
            continue
        assert rows == ROWS
        harmless += 1
    assert harmless < 30  # Such as those in gzip's time of day.


def test_a_cut_gzip_file_keeps_its_first_rows_for_one_fault(tmp_path):
    payloads = [random.Random(row).randbytes(100) for row in range(50)]
    path = write_records(tmp_path / "part", payloads, "gzip")
    path.write_bytes(path.read_bytes()[:3000])
    context = ReadContext(max_errors=1)
    *kept, last = read_all(open_source(path, context, parse=False), context)
    assert len(kept) > 20 and [row["record"] for row in kept] == payloads[: len(kept)] and last is None


def test_a_wiped_stretch_is_one_lost_row_from_wherever_it_is_read(tmp_path):
    path = stored_as(tmp_path, "part", CLEAN[: 2 * RECORD_BYTES] + bytes(600_000) + CLEAN[2 * RECORD_BYTES :])
    context, expected = ReadContext(max_errors=1), [*ROWS[:2], None, *ROWS[2:]]
    reader = open_source(path, context)
    for start in range(7):
        assert read_range(reader, 0, start, 7, context) == expected[start:]


def test_one_fault_too_many(tmp_path):
    path = stored_as(tmp_path, "part", flipped(flipped(CLEAN, 8 * 20), 8 * (RECORD_BYTES + 20)))
    with pytest.raises(xl.DataError, match=r"record 1 .*max_errors=1"):
        read_all(open_source(path), ReadContext(max_errors=1))


def test_a_bad_payload_teaches_nothing_and_raises_only_when_read(tmp_path):
    path = stored_as(tmp_path, "part", CLEAN.replace(b"name", b"nome", 1).replace(b"row 5", b"row 7"))
    reader = open_source(path)
    assert reader.schema.names == ["id", "name"]
    assert read_range(reader, 0, 1, 5) == ROWS[1:5]
    with pytest.raises(xl.DataError, match=r"record 5 .* fails its checksum"):
        read_range(reader, 0, 1, 6)
    assert read_range(reader, 0, 5, 6, ReadContext(verify=False)) == [{"id": 5, "name": b"row 7"}]


def test_a_payload_that_is_no_example(tmp_path):
    half_sound = example({"stray": 1}) + b"\xff"
    reader = open_source(write_records(tmp_path / "part", [example(ROWS[0]), half_sound, example(ROWS[1])]))
    with pytest.raises(xl.DataError, match=r'record 1 .*format="records"'):
        read_all(reader)
    assert read_all(reader, ReadContext(max_errors=1)) == [ROWS[0], None, ROWS[1]]


def test_a_file_of_other_messages_among_examples(tmp_path):
    write_examples(tmp_path / "data", ROWS)
    write_records(tmp_path / "events", [b"\x10\x01" + field(3, b"brain.Event:2")])
    with pytest.raises(xl.DataError, match=r'events .*format="records"'):
        open_source(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_claims_are_not_allocated(tmp_path):
    for compression in ("none", "gzip"):
        for claim in (2**40, 2**64 - 1, 2**30):
            stored_as(tmp_path, f"{compression}{claim}", compress(CLEAN + header(claim) + bytes(999), compression))
    script = """
import pathlib, resource, sys
import xloader as xl
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        xl.open(path)
    except xl.DataError as error:
        print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, cwd=Path(xl.__file__).parents[1]
    )
    assert run.stdout.count("xloader.limits.record_bytes") == 4 and run.stdout.count("truncated") == 2, run.stderr
    assert run.stdout.count("claims 1,099,511,627,776 bytes") == 2


@pytest.mark.parametrize(
    ("name", "tail", "enough"),
    [("record_bytes", b"", RECORD_BYTES - 16), ("features", b"", 2), ("nesting", b"\x23" * 5 + b"\x24" * 5, 5)],
)
def test_limits_are_exact_and_adjustable(tmp_path, limits, name, tail, enough):
    path = write_records(tmp_path / "part", [example(ROWS[0]) + tail])
    for _ in ("walked", "cached"):
        setattr(limits, name, enough - 1)
        with pytest.raises(xl.DataError, match=f"part.*raise xloader.limits.{name}"):
            read_all(open_source(path))
        setattr(limits, name, enough)
        assert read_all(open_source(path)) == ROWS[:1]


def test_a_mistyped_limit_is_an_error(limits):
    with pytest.raises(AttributeError):
        limits.record_size = 1
