"""Takes checksums of the state that a function can reach, to tell whether a call has changed it.

It runs none of the user's code, so types are tested with `issubclass(type(...))` and read through their base classes.
It keeps no object, since one more reference would make a result seem kept, and an array refuse `resize`.
"""

import array
import gc
import io
import mmap
import random
import sys
import threading
import weakref
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from heapq import heappop, heappush
from itertools import accumulate, islice
from operator import attrgetter, itemgetter
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.columns.values import Ragged
from xloader.engine.stages.origins import (
    LIBRARIES,
    OPAQUE_PACKAGES,
    Holder,
    bases_of,
    globals_of,
    holder_within,
    is_library,
    members_of,
    package,
    package_of_class,
)
from xloader.engine.stages.suspects import hides_state, is_blank, is_unsafe, reseeds

# A function may hold a large model or table, of which only samples are read.
_MAX_READ, _MAX_FOUND, _MAX_ITEMS, _MAX_BYTES = 4000, 20_000, 100_000, 16 << 20
_MAX_CHILDREN, _MAX_CONTAINER_ITEMS, _MAX_ARRAY_BYTES, _SAMPLE_ITEMS = 256, 50_000, 4 << 20, 2048
_MAX_SAMPLE_BYTES = 64 << 10

_OPAQUE_TYPES = (threading.local, random.Random, CodeType, FrameType, np.generic, np.dtype)
_BUFFERS = (np.ndarray, io.BytesIO, bytearray, memoryview, array.array, mmap.mmap)
_SCALARS = {id(kind) for kind in (int, float, bool, complex, str, bytes, type(None))}
_LRU_CACHE = type(cache(int))
_WRITEABLE = 0x400  # `flags.writeable` warns for broadcast arrays.
_SCRATCH_CONTAINERS = (list, dict, set, deque, bytearray)

GENERATORS = "the random generators"  # A suspect, if a function seeds any.


