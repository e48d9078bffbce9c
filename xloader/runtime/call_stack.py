"""Tells which trainer is calling.

Trainers make the same call and mean different things by it, and pass nothing that tells them apart. Where a wrong
guess would drop or repeat rows, the call stack is the only witness.
"""

import sys
import traceback
from types import FrameType
from typing import Any


def caller(module: str, *functions: str) -> dict[str, Any] | None:
    """The variables of the nearest running function with one of these names, in a module whose name ends so."""
    frame = _find(sys._getframe(1), module, functions)
    return frame and frame.f_locals


def is_running(module: str, *functions: str) -> bool:
    """As `caller`, on any thread: tf.data calls back on threads of its own."""
    return any(_find(top, module, functions) for top in sys._current_frames().values())


def _find(top: FrameType, module: str, functions: tuple[str, ...]) -> FrameType | None:
    for frame, _ in traceback.walk_stack(top):
        if frame.f_code.co_name in functions and frame.f_globals.get("__name__", "").endswith(module):
            return frame
    return None
