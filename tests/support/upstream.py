"""Makes an installed framework look like a release in which something has another name."""

import inspect
from types import FunctionType


class _OnlyOnInstances:
    """The framework's own calls still work, as they would after it had renamed them too."""

    def __init__(self, function):
        self.function = function

    def __get__(self, instance, owner=None):
        if instance is None:
            raise AttributeError(self.function.__name__)
        return self.function.__get__(instance, owner)


def renamed(function):
    """A copy that shows under another name on the call stack."""
    function = inspect.unwrap(function)
    code = function.__code__.replace(co_name="renamed")
    copy = FunctionType(code, function.__globals__, "renamed", function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def rename_method(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, _OnlyOnInstances(renamed(getattr(owner, name))))
