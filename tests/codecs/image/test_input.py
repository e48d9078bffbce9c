import contextlib
import io
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from support.decoding import decode, deep_png, encode, scene

from xloader.codecs import BadRowError, Image
from xloader.errors import MissingExtraError, SchemaError
from xloader.limits import limits
from xloader.runtime import blocking

PIXELS = scene(96, 64)
JPEG, PNG = encode(PIXELS, "JPEG", quality=95), encode(PIXELS)
PROGRESSIVE = encode(PIXELS, "JPEG", progressive=True)
SMALL = Image((16, 16))


def fault(codec, column):
    with pytest.raises(BadRowError) as caught:
        decode(codec, column)
    return caught.value.row, caught.value.problem


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()])
def test_slices_structs_and_lists(kind):
    files = [encode(scene(20, 20, seed), "JPEG") for seed in range(4)]
    expected = decode(SMALL, files)["x"]
    struct_type = pa.struct({"bytes": kind, "path": pa.string()})
    structs = [{"bytes": data} for data in files]
    for column in (pa.array(files, kind), pa.array(structs, struct_type)):
        np.testing.assert_array_equal(decode(SMALL, column[1:3])["x"], expected[1:3])
        assert decode(SMALL, column[:0])["x"].shape == (0, 16, 16, 3)
    lists = decode(SMALL, pa.array([structs[:1], None, structs[1:], []], pa.list_(struct_type))[1:])["x"]
    assert lists.lengths.tolist() == [0, 3, 0]
    np.testing.assert_array_equal(lists.values, expected[1:])


def test_sizes_must_agree_unless_resized(each_build):
    other = encode(scene(8, 9), "JPEG")
    for row in range(4):
        files = [JPEG, PNG, JPEG]
        files.insert(row, other)
        found, problem = fault(Image(), files)
        assert found == row and "(8, 9)" in problem and "(96, 64)" in problem and "size=" in problem
    assert fault(Image((4, 4), stored_size=(8, 9)), [other, JPEG]) == (
        1,
        "the image's (height, width) is (96, 64), but (8, 9) is declared for it.",
    )
    assert Image(stored_size=(8, 9)).outputs(pa.field("x", pa.binary()))["x"].shape == (8, 9, 3)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "null"),
        (b"", "is empty"),
        (b"<html>\x1b[2J", r"starts with b'<html>\x1b[2J'"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "no image in a known format"),
        (JPEG[:100], "damaged"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "damaged"),
        (JPEG[:1000] + JPEG[2500:], "damaged"),
        (PNG[: len(PNG) // 2], "damaged"),
        (PNG[:-16] + b"\0\0\0\0" + PNG[-12:], "checksum"),
        (encode(np.zeros((4, 4), np.float32), "TIFF"), "holds floats"),
    ],
    ids=range(10),
)
def test_a_bad_image_names_its_row(each_build, value, words):
    row, problem = fault(SMALL, [JPEG, PNG, value, JPEG])
    assert row == 2 and words in problem
    row, problem = fault(SMALL, [[JPEG], [], [PNG, value]])
    assert row == 2 and problem.startswith("in item 1 of its list")


@pytest.mark.parametrize("data", [JPEG, PROGRESSIVE, encode(PIXELS, "JPEG", restart_marker_blocks=2)], ids=range(3))
def test_a_cut_below_the_crop_is_still_noticed(each_build, data):
    codec = Image((4, 4), "center", fraction=0.1)
    for length in [*range(0, len(data), 37), len(data) - 2, len(data) - 1]:
        assert fault(codec, [data, data[:length]])[0] == 1


def test_an_image_stored_as_a_path():
    row, problem = fault(SMALL, [{"bytes": PNG, "path": "a.png"}, {"bytes": None, "path": "b.png"}])
    assert row == 1 and "'b.png'" in problem


def test_class_numbers_need_a_mask(each_build):
    assert "mode RGB" in fault(Image(mode="P"), [PNG])[1]
    assert "JPEG" in fault(Image(mode="P"), [JPEG])[1]
    assert "beyond uint8" in fault(Image(mode="P"), [deep_png(np.full((2, 2, 1), 300))])[1]


