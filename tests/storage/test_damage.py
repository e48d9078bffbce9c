"""Damaged Parquet page headers, on disk and on a server, in groups that are decoded at once and bit by bit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support.sources import chunks_of, layout_of, write

import xloader as xl
from xloader.context import ReadContext
from xloader.formats.parquet import groups, read_footer
from xloader.formats.parquet.footers import ARROW_FAULTS, byte_range
from xloader.formats.parquet.pages import pages
from xloader.storage import resolve

ROWS = 1200
WAYS = pytest.mark.parametrize("held_bytes", [0, 1 << 30], ids=["bit by bit", "at once"])


@pytest.fixture(params=["local", "remote"])
def put(request, tmp_path):
    """Stores a file's bytes, and returns its path or URL."""
    memory, url = MemoryFileSystem(), f"memory://{tmp_path.name}/a.parquet"

    def store(data):
        if request.param == "local":
            (tmp_path / "a.parquet").write_bytes(data)
            return tmp_path / "a.parquet"
        memory.pipe_file(url, bytes(data))
        memory.store[memory._strip_protocol(url)].created = 1  # Or each read waits for this second to end.
        return url

    yield store
    if memory.exists(url):
        memory.rm(url)


def read_into(batches, path, held_bytes):
    context = ReadContext()
    (file,) = resolve(path)
    footer = read_footer(file, context)
    rows, budget = range(footer.metadata.num_rows), groups.Budget(8, held_bytes, True)
    batches.extend(groups.read_group(file, footer, 0, rows, footer.schema.names, budget, context))


def header_places(path):
    data, chunk = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0)
    place = byte_range(chunk)[0]
    for page in pages(lambda count, start: data[start : start + count], chunk):
        yield from range(place, page.start)
        place = page.start + page.stored_size


@WAYS
@pytest.mark.parametrize(
    "options",
    [
        {"compression": "none", "data_page_version": "2.0"},
        {"dictionary_pagesize_limit": 4000, "data_page_version": "1.0"},
    ],
    ids=["version 2", "dictionary given up"],
)
def test_no_flipped_bit_of_a_header_gives_a_wrong_value(tmp_path, put, monkeypatch, held_bytes, options):
    monkeypatch.setattr(groups, "CHUNK_BYTES", 400)  # Rows are handed over long before their page ends.
    rng = np.random.default_rng(0)
    table = pa.table({"x": pa.array(rng.integers(0, 1000, ROWS), mask=rng.random(ROWS) < 0.1)})
    layout = {"data_page_size": 1, "write_batch_size": 500, "write_statistics": False}
    clean = write(tmp_path / "clean", table, write_page_checksum=True, **layout, **options)
    read_into(batches := [], put(clean.read_bytes()), held_bytes)
    assert pa.Table.from_batches(batches).equals(table)

    wrong = []
    for place in header_places(clean):
        for bit in range(8):
            data, batches, expected = bytearray(clean.read_bytes()), [], table
            data[place] ^= 1 << bit
            try:
                read_into(batches, put(data), held_bytes)
            except ARROW_FAULTS:
                expected = table[: sum(map(len, batches))]
            if not pa.Table.from_batches(batches, table.schema).equals(expected):
                wrong.append((place, bit))
    assert not wrong


@WAYS
@pytest.mark.parametrize("compression", ["zstd", "snappy"])
@pytest.mark.parametrize("column", ["numbers", "text", "blobs"])
def test_a_late_page_over_the_limit_is_refused(tmp_path, put, monkeypatch, held_bytes, compression, column):
    rng = np.random.default_rng(0)
    values = {
        "numbers": [*([number] for number in rng.random(9000)), [0.0] * 50_000],
        "text": [*(rng.bytes(8).hex() for _ in range(9000)), "x" * 400_000],
        "blobs": [*(rng.bytes(5000) for _ in range(30)), bytes(400_000)],
    }
    layout = {"data_page_size": 1, "write_batch_size": 20, "use_dictionary": False, "compression": compression}
    path = put(write(tmp_path / "clean", {"x": values[column]}, **layout).read_bytes())
    read_into(batches := [], path, held_bytes)
    assert pa.Table.from_batches(batches)["x"].to_pylist() == values[column]

    monkeypatch.setattr(xl.limits, "decompressed_bytes", 300_000)
    with pytest.raises(pa.ArrowInvalid, match="over the limit of 300,000"):
        read_into([], path, held_bytes)
    with pytest.raises(xl.DataError, match=r"a\.parquet, row group 0 .* 'x'.* xloader\.limits\.decompressed_bytes"):
        list(chunks_of(layout_of(path).source))


@pytest.mark.parametrize("checksums", [False, True])
def test_checking_headers_fetches_nothing_more(web, tmp_path, checksums):
    table = pa.table({name: np.random.default_rng(0).random(20_000) for name in "abc"})
    path = write(tmp_path / "a", table, compression="zstd", write_page_checksum=checksums, data_page_size=10_000)
    web.put("a", path.read_bytes())
    source = layout_of(web.url("a")).source
    web.proxy.requests.clear()
    assert pa.Table.from_batches(chunks_of(source)).equals(table)
    assert web.proxy.bytes_sent <= path.stat().st_size
