import datetime
import pickle
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import jobs

import xloader as xl

jax = pytest.importorskip("jax")
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

from xloader.facades.jax import dtypes, loader  # noqa: E402

P = jax.sharding.PartitionSpec


def over(shape, *spec):
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(shape), ("data", "model")[: len(shape)])
    return jax.sharding.NamedSharding(mesh, P(*spec))


@pytest.fixture
def rows(tmp_path):
    return xl.open(jobs.write_numbered(tmp_path)).shuffle(1)


@pytest.fixture
def stored(tmp_path):
    def stored(**columns):
        pq.write_table(pa.table(columns), path := tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet")
        return xl.open(path)

    return stored


def test_importing_xloader_leaves_jax_alone():
    script = "import sys, xloader; assert 'jax' not in sys.modules; sys.modules['jax'] = None; import xloader.jax"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert 'pip install "xloader[jax]"' in done.stderr


@pytest.mark.parametrize("place", [lambda: None, lambda: jax.devices()[2], lambda: over((2, 2), "data", "model")])
def test_epochs_state_stats_and_pickling(rows, place):
    dataset = rows.batch(8)
    first, second = jobs.planned(dataset)
    with dataset.to_jax(sharding=place()) as batches:
        assert len(batches) == 13
        assert jobs.ids(batches) == first
        assert batches.stats()["rows"] == 100
        running = iter(batches)
        assert jobs.ids(next(running) for _ in range(5)) == second[:5]
        state = batches.state_dict()
    assert state == dataset.state_after(18)
    batches.load_state_dict(state)
    copied = list(pickle.loads(pickle.dumps(batches)))
    assert jobs.ids(copied) == second[5:]
    assert copied[0]["id"].sharding == next(iter(batches))["id"].sharding


def test_every_type_goes_into_a_jitted_function(stored):
    dataset = stored(
        flag=[True, False],
        small=pa.array([1, 2], pa.uint8()),
        edge=[-(2**31), 2**31 - 1],
        unsigned=pa.array([0, 2**32 - 1], pa.uint64()),
        real=[0.1, None],
        day=[datetime.date(1970, 1, 3), datetime.date(1969, 12, 31)],
        point=[{"x": 1, "y": 2.5}, {"x": 3, "y": 4.5}],
        items=[[1], [2, 3]],
    )
    batch = jax.jit(lambda batch: batch)(next(iter(dataset.decode(items=xl.Pad(2)).batch(2).to_jax())))
    np.testing.assert_equal(np.asarray(batch.pop("real")), np.float32([0.1, np.nan]))
    assert jax.tree.map(lambda array: (array.dtype.name, array.tolist()), batch) == {
        "flag": ("bool", [True, False]),
        "small": ("uint8", [1, 2]),
        "edge": ("int32", [-(2**31), 2**31 - 1]),
        "unsigned": ("uint32", [0, 2**32 - 1]),
        "day": ("int32", [2, -1]),
        "point": {"x": ("int32", [1, 3]), "y": ("float32", [2.5, 4.5])},
        "items": ("int32", [[1, 0], [2, 3]]),
    }


def test_a_map_may_give_bfloat16(rows):
    (batch,) = rows.batch(8).take(1).map(lambda batch: {"id": batch["id"].astype(jax.numpy.bfloat16)}).to_jax()
    assert batch["id"].dtype == jax.numpy.bfloat16
    assert batch["id"].tolist() == jobs.ids(rows.batch(8))[0]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1, 2**31]),
        pa.array([1, -(2**31) - 1]),
        pa.array([1, 2**32], pa.uint64()),
        pa.array([0, 1_700_000_000_000], pa.timestamp("ms")),
        pa.array([0.5, 1e39]),
        pa.array([1.0, 2.0**24 + 1]),
    ],
    ids=lambda values: str(values[1]),
)
def test_what_32_bits_would_spoil_needs_x64(stored, values):
    batches = stored(outer=pa.StructArray.from_arrays([values], ["big"])).batch(2).options(threads=2).to_jax()
    with pytest.raises(xl.SchemaError, match=r"Column 'outer\.big' holds .*jax_enable_x64"):
        list(batches)
    with loader._enable_x64(True):
        (batch,) = batches
    assert (
        batch["outer"]["big"].tolist() == (values.cast("int64") if values.type == "timestamp[ms]" else values).tolist()
    )


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-(2**31) - 2, 2**31 + 2), max_size=4))
def test_integers_are_exact_or_refused(values):
    if all(-(2**31) <= value < 2**31 for value in values):
        assert dtypes.to_jax_dtype("id", np.array(values, np.int64), False).tolist() == values
    else:
        with pytest.raises(xl.SchemaError):
            dtypes.to_jax_dtype("id", np.array(values, np.int64), False)


