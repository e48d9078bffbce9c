"""Reads the pickled schema of a Petastorm store, of any version."""

from typing import Any

import numpy as np

from xloader.layouts.base import DeclaredField
from xloader.layouts.pickles import Call, Name, describe
from xloader.layouts.shapes import parse_shape

_PACKAGES = ("petastorm", "av.ml.dataset_toolkit", "av.experimental.deepdrive.dataset_toolkit")
_CODECS = ("ScalarCodec", "NdarrayCodec", "CompressedNdarrayCodec", "CompressedImageCodec")
_SPARK_TYPES = "Array Binary Boolean Byte Date Decimal Double Float Integer Long Short String Timestamp TimestampNTZ"

_CALLABLE = {
    *(Name(f"{package}.unischema", name) for package in _PACKAGES for name in ("Unischema", "UnischemaField")),
    *(Name(f"{package}.codecs", name) for package in _PACKAGES for name in _CODECS),
    *(Name("pyspark.sql.types", f"{name}Type") for name in _SPARK_TYPES.split()),
    *(Name(module, "_reconstructor") for module in ("copy_reg", "copyreg")),
    Name("pyspark.serializers", "_restore"),
    Name("collections", "OrderedDict"),
    Name("numpy", "dtype"),
}
_BUILTINS = ("__builtin__", "builtins")
_BASES = {Name(module, name) for module in _BUILTINS for name in ("object", "tuple")}
_NUMBERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_PYTHON_TYPES = {"bool": "?", "int": "i8", "long": "i8", "float": "f8", "bytes": "S", "str": "U", "unicode": "U"}
_DTYPES = {
    **{Name("numpy", name): name for name in (*_NUMBERS.split(), "datetime64", "bool")},
    Name("numpy", "bool_"): "?",
    Name("numpy", "object_"): "O",
    Name("decimal", "Decimal"): "O",
    **{Name("numpy", name): "S" for name in ("string_", "bytes_")},
    **{Name("numpy", name): "U" for name in ("unicode_", "str_")},
    **{Name("numpy", name): code for name, code in (("longlong", "i8"), ("ulonglong", "u8"), ("intc", "i4"))},
    **{Name(module, name): code for module in _BUILTINS for name, code in _PYTHON_TYPES.items()},
}
_NAMEABLE = {*_CALLABLE, *_BASES, *_DTYPES}


def read_unischema(pickled: bytes) -> tuple[DeclaredField, ...]:
    fields = describe(pickled, _NAMEABLE.__contains__, _CALLABLE.__contains__).state["_fields"]
    # Python 2 passes an OrderedDict its pairs, and Python 3 sets them afterwards.
    described = [pair[1] for pair in fields.arguments[0]] if fields.arguments else fields.items.values()
    return tuple(map(_field, described))


def _field(described: Call) -> DeclaredField:
    values = described.arguments if described.callee.name == "UnischemaField" else described.arguments[2]
    name, dtype, shape, codec, nullable = values
    if not isinstance(name, str):
        raise TypeError("a field's name is not text")
    sizes = tuple(size or None for size in parse_shape(shape or ()))  # Petastorm lets any size pass for a 0.
    return DeclaredField(name, _dtype(dtype), sizes, codec and _codec(codec), bool(nullable))


def _dtype(described: Any) -> np.dtype[Any]:
    if isinstance(described, Name):
        return np.dtype(_DTYPES[described])
    code = described.arguments[0]  # Of an instance of `numpy.dtype`, such as "f4".
    if not isinstance(code, str) or not code.isalnum():
        raise TypeError("a field's dtype is no plain type")
    return np.dtype(code[0] if code[0] in "SU" else code)


def _codec(described: Call) -> str:
    kind = described.arguments[0] if described.callee.name == "_reconstructor" else described.callee
    if kind.name not in _CODECS:
        raise TypeError("a field's codec is no codec")
    return kind.name
