"""Reads a map's code for writes to shared state, which its first calls may not make, or may undo."""

import ast
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath

import numpy as np

from xloader.engine.guard.aliases import ANY, SHARED, Aliases, Reach
from xloader.engine.guard.origins import is_bound_to_state, is_own_function
from xloader.engine.guard.outputs import OUTPUT_NAMES, written_arguments
from xloader.engine.guard.scopes import Scope, last_name, names_within

# Any call whose result is dropped is made for its effect. These have one even if it is not.
_WRITING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "fit", "fit_transform", "insert"),
    *("partial_fit", "pop", "popitem", "popleft", "put", "remove", "setdefault", "update"),
}
_WRITING_FUNCTIONS = {"at", "copyto", "heappop", "heappush", "readinto", "recv_into", "setattr", "setitem", "shuffle"}
_REPORTS = {"debug", "error", "info", "print", "sleep", "warn", "warning"}
_FILE_WRITERS = {"imsave", "imwrite", "save", "savetxt", "savez", "to_csv", "to_parquet", "tofile", "write"}


def may_write(reach: Reach) -> bool:
    try:
        return _finds_write(reach)
    except RecursionError:
        return True


def _finds_write(reach: Reach) -> bool:
    aliases, scopes = Aliases(reach), [Scope(each) for each in reach.objects if is_own_function(each)]
    while aliases.has_changed:
        aliases.has_changed = False
        for scope in filter(aliases.is_exposed, scopes):
            aliases.follow(scope)
        scopes.reverse()  # Arguments flow one way, and results the other.
    exposed = [scope for scope in scopes if aliases.is_exposed(scope) or _names_a_file_writer(scope)]
    loading = {node for scope in exposed for node in _loading(aliases, scope)}
    loaders = {last_name(node.func) for node in loading if isinstance(node, ast.Call)}
    loaders -= {last_name(node) for scope in exposed for node in scope.nodes if node not in loading}
    return any(_has_write(aliases, scope, loading) for scope in exposed if scope.name not in loaders)


def _has_write(aliases: Aliases, scope: Scope, skipped: set[ast.AST]) -> bool:
    if not scope.nodes:  # It may do anything, unless it is what a dataclass generates.
        return scope.name != "__init__"
    distance = partial(aliases.distance, scope)
    dropped = {node.value for node in scope.nodes if isinstance(node, ast.Expr)}
    for node in (node for node in scope.nodes if node not in skipped):
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()) if node.id in scope.rebound:
                return True
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if distance(node.value) == SHARED:
                    return True
            case ast.AugAssign(target=ast.Name()) if distance(node.target) == SHARED:
                return True
            case ast.Subscript(value) if aliases.may_be_defaultdict(scope, value) and distance(value) == SHARED:
                return True
            case ast.Call():
                if _call_writes(aliases, scope, node, node in dropped) or _writes_one_file(aliases, scope, node):
                    return True
    return False


def _loading(aliases: Aliases, scope: Scope) -> Iterator[ast.AST]:
    """The code under `if model is None:`, once it has set `model`, and so will not run again."""
    for branch in scope.nodes:
        match branch:
            case ast.If(ast.Compare(tested, [ast.Is()], [ast.Constant(None)]), body):
                pass
            case ast.If(ast.UnaryOp(ast.Not(), ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))])), body):
                tested = ast.Attribute(owner, name)
            case _:
                continue
        nodes = [node for statement in body for node in ast.walk(statement)]
        called = [each for node in nodes if isinstance(node, ast.Call) for each in aliases.values(scope, node.func)]
        names = {name for each in called if is_own_function(each) for name in each.__code__.co_names}
        names |= {last_name(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
        if last_name(tested) in names and any(value is not None for value in aliases.values(scope, tested)):
            yield from nodes


def _names_a_file_writer(scope: Scope) -> bool:
    return not {"open", *_FILE_WRITERS}.isdisjoint(names_within(scope.function.__code__)) and bool(scope.nodes)


def _writes_one_file(aliases: Aliases, scope: Scope, call: ast.Call) -> bool:
    """As `image.save("temporary.jpg")` does, for every call the same."""
    match call:
        case ast.Call(ast.Name("open"), [path, ast.Constant(str(mode)), *_]) if "w" in mode:
            pass
        case ast.Call(function, [path, *_]) if last_name(function) in _FILE_WRITERS:
            pass
        case _:
            return False
    known = [path.value] if isinstance(path, ast.Constant) else aliases.values(scope, path)
    return any(issubclass(type(each), PurePath) or (type(each) is str and PurePath(each).suffix) for each in known)


def _call_writes(aliases: Aliases, scope: Scope, call: ast.Call, is_dropped: bool) -> bool:
    name, receiver, callees = last_name(call.func), aliases.receiver(scope, call), aliases.callees(scope, call)
    known = aliases.values(scope, call.func)
    written: list[ast.expr | None] = [each.value for each in call.keywords if each.arg in OUTPUT_NAMES]
    keywords = {each.arg: each.value for each in call.keywords}
    given: dict[int | str | None, ast.expr] = dict([*enumerate(call.args), *keywords.items()])
    if any(aliases.distance(scope, each) == SHARED for each in given.values()):
        written += [given[at] for function in known for at in written_arguments(function, len(call.args), keywords)]
        if receiver and name in vars(np.ndarray):  # A method takes what NumPy's function of its name does.
            places = written_arguments(vars(np).get(name), len(call.args) + 1)
            written += [each for place, each in enumerate([receiver, *call.args]) if place in places]
    if "inplace" in keywords:
        written += [receiver] if receiver else call.args[:1]
    if name in _WRITING_FUNCTIONS or (name == "next" and call.args and last_name(call.args[0])):
        written += call.args[:1]
    has_effect = is_dropped and name not in _REPORTS
    if aliases.may_be_built_in(scope, call):
        written += [receiver] if has_effect or name in _WRITING_METHODS or name.endswith("_") else []
    elif has_effect and (not callees or ANY in callees):  # The user's own functions are read by themselves.
        written += call.args
    if any(is_bound_to_state(each) and (has_effect or each.__name__ in _WRITING_METHODS) for each in known):
        return True
    return any(aliases.distance(scope, each) == SHARED for each in written)
