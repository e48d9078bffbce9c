"""Takes checksums of the state that a function can reach, to tell whether a call has changed it.

It runs none of the user's code, so types are tested with `issubclass(type(...))` and read through their base classes.
It keeps no object, since one more reference would make a result seem kept, and an array refuse `resize`.
"""

import array
import gc
import io
import mmap
import sys
import weakref
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from heapq import heappop, heappush
from itertools import accumulate, islice
from operator import attrgetter, itemgetter
from types import CodeType, FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns.values import Ragged
from xloader.engine.guard.aliases import Reach
from xloader.engine.guard.origins import (
    LIBRARIES,
    LRU_CACHE,
    ancestors_of,
    globals_of,
    is_library,
    is_opaque,
    is_own_function,
    members_of,
    package_of_class,
    qualified_name_of,
)
from xloader.engine.guard.scopes import codes_within
from xloader.engine.guard.suspects import hides_state, is_unsafe
from xloader.engine.guard.writes import may_write, reseeds

# A function may hold a large model or table, of which only samples are read.
_MAX_READ, _MAX_FOUND, _MAX_ITEMS, _MAX_BYTES = 4000, 20_000, 100_000, 16 << 20
_MAX_CHILDREN, _MAX_CONTAINER_ITEMS, _MAX_ARRAY_BYTES, _SAMPLE_ITEMS = 256, 50_000, 4 << 20, 2048
_MAX_SAMPLE_BYTES = 64 << 10

_BUFFERS = (np.ndarray, io.BytesIO, bytearray, memoryview, array.array, mmap.mmap)
_SCALARS = {id(kind) for kind in (int, float, bool, complex, str, bytes, type(None))}
_WRITEABLE = 0x400  # `flags.writeable` warns for broadcast arrays.
# The methods that run though no code names them. Libraries call the last ones.
_IMPLIED = {
    *("__call__", "__contains__", "__enter__", "__exit__", "__get__", "__getattr__", "__getitem__", "__iter__"),
    *("__len__", "__missing__", "__next__", "__setitem__", "call", "forward", "predict", "transform"),
}
_CONSTRUCTORS = ("__init__", "__post_init__")

GENERATORS = "the random generators"  # A suspect, if a function seeds any.


