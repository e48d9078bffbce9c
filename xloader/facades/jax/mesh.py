"""Works out which rows of a global array this process holds, and puts a column on its devices."""

import math
from collections import defaultdict
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding
from numpy.typing import NDArray

from xloader.errors import UsageError
from xloader.runtime.jobs import Placement


def data_rank(sharding: NamedSharding) -> tuple[int, int]:
    """This process's `(rank, world_size)` under a sharding, for `shard`.

    Processes whose devices hold the same rows, as under model parallelism, are one rank.
    """
    return MeshLayout(sharding).placement


class MeshLayout:
    """A sharding, which cuts the rows of a global array into equal `parts`. Each rank's batch fills some of them."""

    def __init__(self, sharding: Any) -> None:
        if isinstance(sharding, jax.Device):
            sharding = SingleDeviceSharding(sharding)
        if not isinstance(sharding, SingleDeviceSharding) and not isinstance(getattr(sharding, "mesh", None), Mesh):
            raise UsageError(
                'sharding= takes a device, or a sharding over devices such as NamedSharding(mesh, P("data")), '
                f"not {sharding!r}."
            )
        self._sharding = sharding
        if PartitionSpec.UNCONSTRAINED in self._spec:
            raise UsageError("sharding= must say where each dimension goes. Write None in place of UNCONSTRAINED.")
        self._by_ndim: dict[int, Any] = {}
        self.parts = math.prod(self._cuts(1))
        held = defaultdict(set)
        for device, (rows,) in self._for_ndim(1).devices_indices_map((self.parts,)).items():
            held[device.process_index].add(rows.start or 0)
        if jax.process_index() not in held:
            raise UsageError("sharding= has no device of this process. Make the mesh from jax.devices().")
        ranks = sorted({tuple(sorted(parts)) for parts in held.values()})
        if any(len(parts) * len(ranks) != self.parts for parts in ranks):
            raise UsageError(
                "sharding= gives the processes unequal or partly shared rows. Order the mesh's devices by process, so "
                "that any two processes hold the same rows, or equally many different ones."
            )
        self._own = tuple(sorted(held[jax.process_index()]))
        self.processes = len(held)
        self.placement = Placement(ranks.index(self._own), len(ranks))

    def check(self, name: str, shape: tuple[int | None, ...]) -> None:
        """Refuses a rank's column that the devices cannot share. A size of `None` is not known yet."""
        if not shape and self.placement.world_size > 1:
            raise UsageError(
                f"Column {name!r} is a single value, so the processes' columns cannot be joined. "
                "Return one for each row from the map."
            )
        for axis, (size, cuts) in enumerate(zip(shape, self._cuts(len(shape)), strict=False)):
            if axis == 0 and size and size % len(self._own):
                raise UsageError(
                    f"Column {name!r} has {size} rows, which sharding= cannot divide into this process's "
                    f"{len(self._own)} parts. Make the batch size, and the rows that a map returns, a multiple of that."
                )
            if axis and size and size % cuts:
                raise UsageError(
                    f"Column {name!r} has the size {size} in dimension {axis}, which sharding= cannot divide into "
                    f"{cuts} parts. Pad it to a multiple of that, or shard the rows alone."
                )

    def put(self, name: str, column: NDArray[Any]) -> jax.Array:
        """The global array that has this rank's `column`. No process waits for another, so any thread may call it."""
        self.check(name, column.shape)
        sharding = self._for_ndim(column.ndim)
        if not column.ndim:
            return jax.make_array_from_callback((), sharding, lambda _: column)
        each = len(column) // len(self._own)

        def part(index: Any) -> NDArray[Any]:
            start = self._own.index((index[0].start or 0) // each) * each if each else 0
            return column[(slice(start, start + each), *index[1:])]

        return jax.make_array_from_callback((each * self.parts, *column.shape[1:]), sharding, part)

    def __reduce__(self) -> tuple[Any, ...]:
        """Devices do not pickle, so they go by their ids."""
        sharding = self._sharding
        named = isinstance(sharding, NamedSharding)
        devices = sharding.mesh.devices if named else np.array(list(sharding.device_set))
        ids = np.array([device.id for device in devices.flat]).reshape(devices.shape)
        axes = (sharding.mesh.axis_names, sharding.mesh.axis_types, tuple(sharding.spec)) if named else None
        return _unpickle_layout, (devices.flat[0].platform, ids, axes, sharding.memory_kind)

    def _cuts(self, ndim: int) -> list[int]:
        """The parts that each of the first dimensions is cut into, as far as the sharding names them."""
        axes = (entry if isinstance(entry, tuple) else (entry,) for entry in self._spec[:ndim])
        return [math.prod(self._sharding.mesh.shape[name] for name in names if name is not None) for names in axes]

    @property
    def _spec(self) -> tuple[Any, ...]:
        return tuple(getattr(self._sharding, "spec", ()))

    def _for_ndim(self, ndim: int) -> Any:
        """A column with fewer dimensions than the sharding names goes by the first of them."""
        whole = self._sharding
        if ndim >= len(self._spec):
            return whole
        if ndim not in self._by_ndim:
            spec = PartitionSpec(*self._spec[:ndim])
            self._by_ndim[ndim] = NamedSharding(whole.mesh, spec, memory_kind=whole.memory_kind)
        return self._by_ndim[ndim]


def _unpickle_layout(platform: str, ids: NDArray[Any], axes: Any, memory_kind: str | None) -> MeshLayout:
    known = {device.id: device for device in jax.devices(platform)}
    if missing := sorted(set(ids.ravel().tolist()) - set(known)):
        raise UsageError(
            f"The pickled loader is for the {platform} devices {missing}, which are not here. "
            "Make a new one with to_jax(), and give it the old one's state_dict()."
        )
    devices = np.array([known[each] for each in ids.flat]).reshape(ids.shape)
    if axes is None:
        return MeshLayout(SingleDeviceSharding(devices.item(), memory_kind=memory_kind))
    names, types, spec = axes
    mesh = Mesh(devices, names, axis_types=types)
    return MeshLayout(NamedSharding(mesh, PartitionSpec(*spec), memory_kind=memory_kind))