def test_pixel_limit(each_build, monkeypatch):
    sides = JPEG.index(b"\xff\xc0") + 5
    huge_jpeg = JPEG[:sides] + struct.pack(">HH", 60_000, 60_000) + JPEG[sides + 4 :]
    for data in (huge_jpeg, deep_png(np.zeros((1, 1, 3)), claimed_size=(60_000, 60_000))):
        for codec in (SMALL, Image()):
            assert "3,600,000,000 pixels" in fault(codec, [data])[1]
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(limits, "image_pixels", 96 * 64)
    decode(SMALL, [JPEG, PNG])
    monkeypatch.setattr(limits, "image_pixels", 96 * 64 - 1)
    assert all("limits.image_pixels" in fault(SMALL, [data])[1] for data in (JPEG, PNG))


def test_random_damage_gives_an_image_or_a_bad_row(each_build, monkeypatch):
    monkeypatch.setattr(limits, "image_pixels", 1 << 20)
    rng = np.random.default_rng(0)
    files = [JPEG, PROGRESSIVE, PNG, encode(PIXELS, "WEBP"), encode(PIXELS, "GIF"), encode(PIXELS, "JPEG", "CMYK")]
    decoded = 0
    for attempt in range(600):
        data = np.frombuffer(files[attempt % len(files)], np.uint8).copy()
        data[rng.integers(0, rng.choice([40, 200, len(data)]), 2)] = rng.integers(0, 256, 2)
        with contextlib.suppress(BadRowError):
            decoded += len(decode(Image((8, 8), "random", exif=attempt % 5 == 0), [data.tobytes()], attempt)["x"])
    assert 50 < decoded < 550


def test_other_types_are_refused():
    with pytest.raises(SchemaError, match="'x' is string"):
        decode(SMALL, ["cat.jpg"])
    with pytest.raises(SchemaError, match="new name"):
        decode(Image(geometry="x"), [PNG])


def test_a_missing_decoder_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    with pytest.raises(MissingExtraError, match=r"xloader\[images\]"):
        decode(SMALL, [PNG])


def test_threads_share_a_codec(each_build):
    codec, files = Image((32, 32), "random", True), [JPEG, PNG, PROGRESSIVE] * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: decode(codec, files, seed)["x"], range(8)))
    for seed, result in enumerate(results):
        np.testing.assert_array_equal(result, decode(codec, files, seed)["x"])


def test_a_stopped_worker_gives_up():
    stopped = threading.Event()
    stopped.set()
    with ThreadPoolExecutor(1, initializer=blocking.register_thread, initargs=(None, stopped)) as pool:
        assert isinstance(pool.submit(decode, SMALL, [JPEG]).exception(), blocking.StoppedError)


def test_decoders_do_not_clash_with_tensorflow_s():
    script = """
import sys, numpy as np, pyarrow as pa, tensorflow as tf
from xloader.codecs import Image
data = sys.stdin.buffer.read()
ours = Image().decode(pa.field("x", pa.binary()), pa.array([data]), np.zeros(1, np.uint64))["x"][0]
assert np.abs(ours.astype(int) - tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE")).max() <= 1
png = pa.array([tf.io.encode_png(ours).numpy()])
assert (Image().decode(pa.field("x", pa.binary()), png, np.zeros(1, np.uint64))["x"][0] == ours).all()
"""
    subprocess.run([sys.executable, "-c", script], input=JPEG, check=True)


@pytest.mark.parametrize("format", ["TIFF", "PPM"])
def test_deep_colour_that_would_lose_its_low_bits_is_refused(format):
    samples = np.full((2, 2, 3), 0x8001, np.uint16)
    if format == "TIFF":
        tifffile.imwrite(out := io.BytesIO(), samples, photometric="rgb")
    deep = out.getvalue() if format == "TIFF" else b"P6 2 2 65535 " + samples.astype(">u2").tobytes()
    assert (decode(Image(), [deep])["x"] == 0x80).all()
    assert (decode(Image(dtype="uint16"), [encode(np.full((2, 2, 3), 9, np.uint8), format)])["x"] == 9).all()
    with pytest.raises(BadRowError, match=f"high 8 bits of a colour {format}"):
        decode(Image(dtype="uint16"), [deep])
