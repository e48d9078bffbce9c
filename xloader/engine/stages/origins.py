"""Tells whose code an object is, and so how far it can be trusted on several threads. It runs none of that code."""

import sys
from collections.abc import Mapping
from enum import Enum, auto
from types import FunctionType, ModuleType
from typing import Any

CONTAINER_PACKAGES = {"argparse", "builtins", "collections", "functools", "itertools", "types"}
# Their objects are thread-safe clients, or change with the training loop.
_CLIENT_PACKAGES = {
    *("accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "tensorflow", "tqdm", "wandb", "xloader"),
    *("boto3", "botocore", "fsspec", "httpx", "requests", "urllib3"),
}
# Their objects are not read.
OPAQUE_PACKAGES = (sys.stdlib_module_names - CONTAINER_PACKAGES) | _CLIENT_PACKAGES
# Threads may share what their objects hide. Hugging Face's tokenizers are missing, as each call sets their padding.
THREAD_SAFE_PACKAGES = (CONTAINER_PACKAGES - {"builtins"}) | {
    *_CLIENT_PACKAGES,
    *("abc", "concurrent", "contextlib", "contextvars", "dataclasses", "datetime", "decimal", "enum", "fractions"),
    *("inspect", "json", "logging", "multiprocessing", "operator", "os", "pathlib", "queue", "random", "re", "string"),
    *("__future__", "array", "struct", "thread", "threading", "typing", "uuid", "weakref", "zoneinfo"),
    *("jax", "jaxlib", "keras", "numba", "numpy", "pandas", "polars", "pyarrow", "scipy", "skimage", "sklearn"),
    *("cython", "onnxruntime", "pydantic_core", "regex", "sentencepiece", "tiktoken", "torch", "torchaudio"),
    "torchvision",
}
# Their objects and closures may be read, but not their globals and classes.
LIBRARIES = {
    *(OPAQUE_PACKAGES | CONTAINER_PACKAGES | THREAD_SAFE_PACKAGES),
    *("PIL", "cv2", "datasets", "tokenizers", "transformers"),
}
_COMMON_NAMES = {"datasets", "tokenizers"}  # Projects have packages of their own by these names.
_CYTHON_FUNCTIONS = {"cython_function_or_method", "fused_cython_function"}  # These types name no module.

members_of, bases_of = vars(type)["__dict__"].__get__, vars(type)["__bases__"].__get__
globals_of = vars(ModuleType)["__dict__"].__get__
name_of, _module_name_of = vars(type)["__name__"].__get__, vars(type)["__module__"].__get__


class Holder(Enum):
    """What holds an object, apart from containers."""

    USER = auto()
    THIRD_PARTY = auto()  # An object or a function of an installed package.
    TRUSTED = auto()  # An installed module or class, or an object of one of the `THREAD_SAFE_PACKAGES`.


def holder_within(value: Any, outer: Holder) -> Holder:
    """What holds the objects in `value`, which `outer` holds."""
    kind = type(value)
    if kind is FunctionType:
        home = value.__globals__
    elif issubclass(kind, ModuleType):
        home = globals_of(value)
    elif issubclass(kind, type):
        home = _home_of(value)
    elif (name := package_of_class(kind)) in CONTAINER_PACKAGES:
        return outer
    elif name in THREAD_SAFE_PACKAGES:
        return Holder.TRUSTED
    else:
        home = _home_of(kind)
    if not _is_installed(home):
        return Holder.USER
    return Holder.TRUSTED if outer is Holder.TRUSTED or issubclass(kind, type | ModuleType) else Holder.THIRD_PARTY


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


def _home_of(kind: type) -> Mapping[str, Any]:
    module = sys.modules.get(name := _module_name(kind))
    return globals_of(module) if issubclass(type(module), ModuleType) else {"__name__": name}


def _is_installed(module_globals: Mapping[str, Any]) -> bool:
    return package(module_globals.get("__name__")) in LIBRARIES or _is_in_site_packages(module_globals)


def _is_in_site_packages(module_globals: Mapping[str, Any]) -> bool:
    return type(file := module_globals.get("__file__")) is str and "-packages" in file
