"""Which job a process takes itself to be in, and how many cores it takes."""

import json
import os
import pty
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support.numbered import ids, write_numbered
from support.versions import needs_recent_keras

import xloader as xl
from xloader.runtime import cgroups, ranks

pytestmark = pytest.mark.filterwarnings("error::xloader.LoaderWarning")

CLUSTER = {"chief": ["a:1"], "worker": ["b:1", "b:2"], "ps": ["d:1"]}
TF_CONFIG = json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": 0}})
SRUN = {"SLURM_PROCID": 1, "SLURM_NTASKS": 12, "SLURM_STEP_NUM_TASKS": 3}
FRAMEWORKS = {
    "torchrun": {"RANK": 1, "WORLD_SIZE": 3},
    "torchrun within srun": {"RANK": 1, "WORLD_SIZE": 3, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2},
    "TensorFlow": {"TF_CONFIG": TF_CONFIG},
    "horovodrun": {"HOROVOD_RANK": 1, "HOROVOD_SIZE": 3},
    "Keras": {"KERAS_DISTRIBUTION_PROCESS_ID": 1, "KERAS_DISTRIBUTION_NUM_PROCESSES": 3},
}
TASKS = {
    "srun": SRUN,
    "Open MPI within Slurm": SRUN | {"SLURM_PROCID": 0, "OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 3},
    "MPICH": {"PMI_RANK": 1, "PMI_SIZE": 3},
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return xl.open(write_numbered(tmp_path_factory.mktemp("data"), [9]))


@pytest.fixture
def launch(monkeypatch):
    for name in ("LOCAL_RANK", "MASTER_ADDR"):
        monkeypatch.delenv(name, raising=False)
    return lambda variables: [monkeypatch.setenv(name, str(value)) for name, value in variables.items()]


@pytest.mark.parametrize("variables", (FRAMEWORKS | TASKS).values(), ids=FRAMEWORKS | TASKS)
def test_shard_finds_the_job_even_if_it_starts_later(rows, launch, variables):
    early = rows.shard().batch(3).to_numpy()
    launch(variables)
    assert ids(rows.shard().batch(3)) == ids(early) == [3, 4, 5]


@pytest.mark.parametrize("variables", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_a_shuffled_dataset_in_a_job_must_say_whether_it_is_sharded(rows, launch, variables):
    launch(variables)
    for unsharded in (rows.shuffle(), xl.mix([rows, rows.shuffle()])):
        with pytest.raises(xl.UsageError, match=r"\.shard\(\).*\.shard\(0, 1\)"):
            ids(unsharded.batch(3).take(1))
    assert len(ids(rows.shuffle().shard(0, 1).batch(3))) == len(ids(rows.batch(3))) == 9


@pytest.mark.parametrize("variables", TASKS.values(), ids=TASKS)
def test_tasks_that_may_be_runs_of_their_own_can_each_read_everything(rows, launch, variables):
    launch(variables)
    with pytest.warns(xl.LoaderWarning, match="one of 3 tasks"):
        assert len(ids(rows.shuffle().batch(3))) == 9


def test_a_batch_scripts_one_process_is_no_job(rows, launch):
    launch({"SLURM_PROCID": 0, "SLURM_NTASKS": 4, "SLURM_TASKS_PER_NODE": 4})
    assert len(ids(rows.shard().batch(3))) == len(ids(rows.shuffle().batch(3))) == 9


@pytest.mark.parametrize(("has_terminal", "steps"), [(True, 9), (False, 3)])
def test_an_interactive_slurm_shell_is_no_job_but_what_it_launches_is(rows, launch, has_terminal, steps):
    launch(SRUN | {"SLURM_PROCID": 0, "SLURM_PTY_PORT": 40000})
    terminals = pty.openpty()
    attach = f"open({os.ttyname(terminals[1])!r})" if has_terminal else ""
    script = f"import xloader as xl\n{attach}\nprint(len(xl.open({rows.files!r}).shard().batch(1)))"
    try:
        assert int(subprocess.check_output([sys.executable, "-c", script], start_new_session=True)) == steps
    finally:
        for terminal in terminals:
            os.close(terminal)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TF_CONFIG": "{'cluster': 1}"}, "TF_CONFIG"),
        ({"WORLD_SIZE": 2}, "only one of RANK and WORLD_SIZE"),
        (SRUN | {"WORLD_SIZE": 24}, "only one of RANK and WORLD_SIZE"),
        ({"PALS_RANKID": 2}, "PALS_RANKID=2, but not the job's size"),
        ({"PMIX_RANK": 1}, "PMIX_RANK=1, but not the job's size"),
        ({"PMI_RANK": 3, "PMI_SIZE": 3}, "PMI_RANK=3 is no rank"),
    ],
)
def test_half_a_job_is_refused(rows, launch, variables, message):
    launch(variables)
    with pytest.raises(xl.UsageError, match=message):
        list(rows.shard().batch(3))


def test_a_framework_outranks_variables_before_it_and_after(rows, launch, monkeypatch):
    launch({"RANK": 0, "WORLD_SIZE": 3})
    dataset = rows.shard().batch(3)
    loader = dataset.to_numpy()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "horovod.torch", SimpleNamespace(rank=lambda: 2, size=lambda: 3))
        assert ids(dataset) == ids(loader) == [6, 7, 8]
        assert ids(rows.shard(1, 3).batch(3)) == [3, 4, 5]
    assert ids(loader) == [6, 7, 8]


