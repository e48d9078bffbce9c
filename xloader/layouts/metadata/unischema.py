"""Reads the pickled schema of a Petastorm store, of any version."""

from typing import Any

import numpy as np

from xloader.layouts.base import DeclaredField
from xloader.layouts.metadata.safe_pickle import PickledCall, PickledName, parse_pickle
from xloader.layouts.shapes import parse_shape

_PACKAGES = ("petastorm", "av.ml.dataset_toolkit", "av.experimental.deepdrive.dataset_toolkit")
_CODECS = ("ScalarCodec", "NdarrayCodec", "CompressedNdarrayCodec", "CompressedImageCodec")
_SPARK_TYPES = "Array Binary Boolean Byte Date Decimal Double Float Integer Long Short String Timestamp TimestampNTZ"

_CALLABLE = {
    *(PickledName(f"{package}.unischema", name) for package in _PACKAGES for name in ("Unischema", "UnischemaField")),
    *(PickledName(f"{package}.codecs", name) for package in _PACKAGES for name in _CODECS),
    *(PickledName("pyspark.sql.types", f"{name}Type") for name in _SPARK_TYPES.split()),
    *(PickledName(module, "_reconstructor") for module in ("copy_reg", "copyreg")),
    PickledName("pyspark.serializers", "_restore"),
    PickledName("collections", "OrderedDict"),
    PickledName("numpy", "dtype"),
}
_BUILTINS = ("__builtin__", "builtins")
_BASES = {PickledName(module, name) for module in _BUILTINS for name in ("object", "tuple")}
_NUMBERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_PYTHON_TYPES = {"bool": "?", "int": "i8", "long": "i8", "float": "f8", "bytes": "S", "str": "U", "unicode": "U"}
_DTYPES = {
    **{PickledName("numpy", name): name for name in (*_NUMBERS.split(), "datetime64", "bool")},
    PickledName("numpy", "bool_"): "?",
    PickledName("numpy", "object_"): "O",
    PickledName("decimal", "Decimal"): "O",
    **{PickledName("numpy", name): "S" for name in ("string_", "bytes_")},
    **{PickledName("numpy", name): "U" for name in ("unicode_", "str_")},
    **{PickledName("numpy", name): code for name, code in (("longlong", "i8"), ("ulonglong", "u8"), ("intc", "i4"))},
    **{PickledName(module, name): code for module in _BUILTINS for name, code in _PYTHON_TYPES.items()},
}
_NAMEABLE = {*_CALLABLE, *_BASES, *_DTYPES}


def read_unischema(pickled: bytes) -> tuple[DeclaredField, ...]:
    fields = parse_pickle(pickled, _NAMEABLE.__contains__, _CALLABLE.__contains__).state["_fields"]
    # Python 2 passes an OrderedDict its pairs, and Python 3 sets them afterwards.
    described = [pair[1] for pair in fields.arguments[0]] if fields.arguments else fields.items.values()
    return tuple(map(_field, described))


def _field(described: PickledCall) -> DeclaredField:
    values = described.arguments if described.callee.name == "UnischemaField" else described.arguments[2]
    name, dtype, shape, codec, nullable = values
    if not isinstance(name, str):
        raise TypeError("a field's name is not text")
    sizes = tuple(size or None for size in parse_shape(shape or ()))  # Petastorm lets any size pass for a 0.
    return DeclaredField(name, _dtype(dtype), sizes, codec and _codec(codec), bool(nullable))


def _dtype(described: Any) -> np.dtype[Any]:
    if isinstance(described, PickledName):
        return np.dtype(_DTYPES[described])
    code = described.arguments[0]  # Of an instance of `numpy.dtype`, such as "f4".
    if not isinstance(code, str) or not code.isalnum():
        raise TypeError("a field's dtype is no plain type")
    return np.dtype(code[0] if code[0] in "SU" else code)


def _codec(described: PickledCall) -> str:
    kind = described.arguments[0] if described.callee.name == "_reconstructor" else described.callee
    if kind.name not in _CODECS:
        raise TypeError("a field's codec is no codec")
    return kind.name
