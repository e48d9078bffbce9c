"""Just enough of Thrift's compact protocol to read a page header, and to write one or a footer."""

from collections.abc import Mapping, Sequence
from typing import Any

_DEEPEST = 4
_TRUE, _FALSE, _INT16, _INT32, _INT64, _BINARY, _LIST, _STRUCT = 1, 2, 4, 5, 6, 8, 9, 12

Value = tuple[int, bytes]  # Its type, and how it is stored.

FALSE: Value = _FALSE, b""


def varint(number: int) -> bytes:
    stored = bytearray()
    while number > 127:
        stored.append(number & 127 | 128)
        number >>= 7
    stored.append(number)
    return bytes(stored)


def int32(number: int) -> Value:
    return _INT32, varint(number << 1 ^ number >> 63)


def int64(number: int) -> Value:
    return _INT64, varint(number << 1 ^ number >> 63)


def binary(data: bytes) -> Value:
    return _BINARY, varint(len(data)) + data


def structs(items: Sequence[bytes]) -> Value:
    return _LIST, b"".join([bytes([15 << 4 | _STRUCT]), varint(len(items)), *items])


def struct(fields: Mapping[int, Value]) -> Value:
    """`fields` go by their numbers, which ascend in steps of at most 15."""
    stored, last = bytearray(), 0
    for number, (kind, value) in fields.items():
        stored.append(number - last << 4 | kind)
        stored += value
        last = number
    stored.append(0)
    return _STRUCT, bytes(stored)


class Thrift:
    """Raises `IndexError` where the data ends too soon, and `ValueError` where it makes no sense."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.place = 0

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """A struct's fields by number, apart from binary ones."""
        fields: dict[int, Any] = {}
        number = 0
        while tag := self._byte():
            number = number + (tag >> 4) if tag >> 4 else self._signed()
            kind = tag & 15
            if kind in (_INT16, _INT32, _INT64):
                fields[number] = self._signed()
            elif kind == _STRUCT and depth < _DEEPEST:
                fields[number] = self.struct(depth + 1)
            elif kind == _BINARY:
                length = self.unsigned()
                self.place += length
            elif kind in (_TRUE, _FALSE):
                fields[number] = kind == _TRUE
            else:
                raise ValueError(kind)
        return fields

    def _byte(self) -> int:
        self.place += 1
        return self._data[self.place - 1]

    def unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            value |= ((byte := self._byte()) & 127) << shift
            if byte < 128:
                return value
        raise ValueError(value)

    def _signed(self) -> int:
        value = self.unsigned()
        return (value >> 1) ^ -(value & 1)