class Snapshot:
    """The checksums of what `function` reaches through closures, globals, defaults, attributes and containers.

    Of the user's classes and modules, it reaches the members that some code names. `suspects` has the state that may
    be scratch even if its checksum stays the same.
    """

    def __init__(self, function: object, reads_memory: bool = True, reads_code: bool = False) -> None:
        """Unless it `reads_memory`, arrays are only listed, so another thread may be resizing them."""
        self.checksums: dict[Hashable, Hashable] = {}
        self.arrays: set[Hashable] = set()
        self.suspects: set[Hashable] = set()
        self._reads_memory = reads_memory
        self._ranges: list[tuple[int, int]] = []
        self._items_left, self._bytes_left = _MAX_ITEMS, _MAX_BYTES
        self._children = 0
        self._sampled: set[Hashable] = set()
        self._idle: set[Hashable] = set()  # The names of imports, and those that are not bound.
        self._names, self._suspect_kinds = set(_IMPLIED), dict[int, bool]()
        self._reach, self._namespaces = Reach(), dict[int, Mapping[str, Any]]()
        self._walk(function)
        self.suspects |= {GENERATORS} if reseeds(self._reach) else set()
        if reads_code and not self.suspects and may_write(self._reach):
            self.suspects = self.reached | {id(function)}
        del self._reach, self._namespaces
        self._ranges.sort()
        self._starts = [start for start, _ in self._ranges]
        self._stops = list(accumulate((stop for _, stop in self._ranges), max))

    @property
    def reached(self) -> set[Hashable]:
        """The state that a call might write to."""
        return (self.checksums.keys() - self._idle) | self.suspects

    def changes_since(self, earlier: "Snapshot") -> set[Hashable]:
        """An object that has come or gone shows in the checksum of its holder."""
        comparable = (self.checksums.keys() & earlier.checksums.keys()) - (self._sampled ^ earlier._sampled)
        return {key for key in comparable if self.checksums[key] != earlier.checksums[key]}

    def holds_any(self, arrays: Iterable[NDArray[Any]]) -> bool:
        """Whether one of `arrays` lies in memory that the function could reach."""
        for each in arrays if self._starts else ():
            if (after := bisect_right(self._starts, address := each.ctypes.data)) and address < self._stops[after - 1]:
                return True
        return False

    def _walk(self, function: object) -> None:
        """The children of an object split its share of the effort, so that a table does not crowd out its siblings."""
        found, queue = {id(function): function}, [(1, 0, function)]
        for _ in range(_MAX_READ):
            if not queue or len(found) > _MAX_FOUND or self._children > _MAX_ITEMS:
                break
            one_in, _, value = heappop(queue)
            self._reach.objects.append(value)
            # Another thread may change a container, and some tensors have no memory to read.
            with suppress(Exception):
                children = [*self._read_kind(value), *self._read(value)]
                new = {id(each): each for each in children if id(type(each)) not in _SCALARS}
                # Code is read before data, of which there may be no end.
                for key in (keys := [key for key in new if key not in found]):
                    share = 1 if is_own_function(new[key]) else one_in * len(keys)
                    heappush(queue, (share, len(found), found.setdefault(key, new[key])))

    def _read_kind(self, value: Any) -> list[object]:
        """Notes what the class of `value` tells, and returns its members."""
        kind, members = type(value), []
        if issubclass(kind, type | ModuleType):
            return []
        if id(kind) not in self._suspect_kinds:
            self._suspect_kinds[id(kind)] = is_unsafe(kind) or hides_state(kind)
            self._reach.classes_with_objects |= set(map(qualified_name_of, ancestors_of(kind)))
            members = self._read_class(kind)
        self.suspects |= {id(value)} if self._suspect_kinds[id(kind)] else set()
        return members

    def _read(self, value: Any) -> Iterable[object]:
        """Notes the checksum of `value`, and returns the objects that it holds."""
        kind = type(value)
        if kind is FunctionType:
            return self._read_function(value)
        if issubclass(kind, ModuleType):
            return [] if is_library(value) else self._read_namespace(id(members := globals_of(value)), members)
        if issubclass(kind, type):
            own = [base for base in ancestors_of(value) if package_of_class(base) not in LIBRARIES]
            self._reach.named_classes |= set(map(qualified_name_of, own))
            return [*self._read_class(value), *(members_of(base).get(name) for base in own for name in _CONSTRUCTORS)]
        if issubclass(kind, (*_BUFFERS, getattr(sys.modules.get("torch"), "Tensor", ()))):
            self.arrays.add(id(value))
            self.checksums[id(value)] = None
            return self._read_memory(value) if self._reads_memory else []
        if kind is CodeType or kind is FrameType or (is_opaque(value) and kind is not Ragged):
            return []
        if kind is property:
            return [value.fget]
        if kind is LRU_CACHE:  # It is thread-safe, but what it has cached may be scratch.
            held = gc.get_referents(value)[-_MAX_CHILDREN:]
            return [item for each in held for item in (_first_values(each) if type(each) is dict else [each])]
        for base in (dict, list, tuple, set, frozenset, deque):
            if issubclass(kind, base) and base.__len__(value) > _MAX_CHILDREN:
                return self._read_large(value, base)
        attributes = _attributes(value)
        self._note_attributes(attributes | attributes.get("_modules", {}))  # Where torch keeps a module's layers.
        children = [each for each in gc.get_referents(value) if each is not kind]
        return self._note(value, children, dict.keys(value) if issubclass(kind, dict) else ())

    def _read_class(self, kind: type) -> list[object]:
        """A library may call any method that overrides one of its own."""
        own = [base for base in ancestors_of(kind) if package_of_class(base) not in LIBRARIES]
        inherited = [members_of(base) for base in ancestors_of(kind) if package_of_class(base) in LIBRARIES]
        members: list[object] = []
        for base in own:
            members += self._read_namespace(id(base), members_of(base))
            overriding = [name for name in members_of(base) if any(name in each for each in inherited)]
            members += self._read_members(id(base), members_of(base), filter(_is_hook, overriding))
        return members

    def _read_namespace(self, key: int, members: Mapping[str, Any]) -> list[object]:
        if key in self._namespaces:
            return []
        self._namespaces[key] = members
        return self._read_named(key, members, self._names)

    def _read_named(self, key: int, members: Mapping[str, Any], names: set[str]) -> list[object]:
        """`getattr` may name any member."""
        named = (name for name in list(members) if name in names or ("getattr" in names and _is_hook(name)))
        return self._read_members(key, members, (name for name in named if name not in _CONSTRUCTORS))

    def _read_members(self, key: int, members: Mapping[str, Any], names: Iterable[str]) -> list[object]:
        values = self._read_names(key, members, names)
        self._note_attributes(values)
        return list(values.values())

    def _note_attributes(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._reach.attributes.setdefault(name, []).append(value.__func__ if type(value) is staticmethod else value)

    def _note(self, holder: object, children: list[Any], keys: Iterable[object] = ()) -> list[Any]:
        self._children += len(children)
        # pandas notes each reader of a column by a weak reference.
        children = [child for child in children if type(child) is not weakref.ref]
        self.checksums[id(holder)] = hash((*map(_identity, children), *map(id, keys)))
        return children

    def _read_function(self, function: FunctionType) -> list[object]:
        own: list[object] = [function.__defaults__, function.__kwdefaults__, vars(function)]
        if not is_own_function(function):
            return [*own, *(function.__closure__ or ())]
        # The cell of `super()` would make it seem that the class is called.
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        own += [cell for name, cell in cells if name != "__class__"]
        names = list(dict.fromkeys(name for code in codes_within(function.__code__) for name in code.co_names))
        home, folder = function.__globals__, function.__globals__.get("__package__")
        own += self._read_names(id(home), home, (name for name in names if not name.startswith("__"))).values()
        own += [sys.modules.get(each) for name in names if name not in home for each in (name, f"{folder}.{name}")]
        new, self._names = set(names) - self._names, self._names.union(names)
        for key, members in self._namespaces.items() if new else ():
            own += self._read_named(key, members, new)
        return own

    def _read_names(self, key: int, members: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        """Each member counts by itself, since a function uses few of its module's."""
        values = {name: members.get(name) for name in names}
        self.checksums |= {(key, name): _identity(value) for name, value in values.items()}
        idle = (name for name, value in values.items() if name not in members or type(value) is ModuleType)
        self._idle |= {(key, name) for name in idle}
        return values

    def _read_large(self, container: Any, base: Any) -> list[object]:
        count = _MAX_CONTAINER_ITEMS
        if self._items_left < count:
            count = _MAX_CHILDREN
            self._sampled.add(id(container))
        items = list(islice(dict.values(container) if base is dict else base.__iter__(container), count))
        self._items_left -= len(items)
        if items and type(items[0]) is weakref.ref:
            return []
        self.checksums[id(container)] = base.__len__(container), hash(tuple(map(id, items)))
        return items[:_MAX_CHILDREN]

    def _read_memory(self, value: Any) -> list[object]:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            return self._read_array(id(value), np.atleast_1d(np.asarray(value)))
        if issubclass(kind, io.BytesIO):
            return self._read_buffer(value, io.BytesIO.getbuffer)
        if not issubclass(kind, _BUFFERS):
            return self._read_tensor(sys.modules["torch"], value)
        is_built_in = any(kind is each for each in _BUFFERS)  # A subclass may have a `__buffer__` of the user's.
        return self._read_buffer(value, memoryview) if is_built_in else []

    def _read_buffer(self, value: Any, view: Callable[[Any], memoryview]) -> list[object]:
        """A buffer cannot grow while it has a view, so no other thread may run before each view is gone."""
        shape, size, is_read_only = _at_once(value, view, attrgetter("shape", "nbytes", "readonly"))
        if is_read_only:
            return []
        cuts = self._cuts(id(value), shape[0], size)
        parts = [_at_once(value, view, itemgetter(cut), memoryview.tobytes) for cut in cuts]
        self.checksums[id(value)] = shape, *map(zlib.crc32, parts)
        place = _at_once(value, view, partial(np.frombuffer, dtype=np.uint8), attrgetter("__array_interface__"))
        self._ranges.append((place["data"][0], place["data"][0] + place["shape"][0]))
        return []

    def _cuts(self, key: int, items: int, size: int) -> tuple[slice, ...]:
        """The parts to read of so many `items`, which have `size` bytes in all."""
        if size <= min(_MAX_ARRAY_BYTES, self._bytes_left):
            self._bytes_left -= size
            return (slice(None),)
        self._sampled.add(key)
        return _samples(items, max(1, min(_SAMPLE_ITEMS, _MAX_SAMPLE_BYTES * items // size)))

    def _read_array(self, key: int, values: NDArray[Any]) -> list[object]:
        if not values.flags.num & _WRITEABLE:  # Spares the pages of a mapped table.
            return []
        if values.dtype.kind == "T":
            self.checksums[key] = hash(tuple(values[(slice(_MAX_CHILDREN),) * values.ndim].ravel().tolist()))
            return []
        whole = values.base if type(values.base) is np.ndarray else values
        self._ranges.append((whole.ctypes.data, whole.ctypes.data + whole.nbytes))
        cuts = self._cuts(key, values.size, values.nbytes)
        parts = [values.flat[cut].tobytes() for cut in cuts] if key in self._sampled else [values.tobytes()]
        self.checksums[key] = values.shape, *map(zlib.crc32, parts)
        return values.flat[:_MAX_CHILDREN].tolist() if values.dtype.kind == "O" else []

    def _read_tensor(self, torch: Any, tensor: Any) -> list[object]:
        with torch._C.DisableTorchFunction():
            base = torch.Tensor
            # The version counts torch's own writes on any device, but none through NumPy or `data`.
            version = None if base.is_inference(tensor) else base._version.__get__(tensor)
            self.checksums[id(tensor)] = version
            storage = base.untyped_storage(tensor)
            if storage.device.type == "cpu" and (start := storage.data_ptr()):
                self._ranges.append((start, start + storage.nbytes()))
                # `numpy()` on the tensor itself would forbid it to grow.
                content = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
                sample = torch.cat([content[cut] for cut in _samples(len(content))]).numpy()
                self.checksums[id(tensor)] = version, start, zlib.crc32(sample)
        return []


def _samples(size: int, count: int = _SAMPLE_ITEMS) -> tuple[slice, slice]:
    """Scratch is mostly filled from its start. The step is odd, so that it meets more than one column."""
    return slice(count), slice(None, None, size // count | 1)


def _at_once(value: object, *steps: Callable[[Any], Any]) -> Any:
    """Passes `value` through built-in `steps` with no bytecode between them, so the GIL is kept."""
    results: Iterator[Any] = iter([value])
    for step in steps:
        results = map(step, results)
    return next(results)


def _identity(value: object) -> Hashable:
    """A new number often gets the address of the last."""
    return (id(value), value) if type(value) is int or type(value) is float else id(value)


def _first_values(members: dict[Any, Any]) -> list[object]:
    return list(islice(members.values(), _MAX_CHILDREN))


def _attributes(value: object) -> dict[str, Any]:
    for base in ancestors_of(type(value)):
        if type(getter := members_of(base).get("__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
            return dict(getter.__get__(value))
    return {}


def _is_hook(name: str) -> bool:
    """Keras's `build` runs once."""
    return not name.startswith("__") and name != "build"
