"""A reader as TensorFlow tensors."""

import datetime
from decimal import MAX_PREC, Context, Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from xloader.errors import DataError, SchemaError, UsageError, import_extra
from xloader.petastorm.reader import Reader
from xloader.petastorm.unischema import UnischemaField

if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = import_extra("tensorflow", "tensorflow")

_WIDER: dict[np.dtype[Any], type] = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64}
_EVERY_DIGIT = Context(prec=MAX_PREC)
_MAX_SECONDS = 2**63 // 10**9


def make_petastorm_dataset(reader: Reader) -> tf.data.Dataset:
    """Wraps a reader as a `tf.data.Dataset` of its named tuples. A new iterator resets a reader that has run out.

    uint16 becomes int32, uint32 int64, and a decimal text. A time becomes an int64: a single one in its own unit, and
    an array in nanoseconds. A null is an error, except among floats, where it is NaN.

    Args:
        reader: From `make_reader` or `make_batch_reader`.
    """
    fields = _TensorFields(reader)

    def begin() -> np.bool_:
        if reader.last_row_consumed:
            reader.reset()
        return np.True_

    def fetch() -> list[Any]:
        row = next(reader, None)
        return [np.False_, *fields.blanks] if row is None else [np.True_, *fields.arrays(row)]

    def step(_: tf.Tensor) -> tuple[tf.Tensor, Any]:
        has_row, *tensors = tf.numpy_function(fetch, [], [tf.bool, *fields.tf_dtypes])
        has_row.set_shape(())
        return has_row, tuple(tensors)

    no_autograph = tf.autograph.experimental.do_not_convert
    begun = tf.data.Dataset.range(1).map(no_autograph(lambda _: tf.numpy_function(begin, [], tf.bool)))
    steps = begun.flat_map(no_autograph(lambda token: tf.data.Dataset.from_tensors(token).repeat())).map(
        no_autograph(step)
    )
    return steps.take_while(no_autograph(lambda has_row, _: has_row)).map(
        no_autograph(lambda _, tensors: fields.named(tensors))
    )


def tf_tensors(reader: Reader, shuffling_queue_capacity: int = 0, min_after_dequeue: int = 0) -> Any:
    """Wraps a reader as a named tuple of tensors, which take its next values each time a graph evaluates them.

    Args:
        reader: From `make_reader` or `make_batch_reader`.
        shuffling_queue_capacity: Must be 0. Use `make_petastorm_dataset(reader).shuffle(capacity)` instead.
        min_after_dequeue: Ignored.
    """
    if shuffling_queue_capacity:
        raise UsageError(
            "tf_tensors has no shuffling queue. Use make_petastorm_dataset(reader).shuffle(shuffling_queue_capacity)."
        )
    fields = _TensorFields(reader)
    return fields.named(tf.nest.flatten(tf.numpy_function(lambda: fields.arrays(next(reader)), [], fields.tf_dtypes)))


class _TensorFields:
    """The types and shapes that a reader's fields have in TensorFlow."""

    def __init__(self, reader: Reader) -> None:
        self._schema, self._leading = reader.schema, (None,) if reader.batched_output else ()
        self._dtypes = {name: _dtype(field) for name, field in reader.schema.fields.items()}
        self.tf_dtypes = [tf.string if dtype.kind == "O" else tf.as_dtype(dtype) for dtype in self._dtypes.values()]
        self.blanks = [np.empty(0, dtype) for dtype in self._dtypes.values()]

    def arrays(self, row: tuple[Any, ...]) -> list[NDArray[Any]]:
        return [_array(value, *field) for value, field in zip(row, self._dtypes.items(), strict=True)]

    def named(self, tensors: Any) -> Any:
        for tensor, field in zip(tensors, self._schema.fields.values(), strict=True):
            tensor.set_shape(None if field.shape is None else (*self._leading, *field.shape))
        return self._schema.make_namedtuple_tf(*tensors)


def _dtype(field: UnischemaField) -> np.dtype[Any]:
    dtype = np.dtype(field.numpy_dtype)
    if field.numpy_dtype is Decimal or dtype.kind in "SU":
        return np.dtype(object)
    if dtype.kind not in "biufcM":
        raise SchemaError(f"Field {field.name!r} is {dtype}, which TensorFlow lacks. Leave it out of schema_fields.")
    return np.dtype(np.int64 if dtype.kind == "M" else _WIDER.get(dtype, dtype))


def _array(value: Any, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    array = np.asarray(value, object if dtype.kind == "O" else None)
    if array.dtype.kind == "O":
        has_nulls = any(item is None for item in array.flat)
        first = next(array.flat, None)
        if isinstance(first, Decimal) and not has_nulls:
            array = np.array([str(item.normalize(_EVERY_DIGIT)) for item in array.flat], object).reshape(array.shape)
        elif isinstance(first, datetime.date):
            array = array.astype("datetime64[us]")
    elif array.dtype.kind == "M":
        has_nulls = bool(np.isnat(array).any())
    else:
        # A batch holds a null integer as NaN, which would turn into an arbitrary number.
        has_nulls = array.dtype.kind == "f" and dtype.kind in "iu" and bool(np.isnan(array).any())
    if has_nulls:
        raise DataError(f"Field {name!r} holds a null, which TensorFlow lacks. Use a predicate or a TransformSpec.")
    # Petastorm counts an array's times in nanoseconds, but a single one in its own unit.
    if array.dtype.kind == "M" and not isinstance(value, np.datetime64):
        if (np.abs(array.astype("datetime64[s]").astype(np.int64)) >= _MAX_SECONDS).any():
            raise DataError(
                f"Field {name!r} holds a time that int64 nanoseconds cannot. Convert it in a TransformSpec."
            )
        array = array.astype("datetime64[ns]")
    cast = array.astype(dtype, copy=False)
    if cast is not array and dtype.kind in "biu" and array.dtype.kind in "iuf" and (cast != array).any():
        raise SchemaError(
            f"Field {name!r} is declared as {dtype}, which cannot hold {array[cast != array].flat[0]}. "
            "Declare the type that the transform gives in edit_fields."
        )
    return cast
