"""State that looks the same after each call, or cannot be read at all, must not be shared by overlapping calls."""

import io
import itertools
import math
import mmap
import pickle
import queue
import random
import sqlite3
import subprocess
import sys
import tarfile
import threading
import time
import types
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from random import seed

import numpy as np
import pyarrow as pa
import pytest
import torch

import xloader as xl
from xloader.engine import prefetch
from xloader.runtime import turns

ROWS, BATCH = 480, 8
STORED = np.arange(ROWS).tobytes()


@pytest.fixture
def dataset(monkeypatch):
    monkeypatch.setattr(prefetch, "_TASK_SECONDS", 0)
    return xl.open(pa.table({"id": range(ROWS)})).batch(BATCH).options(threads=4)


@pytest.fixture
def closed():
    with ExitStack() as stack:
        yield stack.enter_context


def in_two_steps(begin, end):
    """A map that gets its ids back from `end`. Once it waits after `begin`, for any other call to get that far."""
    calls, has_come = itertools.count(), threading.Event()

    def apply(batch):
        begin(batch["id"])
        if (call := next(calls)) == 20:
            has_come.wait(0.2)
        elif call > 20:
            has_come.set()
        return batch | {"again": np.array(end(batch["id"]))}

    return apply


def assert_right(batches):
    assert [batch["again"].tolist() for batch in batches] == np.arange(ROWS).reshape(-1, BATCH).tolist()


def reading(file):
    return in_two_steps(lambda ids: file.seek(8 * int(ids[0])), lambda _: np.frombuffer(file.read(8 * BATCH), np.int64))


