"""Tells which of its arguments a function may write to, where there is no code of the user's to read."""

import inspect
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile
from types import FunctionType
from typing import Any

import numpy as np

from xloader.engine.guard.origins import LIBRARIES, is_own_function, package, routine_name

OUTPUT_NAMES = {"dst", "out", "output"}
# Native functions start their docstrings so. OpenCV names the arguments that it writes to after the arrow.
_HEADLINE = re.compile(r"\s*[\w.]+\((?P<parameters>.*)\)(?: -> (?P<results>.*))?")
_LINE_BREAK = re.compile(r"(?<=[(,])\s*\n\s*|\n\s*(?=\))")  # Among parameters.
_GROUP = re.compile(r"\([^()]*\)")


def written_arguments(function: Any, arguments: int, keywords: Collection[str | None] = ()) -> list[int | str | None]:
    """Their places or keywords. An extension that is not one of the `LIBRARIES` may write to any."""
    if type(function) is np.ufunc:
        return list(range(function.nin, arguments))
    if not routine_name(function) or is_own_function(getattr(function, "__func__", function)):
        return []
    if type(function) is not FunctionType and function.__module__ and package(function.__module__) not in LIBRARIES:
        return [*range(arguments), *keywords]
    parameters, results = _described(function)
    places = [place for place, name in enumerate(parameters[:arguments]) if name in OUTPUT_NAMES | results]
    return [*places, *(name for name in keywords if name in results)]


def _described(function: Any) -> tuple[list[str], set[str]]:
    with suppress(ValueError, TypeError):
        given = inspect.signature(function).parameters.values()
        return [each.name for each in given if each.kind <= each.POSITIONAL_OR_KEYWORD], set()
    if not (headline := _HEADLINE.match(_LINE_BREAK.sub("", function.__doc__ or ""))):
        return [], set()
    parameters = _GROUP.sub("_", headline["parameters"]).split(",")
    names = [each.partition("=")[0].strip(" []") for each in parameters]
    positional = takewhile(lambda name: not name.startswith("*"), names)
    return [name for name in positional if name != "/"], set(re.findall(r"\w+", headline["results"] or ""))
