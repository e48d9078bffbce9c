"""A user's function on each row or row group, and the fields that it leaves."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

from xloader.errors import LoaderWarning, SchemaError, UsageError
from xloader.petastorm.unischema import Unischema, UnischemaField

Edit = tuple[str, Any, tuple[int | None, ...], bool]


def edit_field(name: str, numpy_dtype: Any, shape: tuple[int | None, ...], nullable: bool = False) -> Edit:
    """An entry for `TransformSpec`'s `edit_fields`."""
    return name, numpy_dtype, shape, nullable


class TransformSpec:
    """A function that a reader applies to each row or row group, and the fields that it leaves.

    Args:
        func: Maps a row's dict to a dict. Under `make_batch_reader`, it maps a pandas DataFrame to a DataFrame.
        edit_fields: The fields that `func` adds or changes, each a `UnischemaField` or
            `(name, numpy_dtype, shape, nullable)`.
        removed_fields: The fields to leave out. A name that neither the dataset nor `func` has is an error.
        selected_fields: The fields to keep, in this order, whatever else `func` returns. Pass this or
            `removed_fields`, not both.
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        edit_fields: Sequence[Edit | UnischemaField] | None = None,
        removed_fields: Sequence[str] | None = None,
        selected_fields: Sequence[str] | None = None,
    ) -> None:
        if removed_fields is not None and selected_fields is not None:
            raise UsageError("TransformSpec takes removed_fields or selected_fields, not both.")
        self.func = func
        self.edit_fields = edit_fields or []
        self.removed_fields = removed_fields or []
        self.selected_fields = selected_fields

    def _check_result(self, names: Collection[str], schema: Unischema) -> None:
        if missing := [name for name in schema.fields if name not in names]:
            raise SchemaError(f"The transform gave no {missing}. Return them, or name them in removed_fields.")
        if self.selected_fields is None and (extra := set(names).difference(schema.fields, self.removed_fields)):
            raise SchemaError(f"The transform added {sorted(extra, key=str)}. Declare them in edit_fields.")


def _edited_field(edit: Any) -> UnischemaField:
    """As in Petastorm, a shape of `None` says nothing about the values."""
    name, dtype, shape, *_, nullable = edit
    declared: Any = None if shape is None else tuple(shape)
    return UnischemaField(name, dtype, declared, None, nullable)


def transform_schema(schema: Unischema, transform_spec: TransformSpec) -> Unischema:
    """The schema after a transform. Edited fields come last, unless `selected_fields` gives the order."""
    removed, selected = transform_spec.removed_fields, transform_spec.selected_fields
    edited = {each[0]: _edited_field(each) for each in transform_spec.edit_fields}
    fields = {name: field for name, field in schema.fields.items() if name not in (*removed, *edited)} | edited
    if unknown := [name for name in (*removed, *(selected or ())) if name not in schema.fields | edited]:
        warnings.warn(
            f"The TransformSpec names {unknown}, which are no fields of the rows.", LoaderWarning, stacklevel=2
        )
    names = fields if selected is None else [name for name in selected if name in fields]
    return Unischema(f"{schema._name}_transformed", [fields[name] for name in names])
