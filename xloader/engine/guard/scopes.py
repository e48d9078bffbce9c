"""A function as its text: its syntax, and the objects that its outer names stand for. None of it is run."""

import ast
import builtins
import dis
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType

from xloader.engine.guard.origins import LIBRARIES, package
from xloader.utils.properties import cached_property

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_WRITING_OPERATIONS = ("BINARY_OP", "DELETE", "INPLACE", "POP_TOP", "STORE")

_Place = tuple[int, str]  # The first line and the name that a function's code has.


class Scope:
    """The functions that are nested in `function` count as part of it."""

    def __init__(self, function: FunctionType) -> None:
        self.function, self.name = function, function.__code__.co_name
        self.outer: dict[str, object] = {}
        self.rebound: set[str] = set()  # The outer names that it assigns to.
        self.imports_own_code = False
        for code in codes_within(function.__code__):
            for operation, name in _named_operations(code):
                if operation.endswith("GLOBAL"):
                    self.outer[name] = function.__globals__.get(name, vars(builtins).get(name))
                self.imports_own_code |= operation == "IMPORT_NAME" and package(name) not in LIBRARIES
                is_free = name in function.__code__.co_freevars
                if operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and is_free):
                    self.rebound.add(name)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self.outer[name] = None
            with suppress(ValueError):  # It is not bound yet.
                self.outer[name] = cell.cell_contents

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """Empty if there is no source, or it has been edited since.

        Lambdas on one line cannot be told apart, so each has the nodes of all.
        """
        code = self.function.__code__
        definitions, compiled = _definitions("".join(linecache.getlines(code.co_filename)), code.co_filename)
        place = code.co_firstlineno, self.name
        if not any(each == code or _outline(each) == _outline(code) for each in compiled.get(place, ())):
            return []
        nodes = [node for each in definitions.get(place, ()) for node in ast.walk(each)]
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._note_import(node)
        return nodes

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        """Any library stands for another. `None` stands for anything."""
        for alias in node.names:
            module = alias.name if isinstance(node, ast.Import) else None if node.level else node.module
            self.outer[alias.asname or alias.name.partition(".")[0]] = sys if package(module) in LIBRARIES else None


def codes_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_within(constant)


def names_within(code: CodeType) -> list[str]:
    """The globals and attributes that it names, each once."""
    return list(dict.fromkeys(name for each in codes_within(code) for name in each.co_names))


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


@lru_cache(4096)
def _named_operations(code: CodeType) -> set[tuple[str, str]]:
    return {(each.opname, each.argval) for each in dis.get_instructions(code) if type(each.argval) is str}


def _outline(code: CodeType) -> list[object]:
    """What it names and writes. A notebook compiles calls otherwise than a file does."""
    outline: list[object] = []
    for inner in codes_within(code):
        outline += [each for each in inner.co_consts if type(each) is tuple]  # The keywords of calls are among these.
        for each in dis.get_instructions(inner):
            outline += [each.argval] if type(each.argval) is str else []
            outline += [(each.opname, each.arg)] if each.opname.startswith(_WRITING_OPERATIONS) else []
    return outline


@lru_cache(32)
def _definitions(source: str, file: str) -> tuple[dict[_Place, list[ast.AST]], dict[_Place, list[CodeType]]]:
    """The syntax and the code of its functions."""
    found, compiled = defaultdict[_Place, list[ast.AST]](list), defaultdict[_Place, list[CodeType]](list)
    with suppress(Exception):  # A notebook's cell need not be Python.
        for node in ast.walk(tree := ast.parse(source, file)):
            if isinstance(node, ast.Lambda):
                found[node.lineno, "<lambda>"].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found[min(each.lineno for each in [node, *node.decorator_list]), node.name].append(node)
        for code in codes_within(compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)):
            compiled[code.co_firstlineno, code.co_name].append(code)
    return found, compiled