def test_jax_is_asked_only_once_it_has_started(rows, monkeypatch):
    started = []
    jax = SimpleNamespace(process_index=lambda: 2, process_count=lambda: started[0])
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", SimpleNamespace(backends_are_initialized=started.__len__))
    dataset = rows.shard().batch(3)
    assert len(dataset) == 3
    started.append(3)
    assert ids(dataset) == [6, 7, 8]
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", SimpleNamespace())
    assert ids(rows.shard().batch(3)) == [6, 7, 8]


@needs_recent_keras
def test_keras_names_the_data_parallel_rank_and_may_not_shard_again(rows, monkeypatch):
    import keras
    import tensorflow as tf

    early = rows.shard(2, 3).batch(3).to_tf()
    monkeypatch.setattr(keras.distribution.DataParallel, "num_model_replicas", 3)
    distribution = keras.distribution.DataParallel(devices=["cpu:0"])
    distribution._num_processes, distribution._process_id = 6, 3
    with distribution.scope():
        batches = rows.shard().batch(3).to_tf()
        with pytest.raises(tf.errors.OpError, match="auto_shard_dataset=False"):
            list(batches)
        with pytest.raises(xl.UsageError, match="auto_shard_dataset=False"):
            keras.Sequential([keras.layers.Identity()]).predict(early)
        (model := keras.Sequential([keras.layers.Identity()])).compile("sgd", "mse")
        with pytest.raises(xl.UsageError, match="auto_shard_dataset=False"):
            model.fit(early, class_weight={0: 1.0}, shuffle=False)
        distribution.auto_shard_dataset = False
        assert ids(batches) == [3, 4, 5]


def test_to_tf_refuses_a_job_that_changes_its_length(rows, launch):
    import tensorflow as tf

    early = rows.shard().batch(3).to_tf()
    launch(FRAMEWORKS["TensorFlow"])
    with pytest.raises(tf.errors.OpError, match="after the job has started"):
        list(early)
    with pytest.raises(xl.UsageError, match="has no shard"):
        rows.shuffle().batch(3).to_tf()


@pytest.mark.parametrize(
    ("variables", "own", "threads"),
    [
        ({}, 24, 24),
        ({"LOCAL_WORLD_SIZE": 4}, 24, 6),
        ({"HOROVOD_LOCAL_SIZE": 3}, 24, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 24, 6),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 6, 6),  # Bound to its cores,
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 12, 6),  # or to one of two sockets.
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": 1}, 24, 6),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": 2, "SLURM_CPUS_ON_NODE": 12}, 4, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "LOCAL_WORLD_SIZE": 8}, 24, 3),
        ({"SLURM_TASKS_PER_NODE": 4, "SLURM_NTASKS": 4}, 24, 24),
        ({"TF_CONFIG": TF_CONFIG}, 24, 12),
        ({"WORLD_SIZE": 4, "LOCAL_RANK": 1, "MASTER_ADDR": "127.0.0.1"}, 24, 6),
        ({"WORLD_SIZE": 64, "RANK": 5, "MASTER_ADDR": "head"}, 24, 24),
    ],
)
def test_ranks_on_one_machine_share_its_cores(launch, monkeypatch, variables, own, threads):
    launch(variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(24 if process else own), raising=False)
    monkeypatch.setattr(ranks, "quota_cores", lambda: None)
    assert ranks.default_threads() == threads


V1 = {"cpu.cfs_quota_us": "250000", "cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "groups", "cores"),
    [
        ("0::/", {"": {"cpu.max": "400000 100000"}}, 4),
        ("0::/", {"": {"cpu.max": "max 100000"}}, 24),
        ("0::/pod/box", {"pod": {"cpu.max": "600000 100000"}, "pod/box": {"cpu.max": "max 100000"}}, 6),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc", {"cpu,cpuacct": V1}, 3),
        ("2:cpuacct,cpu:/job/step\n0::/", {"cpu/job": V1, "cpu/job/step": V1 | {"cpu.cfs_quota_us": "-1"}}, 3),
    ],
)
def test_a_control_groups_quota_limits_the_cores(tmp_path, monkeypatch, launch, membership, groups, cores):
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / group / name).write_text(text + "\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(ranks, "quota_cores", cgroups.quota_cores.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(24), raising=False)
    assert ranks.default_threads() == cores
    launch({"LOCAL_WORLD_SIZE": 2})
    assert ranks.default_threads() == cores // 2
