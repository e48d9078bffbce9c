"""Reads a map's code for writes to shared state, which its first calls may not make, or may undo."""

import ast
from functools import partial

import numpy as np

from xloader.engine.guard.aliases import ANY, SHARED, Aliases, Reach
from xloader.engine.guard.origins import is_bound_to_state, is_own_function
from xloader.engine.guard.scopes import Scope, codes_within, last_name

# Any call whose result is dropped is made for its effect. These have one even if it is not.
_WRITING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "fit", "fit_transform", "insert"),
    *("partial_fit", "pop", "popitem", "popleft", "put", "remove", "setdefault", "update"),
}
_WRITING_FUNCTIONS = {"copyto", "heappop", "heappush", "readinto", "recv_into", "setattr", "setitem", "shuffle"}
_OUTPUTS = {"dst", "out", "output"}
_REPORTS = {"debug", "error", "info", "print", "sleep", "warn", "warning"}
_RESEEDERS = {
    *("manual_seed", "seed", "seed_everything", "set_random_seed", "set_rng_state", "set_seed", "set_state"),
    "setstate",
}


def may_write(reach: Reach) -> bool:
    """Code that has no source, and can get at shared state, may do anything."""
    aliases, scopes = Aliases(reach), [Scope(each) for each in reach.objects if is_own_function(each)]
    while aliases.has_changed:
        aliases.has_changed = False
        for scope in filter(aliases.is_exposed, scopes):
            aliases.follow(scope)
            if not scope.nodes or _has_write(aliases, scope):
                return True
    return False


def reseeds(reach: Reach) -> bool:
    """Whether it sets the state of a generator that it has not made, as to crop an image and its mask alike."""
    for function in filter(is_own_function, reach.objects):
        codes = codes_within(function.__code__)
        if all(_RESEEDERS.isdisjoint(code.co_names + code.co_freevars) for code in codes):
            continue
        nodes = Scope(function).nodes
        calls = [node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)]
        made = {target.id for node in calls for target in node.targets if isinstance(target, ast.Name)}
        if not nodes or any(_seeds(node.func, made) for node in nodes if isinstance(node, ast.Call)):
            return True
    return False


def _seeds(function: ast.expr, made: set[str]) -> bool:
    match function:
        case ast.Attribute(value=ast.Call()):
            return False
        case ast.Attribute(value=ast.Name(id=generator)) if generator in made:
            return False
    return last_name(function) in _RESEEDERS


def _has_write(aliases: Aliases, scope: Scope) -> bool:
    distance = partial(aliases.distance, scope)
    loaded = {each for node in scope.nodes if isinstance(node, ast.If) for each in _loaded_once(aliases, scope, node)}
    dropped = {node.value for node in scope.nodes if isinstance(node, ast.Expr)}
    for node in scope.nodes:
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()) if node.id in scope.rebound and node not in loaded:
                return True
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if node not in loaded and distance(node.value) == SHARED:
                    return True
            case ast.AugAssign(target=ast.Name()) if distance(node.target) == SHARED:
                return True
            case ast.Call() if _call_writes(aliases, scope, node, node in dropped):
                return True
    return False


def _loaded_once(aliases: Aliases, scope: Scope, branch: ast.If) -> list[ast.expr]:
    """The targets in `if model is None: model = load()`, once a call has set them."""
    match branch.test:
        case ast.Compare(left=tested, ops=[ast.Is()], comparators=[ast.Constant(value=None)]):
            name = last_name(tested)
        case ast.UnaryOp(op=ast.Not(), operand=ast.Call(ast.Name("hasattr"), [_, ast.Constant(value=str(name))])):
            pass
        case _:
            return []
    targets = [target for each in branch.body if isinstance(each, ast.Assign) for target in each.targets]
    targets += [item for each in targets if isinstance(each, ast.Tuple) for item in each.elts]
    values = [value for each in targets if last_name(each) == name for value in aliases.values(scope, each)]
    return [each for each in targets if last_name(each)] if any(value is not None for value in values) else []


def _call_writes(aliases: Aliases, scope: Scope, call: ast.Call, is_dropped: bool) -> bool:
    name, receiver, callees = last_name(call.func), aliases.receiver(scope, call), aliases.callees(scope, call)
    known = aliases.values(scope, call.func)
    written: list[ast.expr | None] = [each.value for each in call.keywords if each.arg in _OUTPUTS]
    written += [each for function in known if type(function) is np.ufunc for each in call.args[function.nin :]]
    if any(each.arg == "inplace" for each in call.keywords):
        written += [receiver] if receiver else call.args[:1]
    if name in _WRITING_FUNCTIONS:
        written += call.args[:1]
    if not callees or ANY in callees:  # The user's own functions are read by themselves.
        has_effect = is_dropped and name not in _REPORTS
        if receiver and not callees:
            written += [receiver] if has_effect or name in _WRITING_METHODS or name.endswith("_") else []
        elif has_effect:
            written += call.args
        if any(map(is_bound_to_state, known)) and (has_effect or any(map(_is_writing_method, known))):
            return True
    return any(aliases.distance(scope, each) == SHARED for each in written)


def _is_writing_method(method: object) -> bool:
    return is_bound_to_state(method) and method.__name__ in _WRITING_METHODS  # type: ignore[attr-defined]
