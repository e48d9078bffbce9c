"""Works out which expressions in a map's code may stand for state that its calls share.

Each has a *distance*: how many times one must index into its value to get to shared state. So a global list is at 0,
and a new list of its items at 1. A variable has the least distance of all that is ever assigned to it, and a call of
something unknown may be a call of any function. Both err towards shared.
"""

import ast
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from xloader.engine.guard.origins import (
    ancestors_of,
    globals_of,
    holds_only_values,
    is_library,
    is_own_function,
    is_stateless,
    may_return_kept,
    members_of,
)
from xloader.engine.guard.scopes import DEFINITIONS, Scope, last_name

SHARED, OWN = 0, 4
CONSTRUCTORS = ("__init__", "__post_init__")
ANY = "*"  # For a function, a parameter or a key that is not known.

_SCALAR_ATTRIBUTES = {"device", "dtype", "ndim", "shape", "size"}
_NEW_VALUES = {
    *("arange", "array", "astype", "cat", "clip", "clone", "concatenate", "deepcopy", "dot", "einsum", "empty"),
    *("empty_like", "exp", "float64", "full", "full_like", "index", "int", "isin", "join", "len", "linspace", "log"),
    *("matmul", "mean", "merge", "new_zeros", "normal", "ones", "ones_like", "pad", "range", "repeat", "reset_index"),
    *("round", "searchsorted", "sqrt", "stack", "str", "sum", "take", "tensor", "tile", "tolist", "uniform", "where"),
    *("zeros", "zeros_like"),
}
_NEW_CONTAINERS = {"copy", "dict", "list", "set", "sorted", "tuple"}
_GETTERS = {"choice", "get", "getattr", "next", "pop", "popleft", "setdefault"}
_COMBINERS = {"chain", "dict", "filter", "get", "map", "partial", "setdefault", "zip"}  # They keep any argument.
_BUILT_IN_METHODS = {"numpy", *(name for kind in (dict, list, set, deque, np.ndarray) for name in dir(kind))}
_ADDERS = {"add", "append", "appendleft", "insert", "setdefault"}


@dataclass
class Reach:
    """What a map can get at: `objects`, of which it is the first, and the values of their `attributes` by name."""

    objects: list[Any] = field(default_factory=list)
    attributes: dict[str, list[Any]] = field(default_factory=dict)
    named_classes: set[str] = field(default_factory=set)
    classes_with_objects: set[str] = field(default_factory=set)


