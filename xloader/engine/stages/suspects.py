"""Knows the state that a call may use as scratch though no checksum shows it. It runs none of the user's code."""

import dis
from collections.abc import Mapping
from itertools import pairwise
from types import BuiltinFunctionType, CodeType, MethodDescriptorType, WrapperDescriptorType

from xloader.engine.stages.origins import (
    OPAQUE_PACKAGES,
    THREAD_SAFE_PACKAGES,
    is_library,
    members_of,
    name_of,
    package_of_class,
)

# One call sets what the next one uses: a file's position, a TensorFlow Lite model's input, a tokenizer's padding.
_SETTERS = ("seek", "set_tensor", "enable_padding")
_RESEEDERS = {"manual_seed", "seed_everything", "set_random_seed", "set_rng_state", "set_seed", "set_state", "setstate"}
_VALUES = {id(kind) for kind in (object, int, float, complex, str, bytes, bytearray, range, CodeType, type(...))}
_IS_HEAP_TYPE, _SHOWS_REFERENTS = 1 << 9, 1 << 14
_MAX_CONSTANT_ITEMS = 4  # Such as a deviation of 0.5 for each channel.

_ancestors_of, _flags_of = vars(type)["__mro__"].__get__, vars(type)["__flags__"].__get__


def is_unsafe(kind: type) -> bool:
    """Whether its objects are known to give wrong results when threads share them."""
    return any(
        name_of(base) == "AbstractArchiveFileSystem" or any(name in members_of(base) for name in _SETTERS)
        for base in _ancestors_of(kind)
    )


def hides_state(kind: type) -> bool:
    """Whether its objects have state that cannot be read, and that is not known to be thread-safe."""
    if package_of_class(kind) in THREAD_SAFE_PACKAGES:
        return False
    return package_of_class(kind) in OPAQUE_PACKAGES or any(map(_is_unknown_native, _ancestors_of(kind)))


def is_blank(content: bytes, item_bytes: int) -> bool:
    """Memory that repeats one value is no table. It is scratch that has not been used yet, or has been reset."""
    return len(content) > _MAX_CONSTANT_ITEMS * item_bytes and content[item_bytes:] == content[:-item_bytes]


def reseeds(code: CodeType, module_globals: Mapping[str, object]) -> bool:
    """Whether it sets the state of a generator, as to crop an image and its mask alike."""
    if code.co_name == "__init__":
        return False
    if not _RESEEDERS.isdisjoint(code.co_names) or ("seed" in code.co_names and _calls_seed(code, module_globals)):
        return True
    return any(reseeds(constant, module_globals) for constant in code.co_consts if type(constant) is CodeType)


def _calls_seed(code: CodeType, module_globals: Mapping[str, object]) -> bool:
    """A `seed` is more often a number. From Python 3.12 on, a method is loaded as an attribute with a NULL."""
    return callable(module_globals.get("seed")) or any(
        load.opname in ("LOAD_METHOD", "IMPORT_FROM")
        or "NULL" in load.argrepr
        or (before.opname == "LOAD_GLOBAL" and is_library(module_globals.get(before.argval)))
        for before, load in pairwise(dis.get_instructions(code))
        if load.opcode in dis.hasname and load.argval == "seed"
    )


def _is_unknown_native(kind: type) -> bool:
    if (name := package_of_class(kind)) == "builtins":  # Where a native class lands that names no module.
        return id(kind) not in _VALUES and _flags_of(kind) & (_IS_HEAP_TYPE | _SHOWS_REFERENTS) != _SHOWS_REFERENTS
    return name not in THREAD_SAFE_PACKAGES and any(_is_native_method(each, kind) for each in members_of(kind).values())


def _is_native_method(member: object, kind: type) -> bool:
    if type(member) is BuiltinFunctionType:
        return member.__self__ is kind
    is_method = type(member) is MethodDescriptorType or type(member) is WrapperDescriptorType
    return is_method and member.__objclass__ is kind  # type: ignore[attr-defined]
