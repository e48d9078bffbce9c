"""What Spark writes into a Parquet footer: where its vectors are."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from xloader.columns.nested import assemble, list_parts, take_apart, with_child_types
from xloader.errors import DataError
from xloader.formats.arrow_types import is_list
from xloader.formats.base import FormatReader, LostRows
from xloader.formats.casts import keeping_nulls
from xloader.layouts.base import Declaration, DeclaredColumn, declaration_in_footer
from xloader.limits import limits
from xloader.storage.context import ReadContext
from xloader.utils.ranges import bounds_of

ChildPath = tuple[int, ...]  # Which child to take, at each level of a nested type.

_VECTORS = ("org.apache.spark.ml.linalg.VectorUDT", "org.apache.spark.mllib.linalg.VectorUDT")
_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SEARCHED_UNITS = 16


def declare(reader: FormatReader, context: ReadContext) -> Declaration | None:
    def find_vectors(stored: Any) -> Declaration:
        types = {field["name"]: field["type"] for field in stored["fields"]}
        declared = Declaration("spark")
        for field in reader.schema:
            if paths := list(_vector_paths(field.type, types.get(field.name))):
                kind, growth = field.type, 0
                for path in paths:
                    size, in_a_row = _sample(reader, field.name, path, context)
                    kind = _replaced(kind, path, pa.list_(pa.float64(), size or -1))
                    growth += 8 * size * in_a_row
                rebuild = partial(_densify_all, paths)
                declared.columns.append(DeclaredColumn(pa.field(field.name, kind), (field.name,), rebuild, growth))
        return declared

    return declaration_in_footer(reader, "org.apache.spark.sql.parquet.row.metadata", find_vectors)


def _vector_paths(kind: pa.DataType, node: Any) -> Iterator[ChildPath]:
    """The way to each vector in a stored type, of which `node` is Spark's description."""
    if not isinstance(node, dict):
        return
    if node.get("class") in _VECTORS:
        if pa.types.is_struct(kind) and kind.names == _VECTOR_FIELDS:
            yield ()
    elif pa.types.is_struct(kind):
        nodes = {field["name"]: field["type"] for field in node.get("fields", ())}
        for place, field in enumerate(kind):
            yield from ((place, *rest) for rest in _vector_paths(field.type, nodes.get(field.name)))
    elif pa.types.is_map(kind):
        yield from ((0, 1, *rest) for rest in _vector_paths(kind.item_type, node.get("valueType")))
    elif is_list(kind):
        yield from ((0, *rest) for rest in _vector_paths(kind.value_type, node.get("elementType")))


def _replaced(kind: pa.DataType, path: ChildPath, new: pa.DataType) -> pa.DataType:
    if not path:
        return new
    children = [kind.field(place).type for place in range(kind.num_fields)]
    children[path[0]] = _replaced(children[path[0]], path[1:], new)
    return with_child_types(kind, children)


def _sample(reader: FormatReader, name: str, path: ChildPath, context: ReadContext) -> tuple[int, int]:
    """The size of the first vector, and about how many a row has. Zeros if none is found.

    Spark does not record the size, but its models need all vectors to have one.
    """
    for unit, rows in enumerate(reader.units.rows[:_SEARCHED_UNITS].tolist()):
        with closing(reader.read(unit, 0, rows, [name], context)) as chunks:
            for chunk in chunks:
                if isinstance(chunk, LostRows):
                    continue
                vectors = reduce(lambda array, place: take_apart(array)[0][place], path, chunk.column(0))
                if len(vectors := vectors.drop_null()):
                    first = vectors[0].as_py()
                    size = len(first["values"] or ()) if first["type"] else first["size"] or 0
                    if 8 * size > limits.decompressed_bytes:
                        raise DataError(
                            f"{reader.files[reader.units.file[unit]].url}: a vector in column {name!r} takes "
                            f"{8 * size:,} bytes when dense, {limits.refusal('decompressed_bytes')}"
                        )
                    return max(0, size), -(-len(vectors) // chunk.num_rows)
    return 0, 0


def _densify_all(paths: Sequence[ChildPath], column: pa.Array) -> pa.Array:
    return reduce(_densify_at, paths, column)


def _densify_at(array: pa.Array, path: ChildPath) -> pa.Array:
    if not path:
        return keeping_nulls(_densify, array)
    children, offsets = take_apart(array)
    children[path[0]] = _densify_at(children[path[0]], path[1:])
    kind = with_child_types(array.type, [child.type for child in children])
    return assemble(kind, len(array), children, offsets, nulls_of=array)


def _densify(vectors: pa.Array) -> pa.Array:
    kinds, sizes, indices, values = vectors.flatten()
    numbers, offsets = list_parts(values)
    sparse = kinds.fill_null(0).to_numpy() == 0
    if not sparse.any():
        return pa.LargeListArray.from_arrays(offsets, numbers)
    counts = np.diff(offsets)
    lengths = np.where(sparse, sizes.fill_null(-1).to_numpy(), counts)
    places, place_offsets = list_parts(indices)
    if lengths.min() < 0 or places.null_count or not np.array_equal(np.diff(place_offsets), counts * sparse):
        raise ValueError("its size, indices and values do not make a vector")
    starts = bounds_of(lengths)
    if 8 * starts[-1] > limits.decompressed_bytes:
        raise ValueError(f"it takes {8 * starts[-1]:,} bytes when dense, {limits.refusal('decompressed_bytes')}")
    within = np.arange(len(numbers)) - np.repeat(offsets[:-1], counts)
    within[np.repeat(sparse, counts)] = places.to_numpy()
    if ((within < 0) | (within >= np.repeat(lengths, counts))).any():
        raise ValueError("it has an index outside its size")
    dense = np.zeros(starts[-1])
    dense[within + np.repeat(starts[:-1], counts)] = numbers.to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(starts, dense)
