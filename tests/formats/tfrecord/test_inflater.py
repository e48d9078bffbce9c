import gzip
import io
import random
import struct
import zlib

import pytest
from fuzz.inputs import compressible
from hypothesis import given, settings
from hypothesis import strategies as st
from zlib_ng import zlib_ng

from xloader.formats.tfrecord.compression import bytes_source, inflater_for

CONTENT = compressible(random.Random(0), 900_000)
WINDOW_BITS = {"gzip": 31, "zlib": 15}


def inflate(stored, compression="gzip", input_size=1000, output_size=100_000):
    inflater, content = inflater_for(bytes_source(stored), compression, input_size), b""
    while piece := inflater.read(len(content), output_size):
        content += piece
    return content, inflater.fault


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=4), st.integers(1, 50), st.integers(1, 50))
def test_members_are_joined_wherever_the_pieces_end(members, input_size, output_size):
    for compression, compress in [("gzip", gzip.compress), ("zlib", zlib.compress)]:
        stored = b"".join(map(compress, members)) + bytes(60)
        assert inflate(stored, compression, input_size, output_size) == (b"".join(members), "")


@settings(max_examples=40)
@given(
    library=st.sampled_from([zlib, zlib_ng]),
    compression=st.sampled_from(["gzip", "zlib"]),
    level=st.sampled_from([0, 1, 2, 6, 9]),
    memory=st.sampled_from([1, 8, 9]),
    strategy=st.integers(0, 4),
    flush=st.sampled_from([zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH, zlib.Z_FINISH]),
    step=st.sampled_from([900, 65_280, len(CONTENT)]),
)
def test_any_stream_can_be_entered_at_its_points(library, compression, level, memory, strategy, flush, step):
    stored, packer = b"", None
    for start in range(0, len(CONTENT), step):
        packer = packer or library.compressobj(level, zlib.DEFLATED, WINDOW_BITS[compression], memory, strategy)
        stored += packer.compress(CONTENT[start : start + step]) + packer.flush(flush)
        packer = None if flush == zlib.Z_FINISH else packer
    stored += packer.flush() if packer else b""
    walker = inflater_for(bytes_source(stored), compression, 20_000)
    walker.start_seek_points(1)
    assert (walker.read(0, len(CONTENT) + 1), walker.fault) == (CONTENT, "")
    points = walker.take_seek_points()
    assert points
    for point in points:
        offset = int.from_bytes(point[8:16], "little") + 7
        inflater = inflater_for(bytes_source(stored), compression, 3000, point)
        assert (inflater.read(offset, len(CONTENT)), inflater.fault) == (CONTENT[offset:], "")


def test_a_header_with_every_optional_field():
    named = io.BytesIO()
    with gzip.GzipFile("name", "wb", fileobj=named) as file:
        file.write(b"content")
    header = b"\x1f\x8b\x08\x1e" + bytes(6) + struct.pack("<H", 3000) + b"x" * 3000 + b"name\0comment\0"
    full = header + struct.pack("<H", zlib.crc32(header) & 0xFFFF) + gzip.compress(b"content")[10:]
    assert inflate(named.getvalue() + full) == (gzip.decompress(named.getvalue() + full), "")


@pytest.mark.parametrize(
    ("compression", "from_end", "fault"),
    [("gzip", 8, "fails its checksum"), ("gzip", 4, "another length"), ("zlib", 1, "fails its checksum")],
)
def test_trailers_are_checked(compression, from_end, fault):
    packer = zlib.compressobj(1, wbits=WINDOW_BITS[compression])
    stored = bytearray(packer.compress(CONTENT) + packer.flush())
    stored[-from_end] ^= 1
    content, found = inflate(bytes(stored), compression)
    assert content == CONTENT and fault in found


def test_a_cut_stream_gives_what_zlib_gives():
    stored = gzip.compress(CONTENT[:6000])
    for size in range(1, len(stored), 7):
        assert inflate(stored[:size]) == (zlib.decompressobj(31).decompress(stored[:size]), "cut short")
