"""Fits a filter's expression to a schema, and evaluates it on chunks of rows."""

import operator
import pickle
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.columns.strings import TEXT_TYPES
from xloader.errors import SchemaError, printable, unknown_column
from xloader.formats.arrow_types import parts_of
from xloader.rows.expression_trees import Call, Node, to_expression, to_tree
from xloader.rows.time_literals import is_time_type, parse_times

_SET_LOOKUPS = ("is_in", "index_in")
# The functions whose arguments are of one type.
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_OF_ONE_TYPE = (*_COMPARISONS, "coalesce", "if_else", "min_element_wise", "max_element_wise")


def matches(condition: pc.Expression, rows: pa.RecordBatch) -> NDArray[np.bool_]:
    """A row for which the condition is null does not match."""
    return _evaluate(condition, pa.Table.from_batches([rows])).fill_null(False).to_numpy()


def with_typed_times(condition: pc.Expression, schema: pa.Schema) -> pc.Expression:
    """`condition`, with a date or a time in the place of each text that it compares with one.

    A cast would compare the same, but statistics and folders rule rows out only by literals of the column's type.
    """
    if '"' not in str(condition) or not any(is_time_type(part) for kind in schema.types for part in parts_of(kind)):
        return condition
    try:
        tree = to_tree(condition)
    except pa.ArrowException:  # `columns_of` says what is wrong with it.
        return condition
    typed = _with_typed_times(tree, pa.Table.from_batches([], schema))
    return condition if typed is tree else to_expression(typed)


def columns_of(condition: pc.Expression, schema: pa.Schema) -> tuple[str, ...]:
    """The columns that `condition` reads. Raises `SchemaError` if it is no condition on `schema`."""
    condition = with_typed_times(condition, schema)
    try:
        kind = _evaluate(condition, pa.Table.from_batches([], schema)).type
    except pa.ArrowException as error:
        missing = re.match(r"No match for FieldRef\.(?:Nested\(FieldRef\.)?Name\((.*?)\)[ )]", str(error))
        if missing and missing[1] not in schema.names:
            raise unknown_column(missing[1], schema.names, "filter") from None
        problem = printable(str(error).partition("\n")[0])
        raise SchemaError(f"The filter does not fit the columns' types: {problem}. Compare it with .schema.") from None
    if kind != pa.bool_():
        raise SchemaError(f'A filter must give true or false, as pc.field("x") > 0 does; this one gives {kind}.')
    # An expression does not list its fields, so each name that its text holds is tried by leaving it out.
    text = str(condition)
    if re.search(r"FieldPath\(\d", text) and not any("FieldPath(" in name for name in schema.names):
        raise SchemaError('A filter must name its columns, as in pc.field("x"), not number them.')
    return tuple(name for name in schema.names if name in text and not _fits(condition, schema, without=name))


def identity(condition: pc.Expression) -> bytes | None:
    """Tells a condition from any other, which its text does not. `None` if it may answer otherwise in another run."""
    text = str(condition)
    unsteady = ["random", *(name for name in pc.list_functions() if not hasattr(pc, name))]  # The user's own.
    return None if any(f"{name}(" in text for name in unsteady) else pickle.dumps(condition)


def _with_typed_times(node: Node, empty: pa.Table) -> Node:
    """`node` itself if nothing in it changes."""
    if not isinstance(node, Call):
        return node
    arguments, options = [_with_typed_times(each, empty) for each in node.arguments], node.options
    if node.function in _SET_LOOKUPS and options is not None:
        members = dict(zip(options.type.names, options.flatten(), strict=True))
        if _is_text(texts := members["value_set"].flatten()) and (found := _time_among(arguments, empty)):
            members["value_set"] = pa.ListArray.from_arrays([0, len(texts)], parse_times(texts, *found))
            options = pa.StructArray.from_arrays(list(members.values()), list(members))
    elif node.function in _OF_ONE_TYPE and any(map(_is_text, arguments)) and (found := _time_among(arguments, empty)):
        arguments = [parse_times(each, *found) if _is_text(each) else each for each in arguments]
    is_same = options is node.options and all(map(operator.is_, arguments, node.arguments))
    return node if is_same else replace(node, arguments=tuple(arguments), options=options)


def _is_text(node: Node) -> bool:
    return isinstance(node, pa.Array) and node.type in (*TEXT_TYPES, pa.string_view())


def _time_among(arguments: list[Node], empty: pa.Table) -> tuple[pa.DataType, str] | None:
    """The type and the name of the first that is a date or a time."""
    for argument in arguments:
        with suppress(pa.ArrowException):  # One that fits no rows is left for `columns_of` to refuse.
            if is_time_type(kind := _evaluate(part := to_expression(argument), empty).type):
                return kind, repr(".".join(argument)) if isinstance(argument, tuple) else printable(str(part))
    return None


def _fits(condition: pc.Expression, schema: pa.Schema, without: str) -> bool:
    try:
        _evaluate(condition, pa.Table.from_batches([], schema.remove(schema.get_field_index(without))))
    except pa.ArrowInvalid:
        return False
    return True


def _evaluate(condition: pc.Expression, table: pa.Table) -> pa.ChunkedArray:
    from pyarrow import acero  # Slow to import, and only filters need it.

    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    projection = acero.Declaration("project", acero.ProjectNodeOptions([condition]), [source])
    return projection.to_table(use_threads=False).column(0)
