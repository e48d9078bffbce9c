"""The stored form of a folder's outlines.

A header (magic, version, CRC-32 of all that follows, size of the table), a JSON table, then every file's marks.
"""

import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from xloader.formats.tfrecord.features import Trait, Traits
from xloader.formats.tfrecord.marks import MARK_BYTES
from xloader.formats.tfrecord.outline import Outline

VERSION = 1
_MAGIC = b"xloader index\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sHIQ")
_FILE_TYPES = [int, str, str, str, int, int, int, int]
_TRAIT_TYPES = [str, bool, int, int, int]
_SMALLEST_RECORD = 16
_BEST_DEFLATE_RATIO = 1032


def encode(outlines: Mapping[str, Outline]) -> bytes:
    numbers: dict[Traits, int] = {}
    files = {
        name: [
            *(one.size, one.stamp, one.fingerprint, one.compression, one.rows, one.raw_size, one.stride),
            -1 if one.traits is None else numbers.setdefault(one.traits, len(numbers)),
        ]
        for name, one in outlines.items()
    }
    traits = [[[trait.key.decode("latin-1"), *trait[1:]] for trait in traits] for traits in numbers]
    homes = {name: one.home for name, one in outlines.items() if one.home}
    parts = {"traits": traits, "files": files} | ({"homes": homes} if homes else {})
    table = json.dumps(parts, separators=(",", ":")).encode()
    body = table + b"".join(outline.marks for outline in outlines.values())
    return _HEADER.pack(_MAGIC, VERSION, zlib_ng.crc32(body), len(table)) + body


def decode(stored: bytes) -> dict[str, Outline]:
    """Empty for an index that is damaged or of another version, since walking the files again replaces it."""
    try:
        magic, version, checksum, table_size = _HEADER.unpack_from(stored)
        body = stored[_HEADER.size :]
        _require((magic, version, checksum) == (_MAGIC, VERSION, zlib_ng.crc32(body)))
        return _read_table(json.loads(body[:table_size]), body[table_size:])
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return {}


def _read_table(table: Any, all_marks: bytes) -> dict[str, Outline]:
    known_traits = [tuple(map(_read_trait, traits)) for traits in table["traits"]]
    outlines, used = {}, 0
    for name, fields in table["files"].items():
        _require(list(map(type, fields)) == _FILE_TYPES)
        size, stamp, fingerprint, compression, rows, raw_size, stride, number = fields
        _require(0 <= rows * _SMALLEST_RECORD <= raw_size <= size * _BEST_DEFLATE_RATIO < 2**63 and stride > 0)
        _require(compression in ("gzip", "zlib") or (compression == "none" and raw_size == size))
        _require(rows > 0 or raw_size == 0)
        marks_size = -(-rows // stride) * MARK_BYTES if compression == "none" else 0
        marks, used = all_marks[used : used + marks_size], used + marks_size
        _require(len(marks) == marks_size and not any(marks[:MARK_BYTES]))
        _require(int.from_bytes(marks[-MARK_BYTES:], "little") <= size)
        traits = known_traits[number] if number >= 0 else None
        _require(isinstance(home := table.get("homes", {}).get(name, ""), str))
        outlines[name] = Outline(
            size, stamp, fingerprint, compression, rows, raw_size, stride, marks, traits, home=home
        )
    # Each file's offsets start at zero, and only there may they fail to rise.
    offsets = np.frombuffer(all_marks, "<u8")
    starts = sum(bool(outline.marks) for outline in outlines.values())
    _require(used == len(all_marks) and np.count_nonzero(offsets[1:] <= offsets[:-1]) == max(starts - 1, 0))
    return outlines


def _read_trait(fields: Any) -> Trait:
    _require(list(map(type, fields)) == _TRAIT_TYPES and all(0 <= number < 2**31 for number in fields[2:]))
    return Trait(fields[0].encode("latin-1"), *fields[1:])


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("not an index")
