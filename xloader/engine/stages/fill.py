"""Refuses the columns that some files lack, unless their nulls are filled."""

from collections.abc import Collection

from xloader.engine.recipe import Source
from xloader.storage.context import ReadContext


def check_filled(source: Source, context: ReadContext, tensors: Collection[str]) -> None:
    """`tensors` are the columns that do not stay Arrow arrays."""
    counted = source.regrouped.counted_columns if source.regrouped else ()
    for name in (*tensors, *counted):
        if name in source.layout.missing_columns and name not in source.fills:
            source.selection.count(context, None)  # A filter may leave no row of the files that lack it.
            source.layout.refuse_missing(name, source.selection.row_map.unit)
