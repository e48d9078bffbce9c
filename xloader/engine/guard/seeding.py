"""Tells whether a map sets the state of a generator that it has not made, as to crop an image and its mask alike."""

import ast

from xloader.engine.guard.aliases import Reach
from xloader.engine.guard.origins import is_own_function, routine_name
from xloader.engine.guard.scopes import Scope, last_name, names_within

_RESEEDERS = {
    *("manual_seed", "seed", "seed_everything", "set_random_seed", "set_rng_state", "set_seed", "set_state"),
    "setstate",
}
_CONSTRUCTORS = {"Generator", "Random", "RandomState", "default_rng"}


def reseeds(reach: Reach) -> bool:
    return any(_reseeds(Scope(each)) for each in reach.objects if is_own_function(each))


def _reseeds(scope: Scope) -> bool:
    names = _RESEEDERS | {name for name, value in scope.outer.items() if routine_name(value) in _RESEEDERS}
    used = {*scope.outer, *names_within(scope.function.__code__)}
    if used.isdisjoint({*names, "bit_generator"}):
        return False
    made: set[str] = set()
    for node in scope.nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if _is_new(value, made):
                made.add(name)
    return not scope.nodes or any(_sets_state(node, names, made) for node in scope.nodes)


def _sets_state(node: ast.AST, names: set[str], made: set[str]) -> bool:
    match node:
        case ast.Call(ast.Attribute(generator, name)):
            return name in _RESEEDERS and not _is_new(generator, made)
        case ast.Call(ast.Name(name)):
            return name in names
        case ast.Attribute(ast.Attribute(generator, "bit_generator"), "state", ast.Store()):
            return not _is_new(generator, made)
    return False


def _is_new(generator: ast.expr | None, made: set[str]) -> bool:
    if isinstance(generator, ast.Call):
        return last_name(generator.func) in _CONSTRUCTORS
    return isinstance(generator, ast.Name) and generator.id in made
