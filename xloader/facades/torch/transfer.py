"""Pins batches and copies them to a device, off the training thread where the device allows that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xloader.columns.batches import each_step
from xloader.columns.values import Batch
from xloader.errors import UsageError
from xloader.facades.torch.tensors import placed_step_tensors, step_tensors, to_torch

Device = torch.device | str | int
Steps = Iterator[dict[str, Any]]
# Is called on a pool's thread, with a bundle's columns and steps. The consumer's thread takes its batches.
Sender = Callable[[Batch, int], Steps]

# The devices whose copies can run beside the training step.
_WITH_STREAMS = ("cuda", "xpu")


@dataclass(frozen=True)
class Transfer:
    """Where batches are to go. Making one starts no device, so a trainer may still fork, or choose the device."""

    pin_memory: bool = False
    device: torch.device | None = None

    @classmethod
    def of(cls, pin_memory: bool, device: Device | None) -> "Transfer":
        try:
            target = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device={device!r} names no device of this machine: {error}") from None
        if target is not None and target.type in _WITH_STREAMS:
            count = getattr(torch, target.type).device_count()
            if (target.index or 0) >= count:
                raise UsageError(
                    f"device={device!r} is not available: torch finds {count} {target.type} devices. "
                    "Name one that is there, or leave device= out."
                )
        return cls(bool(pin_memory), target)

    def start(self) -> Sender:
        """The sender for one pass. Call it on the consumer's thread: the current device is a setting of each thread."""
        target = self.device
        if target is not None and target.type in _WITH_STREAMS:
            device = _with_index(target)
            return partial(_copy_ahead, device, _side_stream(device))
        if target is not None and target.type != "cpu":
            return partial(_copy_when_taken, target)
        kinds = (kind for kind in _WITH_STREAMS if self.pin_memory and getattr(torch, kind).is_available())
        return partial(_pin, _with_index(torch.device(kind))) if (kind := next(kinds, None)) else step_tensors


def _with_index(device: torch.device) -> torch.device:
    return torch.device(device.type, _backend(device).current_device()) if device.index is None else device


def _backend(device: torch.device) -> Any:
    return getattr(torch, device.type)


@cache
def _side_stream(device: torch.device) -> Any:
    """One for all loops: torch reuses device memory only on its own stream, so each new one would strand some."""
    return _backend(device).Stream(device)


def _copy_when_taken(device: torch.device, columns: Batch, steps: int) -> Steps:
    """Copies on the consumer's thread: MPS aborts if two threads use it, and others keep a device for each thread."""
    return (to_torch(batch, lambda array: torch.from_numpy(array).to(device)) for batch in each_step(columns, steps))


def _pin(device: torch.device, columns: Batch, steps: int) -> Steps:
    # A new thread's current device is the first, where every rank would then open a context.
    with _backend(device).device(device):
        return placed_step_tensors(columns, steps, _pinned)


def _pinned(array: NDArray[Any]) -> torch.Tensor:
    """A copy in pinned memory, which torch's host allocator reuses only after the copies from it have ended."""
    pinned = torch.empty_like(torch.from_numpy(array), pin_memory=True)
    np.copyto(pinned.numpy(), array)  # torch's own copy would start a team of threads for each of ours.
    return pinned


def _copy_ahead(device: torch.device, side_stream: Any, columns: Batch, steps: int) -> Steps:
    copies = []

    def copy(array: NDArray[Any]) -> torch.Tensor:
        copies.append(_pinned(array).to(device, non_blocking=True))
        return copies[-1]

    with _backend(device).device(device), _backend(device).stream(side_stream):
        batches = placed_step_tensors(columns, steps, copy)
        # A finished copy is good on any stream, and holds no pinned memory.
        side_stream.record_event().synchronize()
    return _lend(device, batches, copies)


def _lend(device: torch.device, batches: Steps, copies: list[torch.Tensor]) -> Steps:
    """Marks the copies as in use by the consumer's stream, or the side stream would reuse them under its kernels."""
    borrowers = []
    for batch in batches:
        if (stream := _backend(device).current_stream(device)) not in borrowers:
            borrowers.append(stream)
            for tensor in copies:
                tensor.record_stream(stream)
        yield batch