def test_fractions_are_rounded_and_infinities_kept():
    values = np.array([2**24 + 1.5, 1e20, np.inf, np.nan, 1e-60])
    np.testing.assert_equal(dtypes.to_jax_dtype("x", values, False), values.astype(np.float32))


@pytest.mark.parametrize(("values", "remedy"), [(["a", "b"], "xl.Vocabulary"), ([[1], [2, 3]], "xl.Pad")])
def test_text_and_ragged_columns_are_refused(stored, values, remedy):
    dataset = stored(odd=values).batch(2)
    with pytest.raises(xl.SchemaError, match=f"Column 'odd' .*{remedy}"):
        dataset.to_jax()
    with pytest.raises(xl.SchemaError, match=f"Column 'odd' .*{remedy}"):
        list(dataset.map(dict).to_jax())
    assert jobs.ids(dataset.map(lambda batch: {"id": np.arange(2)}).to_jax()) == [[0, 1]]


@pytest.mark.parametrize("place", [lambda: None, lambda: over((4,), "data")])
def test_the_cpu_adopts_the_buffers(stored, place):
    addresses = []

    def note(batch):
        addresses.append(batch["x"].ctypes.data)
        return batch

    (batch,) = stored(x=np.arange(4096, dtype=np.float32)).shuffle().batch(4096).map(note).to_jax(sharding=place())
    shards = batch["x"].addressable_shards
    assert [shard.data.unsafe_buffer_pointer() for shard in shards] == [
        addresses[0] + 4 * (shard.index[0].start or 0) for shard in shards
    ]


def test_batches_are_sent_ahead_within_the_limit_and_with_the_loops_settings(rows, monkeypatch):
    sent, ahead, put = [], threading.Event(), jax.device_put

    def spy(values):
        sent.append(put(values))
        if len(sent) == 3 * 3:
            ahead.set()
        return sent[-1]

    monkeypatch.setattr(jax, "device_put", spy)
    with rows.batch(2).options(threads=2, prefetch=2).to_jax() as batches:
        with loader._enable_x64(True), jax.default_device(jax.devices()[1]):
            running = iter(batches)
        next(running)
        assert ahead.wait(60)
    assert len(sent) == 3 * 3
    assert {(array.dtype.name, array.device) for array in sent} == {
        (name, jax.devices()[1]) for name in ("int64", "float32")
    }


def test_columns_of_any_rank_share_a_sharding(rows):
    def widen(batch):
        return {"id": batch["id"], "cube": batch["id"][:, None, None] + np.arange(6).reshape(2, 3), "n": np.array(7)}

    dataset = rows.batch(8).take(1).map(widen)
    (batch,), (expected,) = dataset.to_jax(sharding=over((2, 2), "data", "model")), dataset
    shapes = {name: array.addressable_data(0).shape for name, array in batch.items()}
    assert shapes == {"id": (4,), "cube": (4, 1, 3), "n": ()}
    np.testing.assert_equal(jax.device_get(batch), expected)
    (batch,) = dataset.to_jax(sharding=over((2, 2), ("model", "data")))
    np.testing.assert_equal(jax.device_get(batch), expected)
    with pytest.raises(xl.UsageError, match="'cube' has the size 3 in dimension 2"):
        list(dataset.to_jax(sharding=over((2, 2), "data", None, "model")))


def test_rows_that_the_devices_cannot_share_are_refused_beforehand(tmp_path):
    rows, sharding = xl.open(jobs.write_numbered(tmp_path)), over((4,), "data")
    with pytest.raises(xl.UsageError, match=r"has 10 rows.* 4 parts"):
        rows.batch(10).to_jax(sharding=sharding)
    odd = rows.slice(0, 99)
    with pytest.raises(xl.UsageError, match=r'last step has 3 rows.*remainder="pad"'):
        odd.batch(8).to_jax(sharding=sharding)
    assert len(list(odd.batch(8).take(12).to_jax(sharding=sharding))) == 12
    assert len(list(odd.batch(8).to_jax(sharding=over((4,))))) == 13
    assert sum(int(batch["_valid"].sum()) for batch in odd.batch(8, remainder="pad").to_jax(sharding=sharding)) == 99
    resumed = rows.batch(8).to_jax(sharding=sharding)
    resumed.load_state_dict(rows.batch(5).state_after(1))
    with pytest.raises(xl.UsageError, match="last step has 7 rows"):
        iter(resumed)


def test_wrong_arguments_are_refused(rows):
    with pytest.raises(xl.UsageError, match="NamedSharding"):
        rows.batch(8).to_jax(sharding=P("data"))
    with pytest.raises(xl.UsageError, match="in place of UNCONSTRAINED"):
        rows.batch(8).to_jax(sharding=over((4,), P.UNCONSTRAINED))
    with pytest.raises(xl.SchemaError, match="label="):
        rows.batch(8).to_jax(label="z")
