"""Knows the state that a call may use as scratch though no checksum shows it. It runs none of the user's code."""

import dis
from itertools import pairwise
from types import BuiltinFunctionType, CodeType, MethodDescriptorType, WrapperDescriptorType

from xloader.engine.stages.origins import OPAQUE_PACKAGES, THREAD_SAFE_PACKAGES, members_of, package_of_class

# One call sets what the next one uses: a file's position, or the input of a TensorFlow Lite model.
_SETTERS = ("seek", "set_tensor")
_RESEEDING = {
    *(("random", name) for name in ("seed", "set_seed", "set_state", "setstate", "manual_seed", "set_rng_state")),
    *(("torch", name) for name in ("manual_seed", "set_rng_state")),
}
_VALUES = {id(kind) for kind in (object, int, float, complex, str, bytes, bytearray, range, CodeType, type(...))}
_IS_HEAP_TYPE, _SHOWS_REFERENTS = 1 << 9, 1 << 14
_MAX_CONSTANT_ITEMS = 4  # Such as a deviation of 0.5 for each channel.

_ancestors_of, _flags_of = vars(type)["__mro__"].__get__, vars(type)["__flags__"].__get__


def hides_state(kind: type) -> bool:
    """Whether its objects have state that cannot be read, and that is not known to be thread-safe."""
    ancestors = _ancestors_of(kind)
    if any(name in members_of(base) for base in ancestors for name in _SETTERS):
        return True
    if package_of_class(kind) in THREAD_SAFE_PACKAGES:
        return False
    return package_of_class(kind) in OPAQUE_PACKAGES or any(map(_is_unknown_native, ancestors))


def is_blank(content: bytes, item_bytes: int) -> bool:
    """Memory that repeats one value is no table. It is scratch that has not been used yet, or has been reset."""
    return len(content) > _MAX_CONSTANT_ITEMS * item_bytes and content[item_bytes:] == content[:-item_bytes]


def reseeds(code: CodeType) -> bool:
    """Whether it sets a global generator, as to crop an image and its mask alike."""
    if code.co_name == "__init__":
        return False
    if any(name in code.co_names for _, name in _RESEEDING):
        names = [each.argval for each in dis.get_instructions(code) if type(each.argval) is str]
        if not _RESEEDING.isdisjoint(pairwise(names)):
            return True
    return any(reseeds(constant) for constant in code.co_consts if type(constant) is CodeType)


def _is_unknown_native(kind: type) -> bool:
    if (name := package_of_class(kind)) == "builtins":  # Where a native class lands that names no module.
        return id(kind) not in _VALUES and _flags_of(kind) & (_IS_HEAP_TYPE | _SHOWS_REFERENTS) != _SHOWS_REFERENTS
    return name not in THREAD_SAFE_PACKAGES and any(_is_native_method(each, kind) for each in members_of(kind).values())


def _is_native_method(member: object, kind: type) -> bool:
    if type(member) is BuiltinFunctionType:
        return member.__self__ is kind
    is_method = type(member) is MethodDescriptorType or type(member) is WrapperDescriptorType
    return is_method and member.__objclass__ is kind  # type: ignore[attr-defined]
