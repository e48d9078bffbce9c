"""What is made ahead has a limit in bytes, however many threads there are."""

import io
import threading
import time

import numpy as np
import PIL.Image
import pytest
from support.numbered import write_numbered

import xloader as xl
from xloader.codecs.image import batch_decoder
from xloader.engine import prefetch

MIB = 1 << 20


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return xl.open(write_numbered(tmp_path_factory.mktemp("data"), [60])).batch(1).options(threads=16)


def most_ahead(dataset, make, facade="to_numpy", **options):
    """The batches that were begun beyond the one in hand, at each step."""
    begun, ahead = [], []

    def note(batch):
        begun.append(None)
        return make(batch)

    loader = getattr(dataset.map(note), facade)(**options)
    begun.clear()
    for step, _ in enumerate(loader, 1):
        time.sleep(0.005)
        ahead.append(len(begun) - step)
    return ahead


def pixels(batch):
    return {"x": np.empty((1, 40 * MIB), np.uint8)}  # Untouched, so it costs the test nothing.


@pytest.mark.parametrize(("facade", "options"), [("to_numpy", {}), ("to_torch", {"device": "meta"}), ("to_tf", {})])
def test_large_batches_from_a_map_keep_to_the_default_limit(rows, facade, options):
    assert max(most_ahead(rows.take(12), pixels, facade, **options)) <= 128 // 40 - 1


@pytest.mark.parametrize("column", [lambda: [b"x" * MIB], lambda: xl.Ragged(np.empty(MIB, "u1"), np.array([0, MIB]))])
def test_a_size_sets_the_limit_and_text_and_ragged_columns_count(rows, column):
    assert max(most_ahead(rows.options(prefetch="5MiB").take(30), lambda batch: {"x": column()})) <= 4


def test_the_limit_follows_batches_that_grow_and_what_a_map_is_given(rows):
    growing = most_ahead(rows.options(threads=4), lambda batch: pixels(batch) if batch["id"][0] >= 10 else batch)
    assert max(growing[20:]) <= 2
    room = threading.Semaphore(128 // 40)

    def shrink(batch):
        assert room.acquire(blocking=False)
        time.sleep(0.01)
        room.release()
        return {"id": [0]}

    assert len(list(rows.take(20).map(pixels).map(shrink))) == 20


@pytest.mark.parametrize(("options", "make"), [({}, dict), ({"prefetch": 16}, pixels), ({"prefetch": "1GiB"}, pixels)])
def test_all_threads_work_on_small_batches_or_with_more_room(rows, options, make):
    together = threading.Barrier(16, timeout=60)

    def meet(batch):
        if 40 <= batch["id"][0] < 56:  # The first calls take turns, in any order. These are begun after them.
            together.wait()
        return make(batch)

    assert sum(1 for _ in rows.options(**options).map(meet)) == 60


def test_threads_share_the_images_of_a_batch_when_few_batches_fit(tmp_path, monkeypatch):
    def picture(row):
        PIL.Image.fromarray(np.random.default_rng(row).integers(256, size=(20, 30, 3), dtype="u1")).save(
            encoded := io.BytesIO(), ("PNG", "JPEG", "BMP")[row % 3]
        )
        return b"no image" if row in (21, 28) else encoded.getvalue()

    codec = xl.Image(size=(8, 8), crop="random", flip=True, geometry="done")
    opened = xl.open(write_numbered(tmp_path, [32], image=picture))
    dataset = opened.slice(0, 16).decode(image=codec).batch(16)
    (expected,) = dataset.options(threads=1)
    monkeypatch.setattr(batch_decoder, "_PART_BYTES", 2 * 8 * 8 * 3)
    monkeypatch.setattr(prefetch, "_DEFAULT_BYTES", 1)
    with pytest.raises(xl.DataError, match="row 21"):
        list(opened.decode(image=codec).batch(32).options(threads=4))

    together, decode = threading.Barrier(4, timeout=60), batch_decoder.BatchDecoder._decode_rows
    firsts = iter([together.wait] * 4)
    monkeypatch.setattr(
        batch_decoder.BatchDecoder, "_decode_rows", lambda *given: (next(firsts, int)(), decode(*given))
    )
    (shared,) = dataset.options(threads=4)
    np.testing.assert_equal(shared, expected)