class Aliases:
    """Call `follow` for each scope until `has_changed` stays false."""

    def __init__(self, reach: Reach) -> None:
        self._reach, self.has_changed = reach, True
        self._distances: dict[Hashable, int] = {}
        self._given: set[str] = set()  # The functions that are passed something shared.
        self._is_stateless: dict[str, bool] = {}
        self._holds_only_values: dict[int, bool] = {}
        self._has_defaultdict = any(issubclass(type(each), defaultdict) for each in reach.objects)
        self._entry, self._partly_applied = _functions_of(reach.objects[0]), set[str]()
        for each in reach.objects:
            if type(each) is partial:
                name = functions[-1].__code__.co_name if (functions := _functions_of(each)) else ANY
                self._partly_applied |= {name} if each.args else set()
                for slot, value in [*enumerate(each.args), *each.keywords.items()]:
                    self._pass([name], slot, _distance_of(value))
            elif may_return_kept(each):
                self._lower(("result", ANY), SHARED)

    def is_exposed(self, scope: Scope) -> bool:
        """Whether anything shared can get into the function."""
        function = scope.function
        held = [*scope.outer.values(), *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        is_given = not self._given.isdisjoint({scope.name, ANY}) or bool({"self", "cls"} & {*_parameters(function)})
        return is_given or bool(scope.rebound) or scope.imports_own_code or not all(map(is_stateless, held))

    def follow(self, scope: Scope) -> None:
        distance, assign = partial(self.distance, scope), partial(self._assign, scope)
        function = scope.function
        defaults = zip(reversed(_parameters(function)), reversed(function.__defaults__ or ()), strict=False)
        for name, value in [*defaults, *(function.__kwdefaults__ or {}).items()]:
            self._lower((scope, name), _distance_of(value))
        for node in scope.nodes:
            if isinstance(node, DEFINITIONS):
                self._take_arguments(scope, node)
            if isinstance(node, ast.Assign):
                for target in node.targets:
                    self._assign_value(scope, target, node.value)
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
                assign(node.target, distance(node.value))
            elif isinstance(node, ast.For | ast.comprehension):
                assign(node.target, self._item(scope, node.iter))
            elif isinstance(node, ast.withitem) and node.optional_vars:
                assign(node.optional_vars, distance(node.context_expr))
            elif isinstance(node, ast.Call):
                self._follow_call(scope, node)
            elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom | ast.Lambda):
                value = node.body if isinstance(node, ast.Lambda) else node.value
                for name in (scope.name, ANY):
                    self._lower(("result", name), distance(value))

    def distance(self, scope: Scope, node: ast.AST | None) -> int:
        distance = partial(self.distance, scope)
        match node:
            case ast.Name(id=name):
                return min(self._variable(scope, name), _outer(self._get((scope, name, ANY))))
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str(key))):  # A batch's column.
                item = self._item(scope, node.value) if name in scope.outer else _inner(self._get((scope, name)))
                return min(item, self._get((scope, name, key)))
            case ast.Subscript(value=value, slice=index):
                return distance(value) if isinstance(index, ast.Slice) else self._item(scope, value)
            case ast.Attribute(value=value, attr=name):
                return OWN if name in _SCALAR_ATTRIBUTES or self._holds_no_state(name) else _inner(distance(value))
            case ast.Starred(value=value):
                return _inner(distance(value))
            case ast.NamedExpr(value=value):
                return distance(value)
            case ast.IfExp(body=one, orelse=other):
                return min(distance(one), distance(other))
            case ast.BoolOp(values=values):
                return min(map(distance, values))
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Dict(values=items):
                return _outer(min(map(distance, items), default=OWN))
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.DictComp(value=item):
                return _outer(distance(item))
            case ast.BinOp(left=left, right=right):
                joined = [each for each in (left, right) if self._is_container(scope, each)]
                return max(1, min(map(distance, joined), default=OWN))
            case ast.Call():
                return self._result(scope, node)
        return OWN

    def values(self, scope: Scope, node: ast.expr) -> list[Any]:
        """The objects that `node` may stand for now, if they are known."""
        if isinstance(node, ast.Name):
            return [scope.outer[node.id]] if node.id in scope.outer else []
        if not isinstance(node, ast.Attribute):
            return []
        if modules := [each for each in self.values(scope, node.value) if is_library(each)]:
            return [globals_of(module).get(node.attr, module) for module in modules]
        return self._reach.attributes.get(node.attr, [])

    def receiver(self, scope: Scope, call: ast.Call) -> ast.expr | None:
        """The object whose method is called. `None` for a function, also of a library's module."""
        if not isinstance(call.func, ast.Attribute) or any(map(is_library, self.values(scope, call.func.value))):
            return None
        return call.func.value

    def callees(self, scope: Scope, call: ast.Call) -> set[str]:
        """The names of the user's functions that `call` may run. Decorators are taken to hand their arguments on."""
        if isinstance(call.func, ast.Attribute) and not self.receiver(scope, call):
            return set()
        known = self.values(scope, call.func)
        if not known and not isinstance(call.func, ast.Attribute):
            return {ANY}
        return {
            _functions_of(each)[-1].__code__.co_name if is_own_function(each) else ANY
            for each in known
            if not is_stateless(each)
        }

    def may_be_built_in(self, scope: Scope, call: ast.Call) -> bool:
        """Whether it may call a method that is not the user's. Methods are known only by their names."""
        if not (receiver := self.receiver(scope, call)):
            return False
        is_ambiguous = last_name(call.func) in _BUILT_IN_METHODS and last_name(receiver) != "self"
        return is_ambiguous or not self.callees(scope, call)

    def may_be_defaultdict(self, scope: Scope, node: ast.expr) -> bool:
        known = self.values(scope, node)
        return any(issubclass(type(each), defaultdict) for each in known) if known else self._has_defaultdict

    def _result(self, scope: Scope, call: ast.Call) -> int:
        name, callees, known = last_name(call.func), self.callees(scope, call), self.values(scope, call.func)
        wrappers = (each.__code__.co_name for each in known if is_own_function(each))
        returned = min((self._get(("result", callee)) for callee in [*callees, *wrappers]), default=OWN)
        if callees and any(issubclass(type(each), type) for each in known):
            return _outer(min((self.distance(scope, each) for each in _arguments(call)), default=OWN))
        receiver = self.receiver(scope, call) if self.may_be_built_in(scope, call) else None
        is_new = name in _NEW_VALUES and all(each.arg != "copy" for each in call.keywords)
        if is_new or (callees and ANY not in callees and not receiver):
            return returned
        # A library gives views only of its first argument.
        sources = [receiver] if receiver else [*call.args[:1], *(k.value for k in call.keywords if k.arg == "buffer")]
        if name == "copy" and {type(value) for each in sources for value in self.values(scope, each)} == {np.ndarray}:
            return returned
        distances = [(self._item if name in _GETTERS else self.distance)(scope, each) for each in sources]
        if name in _COMBINERS and not (name == "map" and receiver):
            distances += [self.distance(scope, each) for each in _arguments(call) if each not in sources]
        source = min(distances, default=OWN)
        return min(returned, max(source, 1) if name in _NEW_CONTAINERS else source)

    def _item(self, scope: Scope, container: ast.expr) -> int:
        known = self.values(scope, container)
        judged = self._holds_only_values
        judged |= {id(each): holds_only_values(each) for each in known if id(each) not in judged}
        return OWN if known and all(judged[id(each)] for each in known) else _inner(self.distance(scope, container))

    def _is_container(self, scope: Scope, node: ast.expr) -> bool:
        is_known = any(issubclass(type(each), list | tuple | dict) for each in self.values(scope, node))
        return is_known or isinstance(node, ast.List | ast.Tuple | ast.Dict | ast.BinOp)

    def _follow_call(self, scope: Scope, call: ast.Call) -> None:
        name, callees = last_name(call.func), self.callees(scope, call)
        distances = [self.distance(scope, each) for each in _arguments(call)]
        if min(distances, default=OWN) == OWN:
            return
        receiver = self.receiver(scope, call)
        is_unbound = receiver and any(issubclass(type(each), type) for each in self.values(scope, receiver))
        slots = [ANY if isinstance(each, ast.Starred) else at for at, each in enumerate(call.args)]
        for slot, distance in zip([*slots, *(each.arg or ANY for each in call.keywords)], distances, strict=True):
            self._pass(callees, slot, distance)
            if is_unbound and type(slot) is int:
                self._pass(callees, slot - 1, distance)
        given = {node: list(filter(is_own_function, self.values(scope, node))) for node in _arguments(call)}
        functions = [each for own in given.values() for each in own]
        if functions or any(isinstance(each, ast.Lambda) for each in given):  # As in `map(fill, rows)`.
            data = [self.distance(scope, node) for node, own in given.items() if not own]
            called_back = {each.__code__.co_name for each in functions} | {"<lambda>"}
            self._pass(called_back, ANY, _inner(min(data, default=OWN)))
        if receiver and name in {*_ADDERS, "extend", "update"}:
            self._assign(scope, receiver, _outer(distances[-1]) if name in _ADDERS else max(min(distances), 1))

    def _take_arguments(self, scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        function, given = "<lambda>" if isinstance(node, ast.Lambda) else node.name, node.args
        names = [each.arg for each in [*given.posonlyargs, *given.args]]
        if names[:1] in (["self"], ["cls"]):
            owner = scope.function.__qualname__.rpartition(".")[0]
            is_new = owner in self._reach.named_classes and owner not in self._reach.classes_with_objects
            is_new |= function in CONSTRUCTORS
            self._lower((scope, names[0]), 1 if is_new and names[0] == "self" else SHARED)
            del names[0]
        # Only the loader calls the map itself.
        callers = [function] if scope.function in self._entry and function == scope.name else [function, ANY]
        is_shifted = not self._partly_applied.isdisjoint(callers)
        for at, name in enumerate([*names, *(each.arg for each in given.kwonlyargs)]):
            passed = [self._get(("argument", each, slot)) for each in callers for slot in (at, name, ANY)]
            passed += [self._get(("arguments", ANY))] if is_shifted and ANY in callers else []
            self._lower((scope, name), min(passed))
        for rest in filter(None, [given.vararg, given.kwarg]):
            self._lower((scope, rest.arg), _outer(min(self._get(("arguments", each)) for each in callers)))

    def _pass(self, callees: Iterable[str], slot: Hashable, distance: int) -> None:
        for callee in callees if distance < OWN else ():
            self._given.add(callee)
            self._lower(("argument", callee, slot), distance)
            self._lower(("arguments", callee), distance)

    def _assign_value(self, scope: Scope, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            for pair in zip(target.elts, value.elts, strict=True):
                self._assign_value(scope, *pair)
        elif isinstance(target, ast.Tuple):
            for item in target.elts:
                self._assign(scope, item, self._item(scope, value))
        else:
            self._assign(scope, target, self.distance(scope, value))

    def _assign(self, scope: Scope, target: ast.expr, distance: int) -> None:
        match target:
            case ast.Name(id=name):
                self._lower((scope, name), distance)
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str(key))):
                self._lower((scope, name, key), distance)
                self._lower((scope, name, ANY), distance)
            case ast.Subscript(value=holder) | ast.Attribute(value=holder):
                self._assign(scope, holder, _outer(distance))
            case ast.Tuple(elts=items) | ast.List(elts=items):
                for item in items:
                    self._assign(scope, item, _inner(distance))

    def _variable(self, scope: Scope, name: str) -> int:
        return _distance_of(scope.outer[name]) if name in scope.outer else self._get((scope, name))

    def _holds_no_state(self, attribute: str) -> bool:
        if attribute not in self._is_stateless:
            self._is_stateless[attribute] = all(map(is_stateless, self._reach.attributes.get(attribute, [None])))
        return self._is_stateless[attribute]

    def _get(self, key: Hashable) -> int:
        return self._distances.get(key, OWN)

    def _lower(self, key: Hashable, distance: int) -> None:
        if distance < self._get(key):
            self._distances[key], self.has_changed = distance, True


def _functions_of(value: Any) -> list[FunctionType]:
    """The user's function that a call of `value` runs, if that is plain, and then those that it decorates."""
    if type(value) is partial:
        return _functions_of(value.func)
    if type(value) is MethodType:
        return _functions_of(value.__func__)
    if type(value) is not FunctionType:
        methods = (members_of(base).get("__call__") for base in ancestors_of(type(value)))
        value = next((each for each in methods if each is not None), None)
    functions: list[FunctionType] = []
    while type(value) is FunctionType and value not in functions:
        functions.append(value)
        value = vars(value).get("__wrapped__")
    return list(filter(is_own_function, functions))


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]


def _parameters(function: FunctionType) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _distance_of(value: object) -> int:
    return OWN if is_stateless(value) else SHARED


def _inner(distance: int) -> int:
    return distance if distance == OWN else max(distance - 1, SHARED)


def _outer(distance: int) -> int:
    return distance if distance == OWN else min(distance + 1, OWN - 1)
