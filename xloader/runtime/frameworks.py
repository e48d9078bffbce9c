"""Asks the frameworks that the program has loaded about its job. None is imported or started for that."""

import sys
from contextlib import suppress
from typing import Any

from xloader.runtime.call_stack import running_instance
from xloader.runtime.jobs import Job, Precedence

LIGHTNING_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def framework_job() -> Job | None:
    return _accelerate() or _lightning() or _keras() or torch_group() or _horovod() or _jax()


def keras_distribution() -> Any:
    """This thread's `keras.distribution.Distribution`, or `None`."""
    find = getattr(sys.modules.get("keras.distribution"), "distribution", None)
    return find() if find else None


def lightning_trainer() -> Any:
    """The `Trainer` that is running on this thread, or `None`."""
    return next(filter(None, (running_instance(package, "Trainer") for package in LIGHTNING_PACKAGES)), None)


def _accelerate() -> Job | None:
    """Neighbouring ranks share a batch under tensor and context parallelism, as in Accelerate's own loaders."""
    module = sys.modules.get("accelerate.state")
    if module is None or not hasattr(module, "AcceleratorState") or not module.is_initialized():
        return None
    state = module.AcceleratorState()
    config, mesh = getattr(state, "parallelism_config", None), getattr(state, "ds_device_mesh", None)
    sharing = getattr(config, "tp_size", 1) * getattr(config, "cp_size", 1)
    if mesh is not None and "tp" in mesh.mesh_dim_names:
        sharing = mesh["tp"].size()
    if sharing == 1:
        return None
    return Job(state.process_index // sharing, state.num_processes // sharing, Precedence.DATA_PARALLEL)


def _lightning() -> Job | None:
    strategy: Any = getattr(lightning_trainer(), "strategy", None)
    with suppress(RuntimeError):  # The processes have not met yet.
        if getattr(strategy, "device_mesh", None) is not None:
            sampler = strategy.distributed_sampler_kwargs
            return Job(sampler["rank"], sampler["num_replicas"], Precedence.DATA_PARALLEL)
    return None


def _keras() -> Job | None:
    distribution = keras_distribution()
    if getattr(distribution, "num_processes", 1) == 1 or not hasattr(distribution, "data_shard_id"):
        return None
    return Job(distribution.data_shard_id, distribution.num_data_shards, Precedence.DATA_PARALLEL)


def torch_group() -> Job | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Job(distributed.get_rank(), distributed.get_world_size(), Precedence.GROUP)
    return None


def _horovod() -> Job | None:
    for name in ("torch", "tensorflow", "keras", "tensorflow.keras", "mxnet"):
        if horovod := sys.modules.get(f"horovod.{name}"):
            try:
                return Job(horovod.rank(), horovod.size(), Precedence.GROUP)
            except ValueError:  # Before its init().
                return None
    return None


def _jax() -> Job | None:
    """Asking starts JAX's back ends, after which the program could not start its job. On TPUs they start it."""
    jax, bridge = sys.modules.get("jax"), sys.modules.get("jax._src.xla_bridge")
    if jax is None or not hasattr(jax, "process_count"):
        return None
    has_met = getattr(getattr(jax, "distributed", None), "is_initialized", bool)()
    # JAX has no public way to ask. Without the private one, the rank is still right.
    has_started = getattr(bridge, "backends_are_initialized", lambda: True)
    if (has_met or has_started()) and jax.process_count() > 1:
        return Job(jax.process_index(), jax.process_count(), Precedence.GROUP)
    return None
