"""Takes a `pyarrow.compute` expression apart, and puts it together again.

pyarrow shows an expression's parts only in its pickle. That holds an IPC file of one row, whose columns are the
literals and the options, and whose metadata lists the nodes in prefix order.
"""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

_Entry: TypeAlias = tuple[bytes, bytes]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]
    options: pa.Array | None = None  # One struct.


# A column's path, or a literal as an array of one.
Node: TypeAlias = "Call | tuple[str, ...] | pa.Array"


def to_tree(expression: pc.Expression) -> Node:
    """Raises `pa.ArrowException` for one that has no pickle, such as one that numbers its columns."""
    row = pa.ipc.open_file(expression.__reduce__()[1][0]).get_batch(0)
    entries = _metadata(row.schema)

    def parse(key: bytes, value: bytes) -> Node:
        if key == b"literal":
            return row.column(int(value))
        if key == b"field_ref":
            return (value.decode(),)
        if key == b"nested_field_ref":
            return tuple(next(entries)[1].decode() for _ in range(int(value)))
        arguments, options = [], None
        while (entry := next(entries))[0] != b"end":
            if entry[0] == b"options":
                options = row.column(int(entry[1]))
            else:
                arguments.append(parse(*entry))
        return Call(value.decode(), tuple(arguments), options)

    return parse(*next(entries))


def to_expression(tree: Node) -> pc.Expression:
    columns: list[pa.Array] = []

    def store(key: str, column: pa.Array) -> tuple[str, str]:
        columns.append(column)
        return key, str(len(columns) - 1)

    def entries(node: Node) -> Iterator[tuple[str, str]]:
        if isinstance(node, Call):
            yield "call", node.function
            for argument in node.arguments:
                yield from entries(argument)
            if node.options is not None:
                yield store("options", node.options)
            yield "end", node.function
        elif isinstance(node, tuple):
            if len(node) > 1:
                yield "nested_field_ref", str(len(node))
            yield from (("field_ref", name) for name in node)
        else:
            yield store("literal", node)

    metadata = pa.KeyValueMetadata(list(entries(tree)))
    columns = columns or [pa.nulls(1)]  # The file must have its one row.
    row = pa.RecordBatch.from_arrays(columns, [""] * len(columns), metadata=metadata)
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), row.schema) as writer:
        writer.write_batch(row)
    unpickle = pc.scalar(True).__reduce__()[0]
    return unpickle(sink.getvalue())


def _metadata(schema: pa.Schema) -> Iterator[_Entry]:
    """Through Arrow's C interface, since the keys repeat and `schema.metadata` keeps one of each."""
    capsule = schema.__arrow_c_schema__()
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    members = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_schema")
    address = members[2]  # After the format and the name: a count of pairs, then each text behind its length.
    count, address, texts = ctypes.c_int32.from_address(address).value, address + 4, []
    for _ in range(2 * count):
        length = ctypes.c_int32.from_address(address).value
        texts.append(ctypes.string_at(address + 4, length))
        address += 4 + length
    return zip(texts[::2], texts[1::2], strict=True)
