"""Knows the objects whose state neither a checksum nor the code shows. It runs none of the user's code."""

from types import BuiltinFunctionType, CodeType, MethodDescriptorType, WrapperDescriptorType

from xloader.engine.guard.origins import (
    OPAQUE_PACKAGES,
    THREAD_SAFE_PACKAGES,
    ancestors_of,
    members_of,
    name_of,
    package_of_class,
)

# One call sets what the next one uses: a file's position, a TensorFlow Lite model's input, a tokenizer's padding.
_SETTERS = ("seek", "set_tensor", "enable_padding")
_VALUES = {id(kind) for kind in (object, int, float, complex, str, bytes, bytearray, range, CodeType, type(...))}
_IS_HEAP_TYPE, _SHOWS_REFERENTS = 1 << 9, 1 << 14

_flags_of = vars(type)["__flags__"].__get__


def is_unsafe(kind: type) -> bool:
    """Whether its objects are known to give wrong results when threads share them."""
    return any(
        name_of(base) == "AbstractArchiveFileSystem" or any(name in members_of(base) for name in _SETTERS)
        for base in ancestors_of(kind)
    )


def hides_state(kind: type) -> bool:
    """Whether its objects have state that cannot be read, and that is not known to be thread-safe."""
    if package_of_class(kind) in THREAD_SAFE_PACKAGES:
        return False
    return package_of_class(kind) in OPAQUE_PACKAGES or any(map(_is_unknown_native, ancestors_of(kind)))


def _is_unknown_native(kind: type) -> bool:
    if (name := package_of_class(kind)) == "builtins":  # Where a native class lands that names no module.
        return id(kind) not in _VALUES and _flags_of(kind) & (_IS_HEAP_TYPE | _SHOWS_REFERENTS) != _SHOWS_REFERENTS
    return name not in THREAD_SAFE_PACKAGES and any(_is_native_method(each, kind) for each in members_of(kind).values())


def _is_native_method(member: object, kind: type) -> bool:
    if type(member) is BuiltinFunctionType:
        return member.__self__ is kind
    is_method = type(member) is MethodDescriptorType or type(member) is WrapperDescriptorType
    return is_method and member.__objclass__ is kind  # type: ignore[attr-defined]
