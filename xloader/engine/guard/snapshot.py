"""Walks the state and the code that a function can reach, to tell whether a call has changed that state, or may.

It runs none of the user's code, so types are tested with `issubclass(type(...))` and read through their base classes.
It keeps no object, since one more reference would make a result seem kept, and an array refuse `resize`.
"""

import gc
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from heapq import heappop, heappush
from itertools import islice
from types import CodeType, FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from xloader.columns.values import Ragged
from xloader.engine.guard.aliases import CONSTRUCTORS, Reach
from xloader.engine.guard.buffers import Buffers, is_buffer
from xloader.engine.guard.origins import (
    LIBRARIES,
    LRU_CACHE,
    ancestors_of,
    globals_of,
    is_library,
    is_opaque,
    is_own_function,
    members_of,
    own_bases,
    package_of_class,
    qualified_name_of,
)
from xloader.engine.guard.scopes import names_within
from xloader.engine.guard.seeding import reseeds
from xloader.engine.guard.suspects import hides_state, is_unsafe
from xloader.engine.guard.writes import may_write

# A function may hold a large model or table, of which only samples are read.
_MAX_READ, _MAX_FOUND, _MAX_ITEMS = 4000, 20_000, 100_000
_MAX_CHILDREN, _MAX_CONTAINER_ITEMS = 256, 50_000
_EFFORT_FOR_CODE = 10  # Code is read once, and none of it may be missed.

_SCALARS = {id(kind) for kind in (int, float, bool, complex, str, bytes, type(None))}
# The methods that run though no code names them. Libraries call the last ones.
_IMPLIED = {
    *("__call__", "__contains__", "__enter__", "__exit__", "__get__", "__getattr__", "__getitem__", "__iter__"),
    *("__len__", "__missing__", "__next__", "__setitem__", "call", "forward", "predict", "transform"),
}

GENERATORS = "the random generators"  # A suspect, if a function seeds any.


class Snapshot:
    """The checksums of what `function` reaches through closures, globals, defaults, attributes and containers.

    Of the user's classes and modules, it reaches the members that some code names. `suspects` has the state that may
    be scratch even if its checksum stays the same.
    """

    def __init__(
        self, function: object, *, reads_memory: bool = True, reads_code: bool = False, finds_seeding: bool = False
    ) -> None:
        """Unless it `reads_memory`, arrays are only listed, so another thread may be resizing them."""
        self.checksums: dict[Hashable, Hashable] = {}
        self.buffers = Buffers()
        self.suspects: set[Hashable] = set()
        self._reads_memory, self._reads_code = reads_memory, reads_code
        self._items_left, self._children = _MAX_ITEMS, 0
        self._sampled: set[Hashable] = set()
        self._idle: set[Hashable] = set()  # The names of imports, and those that are not bound.
        self._names, self._suspect_kinds = set(_IMPLIED), dict[int, bool]()
        self._reach, self._namespaces = Reach(), dict[int, Mapping[str, Any]]()
        is_whole = self._walk(function, _EFFORT_FOR_CODE if reads_code else 1)
        self.checksums |= self.buffers.checksums
        self._sampled |= self.buffers.sampled
        self.suspects |= {GENERATORS} if finds_seeding and reseeds(self._reach) else set()
        if reads_code and not self.suspects and (not is_whole or may_write(self._reach)):
            self.suspects = self.reached | {id(function)}
        del self._reach, self._namespaces

    @property
    def reached(self) -> set[Hashable]:
        """The state that a call might write to."""
        return (self.checksums.keys() - self._idle) | self.suspects

    def changes_since(self, earlier: "Snapshot") -> set[Hashable]:
        """An object that has come or gone shows in the checksum of its holder."""
        comparable = (self.checksums.keys() & earlier.checksums.keys()) - (self._sampled ^ earlier._sampled)
        return {key for key in comparable if self.checksums[key] != earlier.checksums[key]}

    def _walk(self, function: object, effort: int) -> bool:
        """Tells whether it came to the end.

        The children of an object split its share of the effort, so that a table does not crowd out its siblings.
        """
        found, queue = {id(function): function}, [(1, 0, function)]
        for _ in range(effort * _MAX_READ):
            if not queue or len(found) > effort * _MAX_FOUND or self._children > effort * _MAX_ITEMS:
                break
            one_in, _, value = heappop(queue)
            self._reach.objects.append(value)
            try:
                children = [*self._read_kind(value), *self._read(value)]
            except Exception:  # Another thread may be changing it.
                self.suspects.add(id(value))
                continue
            new = {id(each): each for each in children if id(type(each)) not in _SCALARS}
            # Code is read before data, of which there may be no end.
            for key in (keys := [key for key in new if key not in found]):
                share = 1 if is_own_function(new[key]) else one_in * len(keys)
                heappush(queue, (share, len(found), found.setdefault(key, new[key])))
        return not queue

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
            own = own_bases(value)
            self._reach.named_classes |= set(map(qualified_name_of, own))
            return [*self._read_class(value), *(members_of(base).get(name) for base in own for name in CONSTRUCTORS)]
        if is_buffer(kind):
            self.buffers.checksums[id(value)] = None
            with suppress(Exception):  # Some tensors have no memory to read.
                return self.buffers.read(value) if self._reads_memory else []
            return []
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
        layers = attributes.get("_modules")  # Of a torch module.
        self._note_attributes(attributes | (layers if type(layers) is dict or type(layers) is OrderedDict else {}))
        children = [each for each in gc.get_referents(value) if each is not kind]
        return self._note(value, children, dict.keys(value) if issubclass(kind, dict) else ())

    def _read_class(self, kind: type) -> list[object]:
        """A library may call any method that overrides one of its own."""
        inherited = [members_of(base) for base in ancestors_of(kind) if package_of_class(base) in LIBRARIES]
        members: list[object] = []
        for base in own_bases(kind):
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
        return self._read_members(key, members, (name for name in named if name not in CONSTRUCTORS))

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
        names = names_within(function.__code__)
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
        if not self._reads_code:
            return items[:_MAX_CHILDREN]
        unlike = {id(each if type(each) is FunctionType else type(each)): each for each in items}
        return [*items[:_MAX_CHILDREN], *unlike.values()]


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
