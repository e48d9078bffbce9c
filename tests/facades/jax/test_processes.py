"""One real `jax.distributed` job of two processes, on loopback."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import jobs

import xloader as xl

pytest.importorskip("jax")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "data").mkdir()
    jobs.write_numbered(folder / "data")
    pq.write_table(pa.table({"items": [[size] * size for size in range(1, 9)]}), folder / "lists.parquet")
    script, (port,) = Path(__file__).parent / "jobs" / "two_processes.py", jobs.free_ports(1)
    jobs.finish(*[jobs.start(script, folder, port, rank) for rank in range(2)])
    return folder


@pytest.fixture(scope="module")
def reports(folder):
    return jobs.reports(folder, 2)


@pytest.fixture(scope="module")
def rows(folder):
    return xl.open(folder / "data").shuffle(3)


def end_to_end(rows, epoch=0):
    ranks = [jobs.planned(rows.shard(rank, 2).batch(8))[epoch] for rank in range(2)]
    return [first + second for first, second in zip(*ranks, strict=True)]


def widened(steps):
    return [[[4 * row + column for column in range(4)] for row in step] for step in steps]


def test_shard_finds_the_job_even_if_it_starts_later(reports, rows):
    for rank, report in enumerate(reports):
        assert report["early"] == jobs.ids(rows.shard(rank, 2).batch(8, remainder="drop"))


def test_the_global_array_has_the_ranks_batches_in_their_order(reports, rows):
    expected = end_to_end(rows)
    for report in reports:
        assert report["plain"] == report["reversed"] == expected
        assert report["mapped"] == widened(expected)
        assert report["pickled"] == end_to_end(rows, epoch=1)
        assert list(map(sorted, report["interleaved"])) == list(map(sorted, expected))
        assert sorted(sum(report["padded"], [])) == [[size] * size + [0] * (8 - size) for size in range(1, 9)]  # noqa: RUF017


def test_processes_that_share_rows_get_the_same(reports, rows):
    assert [report["ranks"] for report in reports] == [[[0, 2], [0, 1]], [[1, 2], [0, 1]]]
    for report in reports:
        assert report["replicated"] == jobs.ids(rows.batch(8))
        assert report["columns"] == widened(jobs.ids(rows.batch(8)))


def test_a_mesh_of_a_processs_own_devices_keeps_its_shard(reports, rows):
    assert [report["local"] for report in reports] == [jobs.ids(rows.shard(rank, 2).batch(8)) for rank in range(2)]


def test_a_state_resumes_on_another_number_of_processes(reports, rows):
    assert reports[0]["state"] == reports[1]["state"]
    alone = rows.shard().batch(16).to_jax()
    alone.load_state_dict(reports[0]["state"])
    assert list(map(sorted, jobs.ids(alone))) == list(map(sorted, reports[0]["plain"][3:]))
    assert list(map(sorted, reports[0]["resumed"])) == list(map(sorted, jobs.ids(rows.batch(16))[2:]))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("no shard", "has no shard"),
        ("other shard", "of 3. Use .shard(*xloader.jax.data_rank(sharding))"),
        ("shard by process", "this process is rank 0 of 1"),
        ("last step", "last step has 2 rows"),
        ("widths", "column 'items' has a size that varies"),
        ("mapped widths", "column 'items' is int64[2, 2] in one batch and int64[2, 4] in another"),
        ("later widths", "column 'id' is float64[8, 1] in one batch and float64[8, 2] in another"),
        ("scalar", "Column 'sum' is a single value"),
        ("uneven mesh", "unequal or partly shared rows"),
    ],
)
def test_every_process_refuses(reports, case, message):
    for report in reports:
        assert message in report["refused"][case]


def test_both_learn_the_slope(reports):
    assert reports[0]["slope"] == reports[1]["slope"]
    assert np.isclose(reports[0]["slope"], 3, atol=0.4)
