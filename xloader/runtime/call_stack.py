"""Looks up the call stack by package and by class, never by the name of a function.

Trainers make the same call and mean different things by it, and pass nothing that tells them apart. What also needs a
name from inside a framework is declared in `integrations/probes.py`.
"""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any


def is_in(frame: FrameType, *packages: str) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return any(module.startswith(f"{package}.") for package in packages)


def direct_caller(*through: str) -> FrameType:
    """The frame that called into xloader, itself or `through` these packages."""
    frame = sys._getframe(1)
    while frame.f_back and is_in(frame, "xloader", *through):
        frame = frame.f_back
    return frame


def frames_in(package: str, *, any_thread: bool = False) -> Iterator[FrameType]:
    """The running functions of a package, the innermost first. tf.data calls back on other threads than theirs."""
    if package in sys.modules:
        for top in sys._current_frames().values() if any_thread else [sys._getframe(1)]:
            yield from (frame for frame, _ in traceback.walk_stack(top) if is_in(frame, package))


def running_instance(package: str, class_name: str, *, any_thread: bool = False) -> Any:
    """The instance of one of a package's public classes that is in the middle of a method, or `None`."""
    for frame in frames_in(package, any_thread=any_thread):
        if isinstance(instance := frame.f_locals.get("self"), getattr(sys.modules[package], class_name)):
            return instance
    return None
