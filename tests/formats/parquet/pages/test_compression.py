import pyarrow as pa
import pytest

from xloader.formats.parquet.pages.compression import CODECS, STREAM_CODECS, decompress, decompress_into

BODY = bytes(range(250)) * 4


@pytest.mark.parametrize("compression", sorted(name for name, codec in CODECS.items() if codec))
def test_a_page_must_decompress_to_the_size_that_it_claims(compression):
    stored = pa.compress(BODY, CODECS[compression])
    assert decompress(stored, 1000, compression).to_pybytes() == BODY
    for size in (999, 1001):
        with pytest.raises((pa.ArrowInvalid, OSError)):
            decompress(stored, size, compression)


@pytest.mark.parametrize("huge_page", [0, 1 << 20], ids=["streamed", "at once"])
@pytest.mark.parametrize("compression", STREAM_CODECS)
def test_a_page_must_fill_its_memory_exactly(monkeypatch, compression, huge_page):
    monkeypatch.setattr("xloader.formats.parquet.pages.compression.HUGE_PAGE", huge_page)
    stored = pa.compress(BODY, CODECS[compression])
    decompress_into(stored, out := memoryview(bytearray(1000)), compression)
    assert out == BODY
    for damaged, size in [(stored, 999), (stored, 1001), (stored[:-1], 1000)]:
        with pytest.raises((pa.ArrowInvalid, OSError)):
            decompress_into(damaged, memoryview(bytearray(size)), compression)
