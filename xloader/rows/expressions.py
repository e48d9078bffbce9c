"""Evaluates a filter's expression on chunks of rows."""

import pickle
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xloader.errors import SchemaError, printable, unknown_column


def matches(condition: pc.Expression, rows: pa.RecordBatch) -> NDArray[np.bool_]:
    """A row for which the condition is null does not match."""
    return _evaluate(condition, pa.Table.from_batches([rows])).fill_null(False).to_numpy()


def columns_of(condition: pc.Expression, schema: pa.Schema) -> tuple[str, ...]:
    """The columns that `condition` reads. Raises `SchemaError` if it is no condition on `schema`."""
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
