"""Asks the frameworks that the program has loaded about its job. None is imported or started for that."""

import sys
from typing import Any

from xloader.runtime.call_stack import caller
from xloader.runtime.jobs import Job, Precedence


def framework_job() -> Job | None:
    return _accelerate() or _lightning() or _keras() or torch_group() or _horovod() or _jax()


def keras_distribution() -> Any:
    """That of this thread."""
    find = getattr(sys.modules.get("keras.distribution"), "distribution", None)
    return find() if find else None


def lightning_trainer() -> Any:
    """The one that is running, on this thread."""
    is_loaded = "lightning" in sys.modules or "pytorch_lightning" in sys.modules
    call = caller("trainer.trainer", "_run") if is_loaded else None
    return call and call.get("self")


def _accelerate() -> Job | None:
    """Neighbouring ranks share a batch under tensor and context parallelism, as in Accelerate's own loaders."""
    state = getattr(getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None), "_shared_state", {})
    config, mesh = state.get("parallelism_config"), state.get("ds_device_mesh")
    sharing = getattr(config, "tp_size", 1) * getattr(config, "cp_size", 1)
    if mesh is not None and "tp" in mesh.mesh_dim_names:
        sharing = mesh["tp"].size()
    if sharing == 1:
        return None
    return Job(state["process_index"] // sharing, state["num_processes"] // sharing, Precedence.DATA_PARALLEL)


def _lightning() -> Job | None:
    strategy = getattr(lightning_trainer(), "strategy", None)
    if getattr(strategy, "_device_mesh", None) is None:
        return None
    sampler = strategy.distributed_sampler_kwargs  # type: ignore[union-attr]
    return Job(sampler["rank"], sampler["num_replicas"], Precedence.DATA_PARALLEL)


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
    if (has_met or bridge is None or bridge.backends_are_initialized()) and jax.process_count() > 1:
        return Job(jax.process_index(), jax.process_count(), Precedence.GROUP)
    return None
