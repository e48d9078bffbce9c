"""Tells whose code an object is, and so how far it can be trusted on several threads. It runs none of that code."""

import random
import sys
import threading
from collections.abc import Mapping
from functools import cache
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

CONTAINER_PACKAGES = {"argparse", "builtins", "collections", "functools", "itertools", "types"}
# Their objects are thread-safe clients, or change with the training loop.
_CLIENT_PACKAGES = {
    *("accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "tensorflow", "tqdm", "wandb", "xloader"),
    *("boto3", "botocore", "fsspec", "httpx", "requests", "urllib3"),
}
# Their objects are not read.
OPAQUE_PACKAGES = (sys.stdlib_module_names - CONTAINER_PACKAGES) | _CLIENT_PACKAGES | {"thread"}
# Threads may share what their objects hide. Hugging Face's tokenizers are missing, as each call sets their padding.
THREAD_SAFE_PACKAGES = (CONTAINER_PACKAGES - {"builtins"}) | {
    *_CLIENT_PACKAGES,
    *("abc", "concurrent", "contextlib", "contextvars", "dataclasses", "datetime", "decimal", "enum", "fractions"),
    *("inspect", "json", "logging", "multiprocessing", "operator", "os", "pathlib", "queue", "random", "re", "string"),
    *("__future__", "array", "struct", "thread", "threading", "typing", "uuid", "weakref", "zoneinfo"),
    *("jax", "jaxlib", "keras", "numba", "numpy", "pandas", "polars", "pyarrow", "scipy", "skimage", "sklearn"),
    *("cython", "onnxruntime", "pydantic_core", "regex", "sentencepiece", "tiktoken", "torch", "torchaudio"),
    *("ml_dtypes", "optree", "torchvision"),
}
# Their objects and closures may be read, but not their globals and classes.
LIBRARIES = {
    *(OPAQUE_PACKAGES | CONTAINER_PACKAGES | THREAD_SAFE_PACKAGES),
    *("PIL", "av", "cv2", "datasets", "dateutil", "einops", "h5py", "imageio", "jinja2", "joblib", "librosa", "lz4"),
    *("msgpack", "nibabel", "orjson", "pydantic", "pydicom", "rasterio", "simplejpeg", "soundfile", "sympy"),
    *("tifffile", "tokenizers", "transformers", "yaml", "zstandard"),
    "_pytest",  # It rewrites the `assert` in a map that is under test.
}
_COMMON_NAMES = {"datasets", "tokenizers"}  # Projects have packages of their own by these names.
_CYTHON_FUNCTIONS = {"cython_function_or_method", "fused_cython_function"}  # These types name no module.

_VALUES = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_SAFE_TO_SHARE = (random.Random, np.random.Generator, np.random.RandomState, threading.local, np.ufunc)
_DISPATCHER = type(np.sort)
_MAX_ITEMS = 256

LRU_CACHE = type(cache(int))

members_of, ancestors_of = vars(type)["__dict__"].__get__, vars(type)["__mro__"].__get__
globals_of = vars(ModuleType)["__dict__"].__get__
name_of, qualified_name_of = vars(type)["__name__"].__get__, vars(type)["__qualname__"].__get__
_module_name_of = vars(type)["__module__"].__get__


def is_own_function(value: Any) -> bool:
    """A package that is not one of the `LIBRARIES` counts as the user's, wherever it is installed."""
    return type(value) is FunctionType and package(value.__globals__.get("__name__")) not in LIBRARIES


def own_bases(kind: type) -> list[type]:
    return [base for base in ancestors_of(kind) if package_of_class(base) not in LIBRARIES]


def is_stateless(value: Any) -> bool:
    """Whether threads may do anything with `value`. `None` may be replaced by something else."""
    kind = type(value)
    if kind is tuple:
        return len(value) <= _MAX_ITEMS and all(each is None or is_stateless(each) for each in value)
    if kind is FunctionType:
        return not (is_own_function(value) or value.__closure__)
    if kind is BuiltinFunctionType or kind is MethodWrapperType or kind is MethodType:
        owner = value.__self__
        return owner is None or issubclass(type(owner), ModuleType) or is_stateless(owner)
    if issubclass(kind, type):
        return package_of_class(value) in LIBRARIES
    return kind is MethodDescriptorType or is_library(value) or is_opaque(value)


def is_opaque(value: Any) -> bool:
    """Whether what it holds is of no interest: it cannot change, or its class tells whether threads may share it."""
    kind = type(value)
    if kind is _DISPATCHER or name_of(kind) in _CYTHON_FUNCTIONS:
        return package(value.__module__) in LIBRARIES
    return issubclass(kind, _VALUES + _SAFE_TO_SHARE) or package_of_class(kind) in OPAQUE_PACKAGES


def holds_only_values(value: Any) -> bool:
    """Whether it is a list or a dict of numbers, text and the like."""
    if type(value) is not list and type(value) is not dict:
        return False
    items = list(value.values() if type(value) is dict else value)
    one_of_each_kind = dict(zip(map(id, map(type, items)), items, strict=True)).values()
    is_plain = all(issubclass(type(each), _VALUES) for each in one_of_each_kind)
    return bool(items) and (is_plain or all(map(is_stateless, items)))


def routine_name(value: Any) -> str:
    """The name that a function or a method has where it is defined."""
    value = value.__func__ if type(value) is MethodType else value
    kind = type(value)
    is_routine = kind is FunctionType or kind is BuiltinFunctionType or kind is _DISPATCHER
    return value.__name__ if is_routine or name_of(kind) in _CYTHON_FUNCTIONS else ""


def is_bound_to_state(value: Any) -> bool:
    """As `rows.append` is."""
    return (type(value) is BuiltinFunctionType or type(value) is MethodWrapperType) and not is_stateless(value)


def may_return_kept(value: Any) -> bool:
    """Whether it is native code that hands out objects which it holds."""
    return type(value) is LRU_CACHE or is_bound_to_state(value)


def is_library(value: Any) -> bool:
    return issubclass(type(value), ModuleType) and package(globals_of(value).get("__name__")) in LIBRARIES


def package_of_class(kind: type) -> str:
    return "cython" if name_of(kind) in _CYTHON_FUNCTIONS else package(_module_name(kind))


def package(module_name: object) -> str:
    """The native half of a package counts as the package: `_queue` as `queue`."""
    name = module_name.partition(".")[0] if type(module_name) is str else ""
    if name in _COMMON_NAMES and issubclass(type(module := sys.modules.get(name)), ModuleType):
        return name if _is_in_site_packages(globals_of(module)) else ""
    return name[1:] if name.startswith("_") and name[1:] in THREAD_SAFE_PACKAGES else name


def _module_name(kind: type) -> str:
    try:
        return name if type(name := _module_name_of(kind)) is str else ""
    except AttributeError:
        return ""


def _is_in_site_packages(module_globals: Mapping[str, Any]) -> bool:
    return type(file := module_globals.get("__file__")) is str and "-packages" in file