class Snapshot:
    """The checksums of what `function` reaches through closures, globals, defaults, attributes and containers.

    `suspects` has the state that may be scratch even if its checksum stays the same.
    """

    def __init__(self, function: object, reads_memory: bool = True) -> None:
        """Unless it `reads_memory`, arrays are only listed, so another thread may be resizing them."""
        self.checksums: dict[Hashable, Hashable] = {}
        self.arrays: set[Hashable] = set()
        self.suspects: set[Hashable] = set()
        self._holder = Holder.USER  # Of the object that is being read.
        self._suspect_kinds: dict[tuple[int, bool], bool] = {}
        self._empty: set[Hashable] = set()  # Most are options and hooks, so they count only if some code clears one.
        self._clears = False
        self._reads_memory = reads_memory
        self._ranges: list[tuple[int, int]] = []
        self._items_left, self._bytes_left = _MAX_ITEMS, _MAX_BYTES
        self._children = 0
        self._sampled: set[Hashable] = set()
        self._idle: set[Hashable] = set()  # The names of imports, and those that are not bound.
        self._walk(function)
        self.suspects |= self._empty if self._clears else set()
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
        found, queue = {id(function): function}, [(1, 0, function, self._holder)]
        for _ in range(_MAX_READ):
            if not queue or len(found) > _MAX_FOUND or self._children > _MAX_ITEMS:
                break
            one_in, _, value, self._holder = heappop(queue)
            # Another thread may change a container, and some tensors have no memory to read.
            with suppress(Exception):
                holder = holder_within(value, self._holder)
                self._note_if_suspect(value)
                new = {id(each): each for each in self._read(value) if id(type(each)) not in _SCALARS}
                for key in (keys := [key for key in new if key not in found]):
                    heappush(queue, (one_in * len(keys), len(found), found.setdefault(key, new[key]), holder))

    def _note_if_suspect(self, value: Any) -> None:
        kind, is_trusted = type(value), self._holder is Holder.TRUSTED
        if any(kind is each for each in _SCRATCH_CONTAINERS):
            if self._holder is Holder.USER and not value:
                (self.suspects if kind is list else self._empty).add(id(value))
        elif not issubclass(kind, type | ModuleType):
            if (key := (id(kind), is_trusted)) not in self._suspect_kinds:
                self._suspect_kinds[key] = is_unsafe(kind) or (not is_trusted and hides_state(kind))
            self.suspects |= {id(value)} if self._suspect_kinds[key] else set()

    def _note_if_blank(self, key: int, sample: bytes, item_bytes: int) -> None:
        if self._holder is Holder.USER and is_blank(sample, item_bytes):
            self.suspects.add(key)

    def _read(self, value: Any) -> Iterable[object]:
        """Notes the checksum of `value`, and returns the objects that it holds."""
        kind = type(value)
        if kind is FunctionType:
            return self._read_function(value)
        if issubclass(kind, ModuleType):
            members = globals_of(value)
            return [] if is_library(value) else self._read_names(members, list(members))
        if issubclass(kind, type):
            if package_of_class(value) in LIBRARIES:
                return []
            # Python keeps empty lists of its own there: on an enum, and on the class of an object that was copied.
            own = [each for name, each in members_of(value).items() if not (type(each) is list and name.endswith("_"))]
            return self._note(value, [*own, *bases_of(value)])
        if issubclass(kind, (*_BUFFERS, getattr(sys.modules.get("torch"), "Tensor", ()))):
            self.arrays.add(id(value))
            self.checksums[id(value)] = None
            return self._read_memory(value) if self._reads_memory else []
        if issubclass(kind, _OPAQUE_TYPES) or (package_of_class(kind) in OPAQUE_PACKAGES and kind is not Ragged):
            return []
        if kind is _LRU_CACHE:  # It is thread-safe, but what it has cached may be scratch.
            held = gc.get_referents(value)[-_MAX_CHILDREN:]
            return [item for each in held for item in (_first_values(each) if type(each) is dict else [each])]
        for base in (dict, list, tuple, set, frozenset, deque):
            if issubclass(kind, base) and base.__len__(value) > _MAX_CHILDREN:
                return self._read_large(value, base)
        return self._note(value, gc.get_referents(value), dict.keys(value) if issubclass(kind, dict) else ())

    def _note(self, holder: object, children: list[Any], keys: Iterable[object] = ()) -> list[Any]:
        self._children += len(children)
        # pandas notes each reader of a column by a weak reference.
        children = [child for child in children if type(child) is not weakref.ref]
        self.checksums[id(holder)] = hash((*map(_identity, children), *map(id, keys)))
        return children

    def _read_function(self, function: FunctionType) -> list[object]:
        own: list[object] = [function.__defaults__, function.__kwdefaults__, vars(function)]
        cells: tuple[CellType, ...] = function.__closure__ or ()
        if package(function.__globals__.get("__name__")) in LIBRARIES:
            return [*own, *cells]
        names = list(dict.fromkeys(_names_in(function.__code__)))
        if holder_within(function, self._holder) is not Holder.TRUSTED:
            self._clears |= "clear" in names
            self.suspects |= {GENERATORS} if reseeds(function.__code__, function.__globals__) else set()
        imported = [sys.modules.get(name) for name in names if name not in function.__globals__]
        return [*own, *cells, *self._read_names(function.__globals__, names), *imported]

    def _read_names(self, members: dict[str, Any], names: list[str]) -> list[object]:
        """Each global counts by itself, since a function uses few of its module's."""
        values = {name: members.get(name) for name in names if not name.startswith("__")}
        self.checksums |= {(id(members), name): _identity(value) for name, value in values.items()}
        idle = (name for name, value in values.items() if name not in members or type(value) is ModuleType)
        self._idle |= {(id(members), name) for name in idle}
        return list(values.values())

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
        self._note_if_blank(id(value), parts[0], max(1, size // max(1, shape[0])))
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
        self._note_if_blank(key, b"".join(parts), values.itemsize)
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
                first = sample[: min(len(content), _SAMPLE_ITEMS)].tobytes()
                if set(sample.tobytes()) == set(first):
                    self._note_if_blank(id(tensor), first, base.element_size(tensor))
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


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)
