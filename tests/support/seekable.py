"""Files large enough for marks and seek points, whose bytes depend on no compressor's version."""

import random
import struct
import zlib

from support.tfrecords import example, frame

from xloader._native import records

ROWS = [{"id": row, "text": random.Random(row).randbytes(500).hex().encode()} for row in range(6000)]
PLAIN = b"".join(frame(example(row), records.crc32c) for row in ROWS)


def in_stored_blocks(content):
    blocks = (content[start : start + 60_000] for start in range(0, len(content), 60_000))
    body = b"".join(struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF) + block for block in blocks)
    return b"\x1f\x8b\x08" + bytes(7) + body + b"\x03\x00" + struct.pack("<II", zlib.crc32(content), len(content))


def write_folder(folder):
    """The files of the golden index `index-1-written`."""
    folder.mkdir(parents=True)
    (folder / "gzip").write_bytes(in_stored_blocks(PLAIN))
    (folder / "plain").write_bytes(PLAIN)
    return folder


def write_repetitive(path):
    """The file of the golden `seek-points-1`, which is small since the rows are so alike. Returns the rows."""
    rows = [{"id": row, "text": b"ab" * 500} for row in range(6000)]
    path.write_bytes(in_stored_blocks(b"".join(frame(example(row), records.crc32c) for row in rows)))
    return rows
