"""Takes checksums of the arrays, tensors and other buffers that a map can reach. Of large ones it reads samples."""

import array
import io
import mmap
import sys
import zlib
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xloader.utils.properties import cached_property

_MAX_BYTES, _MAX_ARRAY_BYTES, _MAX_SAMPLE_BYTES = 16 << 20, 4 << 20, 64 << 10
_SAMPLE_ITEMS, _MAX_OBJECTS = 2048, 256
_BUFFERS = (np.ndarray, io.BytesIO, bytearray, memoryview, array.array, mmap.mmap)
_WRITEABLE = 0x400  # `flags.writeable` warns for broadcast arrays.


def is_buffer(kind: type) -> bool:
    return issubclass(kind, (*_BUFFERS, getattr(sys.modules.get("torch"), "Tensor", ())))


class Buffers:
    """`checksums` are by the id of each buffer."""

    def __init__(self) -> None:
        self.checksums: dict[Hashable, Hashable] = {}
        self.sampled: set[Hashable] = set()
        self._ranges: list[tuple[int, int]] = []
        self._bytes_left = _MAX_BYTES

    def hold_any(self, arrays: Iterable[NDArray[Any]]) -> bool:
        """Whether one of `arrays` lies in a buffer. All must have been read by now."""
        starts, stops = self._bounds
        for each in arrays if starts else ():
            if (after := bisect_right(starts, address := each.ctypes.data)) and address < stops[after - 1]:
                return True
        return False

    @cached_property
    def _bounds(self) -> tuple[list[int], list[int]]:
        ranges = sorted(self._ranges)
        return [start for start, _ in ranges], list(accumulate((stop for _, stop in ranges), max))

    def read(self, value: Any) -> list[object]:
        """Notes the checksum of `value`, and returns the objects that it holds."""
        kind = type(value)
        if issubclass(kind, np.ndarray):
            return self._read_array(id(value), np.atleast_1d(np.asarray(value)))
        if issubclass(kind, io.BytesIO):
            return self._read_buffer(value, io.BytesIO.getbuffer)
        if not issubclass(kind, _BUFFERS):
            return self._read_tensor(sys.modules["torch"], value)
        is_built_in = any(kind is each for each in _BUFFERS)  # A subclass may have a `__buffer__` of the user's.
        return self._read_buffer(value, memoryview) if is_built_in else []

    def _read_buffer(self, value: Any, view: Callable[[Any], memoryview]) -> list[object]:
        """A buffer cannot grow while it has a view, so no other thread may run before each view is gone."""
        shape, size, is_read_only = _at_once(value, view, attrgetter("shape", "nbytes", "readonly"))
        if is_read_only:
            return []
        cuts = self._cuts(id(value), shape[0], size)
        parts = [_at_once(value, view, itemgetter(cut), memoryview.tobytes) for cut in cuts]
        self.checksums[id(value)] = shape, *map(zlib.crc32, parts)
        place = _at_once(value, view, partial(np.frombuffer, dtype=np.uint8), attrgetter("__array_interface__"))
        self._ranges.append((place["data"][0], place["data"][0] + place["shape"][0]))
        return []

    def _cuts(self, key: int, items: int, size: int) -> tuple[slice, ...]:
        """The parts to read of so many `items`, which have `size` bytes in all."""
        if size <= min(_MAX_ARRAY_BYTES, self._bytes_left):
            self._bytes_left -= size
            return (slice(None),)
        self.sampled.add(key)
        return _samples(items, max(1, min(_SAMPLE_ITEMS, _MAX_SAMPLE_BYTES * items // size)))

    def _read_array(self, key: int, values: NDArray[Any]) -> list[object]:
        if not values.flags.num & _WRITEABLE:  # Spares the pages of a mapped table.
            return []
        if values.dtype.kind == "T":
            self.checksums[key] = hash(tuple(values[(slice(_MAX_OBJECTS),) * values.ndim].ravel().tolist()))
            return []
        whole = values.base if type(values.base) is np.ndarray else values
        self._ranges.append((whole.ctypes.data, whole.ctypes.data + whole.nbytes))
        cuts = self._cuts(key, values.size, values.nbytes)
        parts = [values.flat[cut].tobytes() for cut in cuts] if key in self.sampled else [values.tobytes()]
        self.checksums[key] = values.shape, *map(zlib.crc32, parts)
        return values.flat[:_MAX_OBJECTS].tolist() if values.dtype.kind == "O" else []

    def _read_tensor(self, torch: Any, tensor: Any) -> list[object]:
        with torch._C.DisableTorchFunction():
            base = torch.Tensor
            # The version counts torch's own writes on any device, but none through NumPy or `data`.
            version = None if base.is_inference(tensor) else base._version.__get__(tensor)
            self.checksums[id(tensor)] = version
            storage = base.untyped_storage(tensor)
            if storage.device.type == "cpu" and (start := storage.data_ptr()):
                self._ranges.append((start, start + storage.nbytes()))
                # `numpy()` on the tensor itself would forbid it to grow.
                content = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
                sample = torch.cat([content[cut] for cut in _samples(len(content))]).numpy()
                self.checksums[id(tensor)] = version, start, zlib.crc32(sample)
        return []


def _samples(size: int, count: int = _SAMPLE_ITEMS) -> tuple[slice, slice]:
    """Scratch is mostly filled from its start. The step is odd, so that it meets more than one column."""
    return slice(count), slice(None, None, size // count | 1)


def _at_once(value: object, *steps: Callable[[Any], Any]) -> Any:
    """Passes `value` through built-in `steps` with no bytecode between them, so the GIL is kept."""
    results: Iterator[Any] = iter([value])
    for step in steps:
        results = map(step, results)
    return next(results)
