"""Decides which columns have their nulls filled, and refuses those that need it and have not."""

from collections.abc import Collection
from typing import Any

from xloader.codecs import Pad
from xloader.engine.recipe import Source
from xloader.storage.context import ReadContext


def fills_for(source: Source, context: ReadContext, tensors: Collection[str]) -> dict[str, Any]:
    """The value for each column's nulls. `tensors` are the columns that do not stay Arrow arrays."""
    counted = source.regrouped.counted_columns if source.regrouped else ()
    for name in (*tensors, *counted):
        if name in source.layout.missing_columns and name not in source.fills:
            source.selection.count(context, None)  # A filter may leave no row of the files that lack it.
            source.layout.refuse_missing(name, source.selection.row_map.unit)
    return {name: value for name, value in source.fills.items() if not _is_short_list(source, name)}


def _is_short_list(source: Source, name: str) -> bool:
    """An Example's list of at most one value reads as a scalar, whose null is the empty list. `Pad` takes it back."""
    stored = source.row_set
    is_padded = not stored.reader.stores_nulls and isinstance(source.decoders.get(name), Pad)
    return is_padded and not stored.schema.field(name).type.num_fields and name not in source.layout.codecs
