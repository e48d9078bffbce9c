"""Pins a batch and copies it to a device, off the training thread where the device allows that."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch

from xloader.errors import UsageError
from xloader.facades.torch.tensors import jagged_tensor

Device = torch.device | str | int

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

    def start(self) -> "DeviceCopier":
        """The copier for one pass. Call it on the consumer's thread: the current device is a setting of each thread."""
        target = self.device
        if target is not None and target.type in _WITH_STREAMS:
            return _StreamCopier(target)
        if target is not None and target.type != "cpu":
            return _SynchronousCopier(target)
        kinds = (kind for kind in _WITH_STREAMS if self.pin_memory and getattr(torch, kind).is_available())
        return _PinningCopier(torch.device(kind)) if (kind := next(kinds, None)) else DeviceCopier()


class DeviceCopier:
    """Moves batches, by `send` on a pool's thread and `receive` on the consumer's. This one leaves them in place."""

    def send(self, batch: Any) -> Any:
        return batch

    def receive(self, sent: Any) -> Any:
        return sent


class _SynchronousCopier(DeviceCopier):
    """Moves on the consumer's thread: MPS aborts if two threads use it, and others have a current device for each."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def receive(self, sent: Any) -> Any:
        return _map_tensors(lambda tensor: tensor.to(self._device), sent)


class _PinningCopier(DeviceCopier):
    """Pins batches. torch's host allocator reuses a pinned buffer only after the copies from it have ended."""

    def __init__(self, device: torch.device) -> None:
        backend = getattr(torch, device.type)
        self._backend = backend
        self._device = torch.device(device.type, backend.current_device() if device.index is None else device.index)

    def send(self, batch: Any) -> Any:
        # A new thread's current device is the first, where every rank would then open a context.
        with self._backend.device(self._device):
            return _map_tensors(torch.Tensor.pin_memory, batch)


class _PendingCopy(NamedTuple):
    batch: Any
    copies: list[torch.Tensor]
    copied: Any


class _StreamCopier(_PinningCopier):
    """Copies on a side stream, which the consumer's stream waits for."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = _side_stream(self._device)

    def send(self, batch: Any) -> _PendingCopy:
        copies = []

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            copies.append(tensor.pin_memory().to(self._device, non_blocking=True))
            return copies[-1]

        with self._backend.device(self._device), self._backend.stream(self._stream):
            moved = _map_tensors(copy, batch)
            return _PendingCopy(moved, copies, self._stream.record_event())

    def receive(self, sent: _PendingCopy) -> Any:
        stream = self._backend.current_stream(self._device)
        stream.wait_event(sent.copied)
        # The memory is the side stream's, which would otherwise reuse it while the consumer's kernels still read it.
        for tensor in sent.copies:
            tensor.record_stream(stream)
        return sent.batch


@cache
def _side_stream(device: torch.device) -> Any:
    """One for all loops: torch reuses device memory only on its own stream, so each new one would strand some."""
    return getattr(torch, device.type).Stream(device)


def _map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _map_tensors(function, child) for name, child in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_tensors(function, child) for child in value)
    if not isinstance(value, torch.Tensor):
        return value
    if not value.is_nested:
        return function(value)
    # In parts, because a nested tensor's own `to` waits for the copy of its offsets.
    nested: Any = value
    lengths = nested.offsets().diff().cpu().numpy()
    return jagged_tensor(function(nested.values()), function(nested.offsets()), lengths)