FILES = {
    "a file": lambda path: path.open("rb"),
    "Arrow's file": lambda path: pa.OSFile(str(path)),
    "bytes in memory": lambda path: io.BytesIO(path.read_bytes()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_shared_file_is_read_where_each_call_has_put_it(dataset, tmp_path, closed, name):
    (path := tmp_path / "ids").write_bytes(STORED)
    assert_right(dataset.map(reading(closed(FILES[name](path)))))


def test_a_mapped_file_too(dataset, tmp_path, closed):
    (path := tmp_path / "ids").write_bytes(STORED)
    assert_right(dataset.map(reading(closed(mmap.mmap(closed(path.open("rb")).fileno(), 0, access=mmap.ACCESS_READ)))))


@pytest.mark.parametrize("through_fsspec", [False, True])
def test_a_shared_archive_gives_each_row_its_own_member(dataset, tmp_path, closed, through_fsspec):
    with tarfile.open(tmp_path / "rows.tar", "w") as archive:
        for row in range(ROWS):
            member = tarfile.TarInfo(str(row))
            member.size = 80_000
            archive.addfile(member, io.BytesIO(np.full(10_000, row).tobytes()))
    if through_fsspec:
        files = pytest.importorskip("fsspec").filesystem("tar", fo=closed((tmp_path / "rows.tar").open("rb")))
        read = files.cat_file
    else:
        archive = closed(tarfile.open(tmp_path / "rows.tar"))  # noqa: SIM115

        def read(name):
            return archive.extractfile(name).read()

    def load(batch):
        return {"again": [np.frombuffer(read(str(row)), np.int64)[0] for row in batch["id"]]}

    assert_right(dataset.map(load))


def test_a_shared_cursor_answers_each_calls_own_query(dataset, closed):
    cursor = closed(closing(sqlite3.connect(":memory:", check_same_thread=False))).cursor()
    query = f"select {', '.join('?' * BATCH)}"
    assert_right(
        dataset.map(in_two_steps(lambda ids: cursor.execute(query, ids.tolist()), lambda _: cursor.fetchone()))
    )


def test_a_shared_process_answers_each_call(dataset, closed):
    echo = "import sys\nfor line in sys.stdin: print(line, end='', flush=True)"
    process = closed(subprocess.Popen([sys.executable, "-c", echo], stdin=-1, stdout=-1, text=True))
    ask = in_two_steps(
        lambda ids: print(*ids, file=process.stdin, flush=True),
        lambda _: list(map(int, process.stdout.readline().split())),
    )
    assert_right(dataset.map(ask))


def test_a_tokenizer_that_is_called_with_two_lengths_keeps_each():
    tokenizers, transformers = pytest.importorskip("tokenizers"), pytest.importorskip("transformers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?")

    def tokenize(batch):
        texts, lengths = list(batch["text"]), {"source": 16, "target": 4}
        return {name: tokenizer(texts, max_length=most, truncation=True).input_ids for name, most in lengths.items()}

    batches = xl.open(pa.table({"text": ["a " * 30] * 8000})).batch(16).map(tokenize).options(threads=4)
    assert {(*batch["source"].lengths, *batch["target"].lengths) for batch in batches} == {(16,) * 16 + (4,) * 16}


def marking(marks):
    def end(ids):
        found = np.flatnonzero(np.array(list(marks)) == 1)
        for row in ids:
            marks[row] = 0
        return found

    return in_two_steps(lambda ids: [marks.__setitem__(row, 1) for row in ids], end)


def collecting_in(held, add):
    return in_two_steps(lambda ids: add(held, ids), lambda _: (sorted(held), held.clear())[0])


def filling_late(scratch, convert=np.asarray):
    def begin(ids):
        if ids[0] > 10 * BATCH:
            scratch[:] = convert(ids)

    return in_two_steps(begin, lambda ids: scratch.tolist() if ids[0] > 10 * BATCH else ids)


UNCHANGED = {
    "an array that is reset": lambda: marking(np.zeros(ROWS)),
    "a tensor that is first used late": lambda: filling_late(torch.zeros(BATCH, dtype=torch.int64), torch.from_numpy),
    "bytes that are reset": lambda: marking(bytearray(ROWS)),
    "a list that is emptied": lambda: collecting_in([], list.extend),
    "a set that is cleared": lambda: collecting_in(set(), set.update),
    "a dict that is cleared": lambda: collecting_in({}, lambda held, ids: held.update(dict.fromkeys(ids))),
    "a deque that is cleared": lambda: collecting_in(deque(), deque.extend),
    "an array that is first used late": lambda: filling_late(np.full(BATCH, -1)),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_scratch_that_the_first_calls_leave_as_it_was_spoils_no_batch(dataset, name):
    assert_right(dataset.map(UNCHANGED[name]()))


SHARED = np.random.RandomState()
RESEEDING = {
    "Python": (lambda ids: random.seed(int(ids[0])), random.random, lambda first: random.Random(first).random()),
    "by name": (lambda ids: seed(int(ids[0])), random.random, lambda first: random.Random(first).random()),
    "NumPy": (lambda ids: np.random.seed(ids[0]), np.random.rand, lambda first: np.random.RandomState(first).rand()),
    "shared": (lambda ids: SHARED.seed(ids[0]), SHARED.rand, lambda first: np.random.RandomState(first).rand()),
    "torch": (
        lambda ids: torch.manual_seed(int(ids[0])),
        lambda: torch.rand(1).item(),
        lambda first: torch.rand(1, generator=torch.Generator().manual_seed(first)).item(),
    ),
}


@pytest.mark.parametrize("name", RESEEDING)
def test_a_call_that_seeds_a_generator_draws_from_its_own_seed(dataset, name):
    reseed, draw, expected = RESEEDING[name]
    drawn = [batch["again"][0] for batch in dataset.map(in_two_steps(reseed, lambda _: [draw()]))]
    assert drawn == list(map(expected, range(0, ROWS, BATCH)))


def test_no_other_map_draws_between_a_calls_seed_and_its_draw(dataset):
    def seeded(batch):
        np.random.seed(batch["id"][0])
        time.sleep(0.002)
        return batch | {"drawn": np.random.rand(BATCH)}

    def noisy(batch):
        time.sleep(0.001)
        return batch | {"noise": np.random.rand(BATCH)}

    drawn = [batch["drawn"][0] for batch in dataset.map(seeded).map(noisy)]
    assert drawn == [np.random.RandomState(first).rand() for first in range(0, ROWS, BATCH)]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_no_other_loaders_map_draws_between_a_calls_seed_and_its_draw(dataset, is_indexed):
    def seeded(batch):
        np.random.seed(batch["id"][0])
        time.sleep(0.002)
        return batch | {"drawn": np.random.rand(len(batch["id"]))}

    def noisy(batch):
        time.sleep(0.001)
        return batch | {"noise": np.random.rand(BATCH)}

    rows = xl.open(pa.table({"id": range(ROWS)})).map(seeded)
    batches = (rows.rows([first]) for first in range(0, ROWS, BATCH)) if is_indexed else dataset.map(seeded)
    drawn = [batch["drawn"][0] for batch, _ in zip(batches, dataset.map(noisy), strict=True)]
    assert drawn == [np.random.RandomState(first).rand() for first in range(0, ROWS, BATCH)]


def test_a_map_that_picks_seeded_rows_neither_blocks_them_nor_draws_among_them(dataset, monkeypatch):
    monkeypatch.setattr(turns, "_STUCK_SECONDS", math.inf)

    def seeded(batch):
        np.random.seed(batch["id"][0])
        time.sleep(0.002)
        return {"drawn": np.random.rand(len(batch["id"]))}

    picked = xl.open(pa.table({"id": range(ROWS)})).map(seeded)

    def pick(batch):
        rows = picked.rows(batch["id"])
        time.sleep(0.001)
        return rows | {"noise": np.random.rand(BATCH)}

    drawn = [batch["drawn"][0] for batch in dataset.map(pick)]
    assert drawn == [np.random.RandomState(first).rand() for first in range(0, ROWS, BATCH)]


@pytest.mark.parametrize("read", ["mapped rows", "a loop"])
def test_no_other_map_draws_while_a_seeding_map_reads_a_dataset(dataset, read):
    def slow(batch):
        time.sleep(0.002)
        return batch

    other = xl.open(pa.table({"id": range(8)}))
    picked, looped = other.map(slow), other.batch(1)

    def seeded(batch):
        np.random.seed(batch["id"][0])
        ids = picked.rows([3])["id"] if read == "mapped rows" else [slow(each)["id"] for each in looped][3]
        return {"drawn": np.random.rand(BATCH), "picked": np.repeat(ids, BATCH)}

    def noisy(batch):
        time.sleep(0.001)
        return batch | {"noise": np.random.rand(BATCH)}

    seen, also_picked = [], other.map(noisy)

    def counting(batch):
        seen.append(also_picked.rows([1]))
        return batch

    loaders = dataset.map(seeded).take(20), dataset.map(noisy), dataset.map(counting)
    batches = [batch for batch, *_ in zip(*loaders, strict=False)]
    assert [batch["drawn"][0] for batch in batches] == [np.random.RandomState(n * BATCH).rand() for n in range(20)]
    assert all(batch["picked"].tolist() == [3] * BATCH for batch in batches)


def test_a_map_that_waits_for_a_seeding_map_through_a_thread_is_refused(dataset, monkeypatch):
    monkeypatch.setattr(turns, "_STUCK_SECONDS", 0.2)

    def seeded(batch):
        np.random.seed(0)
        return batch

    with ThreadPoolExecutor(1) as helper:
        asked, answers = queue.Queue(), queue.Queue()
        picked = xl.open(pa.table({"id": range(ROWS)})).map(seeded)
        helper.submit(lambda: picked.rows(asked.get())).add_done_callback(answers.put)

        def waiting(batch):
            asked.put(batch["id"])
            return answers.get().result()

        with pytest.raises(xl.UsageError, match="named rng"):
            list(dataset.map(waiting).take(1))


def test_a_seeding_map_waits_for_a_map_that_is_only_slow(dataset, monkeypatch):
    monkeypatch.setattr(turns, "_STUCK_SECONDS", 0.2)
    started, ended = threading.Event(), threading.Event()

    def slow(batch):
        started.set()
        until = time.monotonic() + 1
        while time.monotonic() < until:
            pass
        ended.set()
        return batch

    def seeded(batch):
        np.random.seed(0)
        return {"is_after": np.array([ended.is_set()])}

    with ThreadPoolExecutor(1) as helper:
        helper.submit(list, dataset.map(slow).take(1))
        started.wait()
        assert xl.open(pa.table({"id": [0]})).map(seeded).rows([0])["is_after"].all()


def test_a_seeding_map_does_not_enter_a_function_that_is_in_the_middle_of_a_call():
    table, scratch = xl.open(pa.table({"id": range(ROWS)})), np.zeros(1, np.int64)
    slow = table.map(lambda batch: time.sleep(0.004) or batch)

    def stateful(batch):
        scratch[:] = batch["id"]
        slow.rows([0])
        return {"id": scratch.copy()}

    picked = table.map(stateful)

    def seeded(batch):
        np.random.seed(0)
        return picked.rows([77])

    with ThreadPoolExecutor(1) as helper:
        batches = helper.submit(list, table.batch(1).map(seeded).take(40))
        assert [picked.rows([row])["id"][0] for row in range(40)] == list(range(40))
    assert [batch["id"][0] for batch in batches.result()] == [77] * 40


@pytest.mark.parametrize("facade", ["to_numpy", "to_torch", "to_tf"])
@pytest.mark.parametrize("growth", [0, 1 << 20])
def test_the_training_loop_never_draws_between_a_calls_seed_and_its_draw(dataset, monkeypatch, facade, growth):
    """Batches that grow cut their task short."""
    monkeypatch.setattr(prefetch, "_TASK_SECONDS", 1)

    def seeded(batch):
        np.random.seed(batch["id"][0])
        time.sleep(0.001)
        rest = np.zeros((BATCH, 1 + growth * (batch["id"][0] > 200)), np.uint8)
        return {"drawn": np.random.rand(BATCH), "rest": xl.Ragged(rest.ravel(), np.arange(BATCH + 1) * rest.shape[1])}

    drawn = []
    for batch in getattr(dataset.map(seeded), facade)():
        drawn.append(float(batch["drawn"][0]))
        for _ in range(4):
            time.sleep(0.0005)
            np.random.rand()
    assert drawn == [np.random.RandomState(first).rand() for first in range(0, ROWS, BATCH)]


def test_a_file_that_an_installed_project_holds_counts_too(dataset, monkeypatch):
    project = types.ModuleType("project")
    project.__file__, project.file = "site-packages/project.py", io.BytesIO(STORED)
    monkeypatch.setitem(sys.modules, "project", project)
    read = in_two_steps(
        lambda ids: project.file.seek(8 * int(ids[0])), lambda _: np.frombuffer(project.file.read(8 * BATCH), np.int64)
    )
    assert_right(dataset.map(read))


def test_two_functions_with_one_file_take_turns():
    read = reading(io.BytesIO(STORED))
    rows = xl.open(pa.table({"id": np.repeat(range(0, ROWS, BATCH), 64)}))
    sources = [rows.shuffle(key).map(lambda batch: read(batch)) for key in range(2)]
    for batch in xl.mix(sources, seed=0).batch(1).take(60).options(threads=4):
        assert batch["again"][0] == batch["id"][0]


def test_a_map_that_is_declared_thread_safe_runs_on_several_threads_whatever_it_holds(dataset):
    log, file, together = [], io.BytesIO(STORED), threading.Barrier(2, timeout=20)

    def meet(batch):
        log.append(file.tell())
        if batch["id"][0] in (40 * BATCH, 41 * BATCH):
            together.wait()
        return {"again": batch["id"] + 0}

    assert_right(dataset.map(meet, thread_safe=True))


def test_a_buffer_that_a_thread_safe_map_returns_is_still_copied(dataset):
    buffer = np.empty(BATCH, np.int64)
    assert_right(list(dataset.map(lambda batch: {"again": np.add(batch["id"], 0, out=buffer)}, thread_safe=True)))


def test_a_thread_safe_map_that_returns_parts_of_a_tensor_it_keeps_takes_turns(dataset):
    ring, calls, alone = torch.empty(12, BATCH, dtype=torch.int64), itertools.count(), threading.Lock()

    def fill(batch):
        assert alone.acquire(blocking=False)
        time.sleep(0.002)
        alone.release()
        return {"again": ring[next(calls) % len(ring)].copy_(torch.from_numpy(batch["id"]))}

    assert_right(list(dataset.map(fill, thread_safe=True)))


def test_the_declaration_survives_a_pickle(dataset):
    (source,) = pickle.loads(pickle.dumps(dataset.map(lambda batch: batch, thread_safe=True)))._recipe.sources
    assert source.maps[0].is_thread_safe
