import csv
import io

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import decode, deep_png, encode, scene

from xloader._native import pixels
from xloader.codecs import Image

pytestmark = pytest.mark.filterwarnings("error")
CROPS = [None, "center", "random", "pad"]


def by_pillow(data, codec, geometry, row):
    """Pillow's crop, resize and flip of each channel, as the geometry describes them."""
    image = PIL.Image.open(io.BytesIO(data))
    if codec.exif:
        image = PIL.ImageOps.exif_transpose(image)
    if image.mode == "I;16":  # Pillow would clip it to white.
        grey = np.asarray(image)
        alpha = np.where(grey == image.info.get("transparency", -1), 0, 255)
        image = PIL.Image.fromarray(np.dstack([grey >> 8, alpha]).astype(np.uint8))
    image = image.convert("RGBA").convert(codec.mode)
    assert tuple(geometry["size"][row]) == image.size[::-1]
    top, left, height, width = geometry["crop"][row].tolist()
    y, x, new_height, new_width = geometry["placed"][row].tolist()
    bands = image.crop((left, top, left + width, top + height)).split()
    resized = np.dstack([band.resize((new_width, new_height), PIL.Image.BILINEAR) for band in bands])
    out = np.zeros((*(codec.size or (height, width)), len(bands)), int)
    out[y : y + new_height, x : x + new_width] = resized[:, ::-1] if geometry["flip"][row] else resized
    return out


def assert_near_pillow(codec, files, seed=0):
    """The tolerance that docs/images.md states."""
    decoded = decode(codec, files, seed)
    geometry = decoded["g"]
    for row, (data, image) in enumerate(zip(files, decoded["x"], strict=True)):
        error = np.abs(
            (image.transpose(1, 2, 0) if codec.channels_first else image) - by_pillow(data, codec, geometry, row)
        )
        is_jpeg = data.startswith(b"\xff\xd8")
        shrinks = (geometry["crop"][row, 2:] / geometry["placed"][row, 2:]).min()
        if is_jpeg and (shrinks >= 3 or codec.mode.startswith("L")):
            assert error.mean() <= 2, (row, codec)
        else:
            assert error.max() <= (3 if PIL.Image.open(io.BytesIO(data)).mode == "CMYK" else 2), (row, codec)


@pytest.fixture(scope="module")
def corpus_images(corpus):
    with open(corpus / "MANIFEST.tsv", newline="") as manifest:
        rows = [row for row in csv.DictReader(manifest, delimiter="\t") if row["payload kind"] == "image"]
    assert len(rows) >= 20
    return [(corpus / "public" / row["path"]).read_bytes() for row in rows]


@pytest.mark.parametrize("crop", CROPS)
@pytest.mark.parametrize("size", [(224, 224), (40, 56)])
def test_corpus_in_one_column(corpus_images, each_build, crop, size):
    assert_near_pillow(Image(size, crop, flip=True, geometry="g", exif=crop == "random"), corpus_images)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
def test_corpus_at_stored_size(corpus_images, each_build, mode):
    for data in corpus_images:
        assert_near_pillow(Image(mode=mode, geometry="g"), [data])


def odd_files():
    rgb = scene(90, 121)
    return [
        *(encode(rgb, "JPEG", subsampling=s, progressive=p) for s in (0, 1, 2) for p in (False, True)),
        encode(rgb, "JPEG", restart_marker_blocks=3),
        encode(rgb, "JPEG", keep_rgb=True),
        encode(rgb, "JPEG") + b"trailing bytes",
        encode(rgb, "JPEG").replace(b"\xff\xc0", b"stray\xff\xc0", 1),
        *(encode(rgb, "JPEG", mode) for mode in ("L", "CMYK")),
        *(encode(rgb, "PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *(encode(rgb, format) for format in ("WEBP", "GIF", "BMP", "TIFF", "PPM")),
    ]


@pytest.mark.parametrize("size", [(50, 64), (200, 150)])
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_every_kind_of_file_in_one_column(each_build, size, mode):
    assert_near_pillow(Image(size, "random", True, mode, "g"), odd_files())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    stored=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    size=st.tuples(st.integers(1, 80), st.integers(1, 80)),
    crop=st.sampled_from(CROPS),
    mode=st.sampled_from(["RGB", "L", "RGBA", "LA"]),
    format=st.sampled_from(["PNG", "JPEG"]),
    channels_first=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_sizes(stored, size, crop, mode, format, channels_first, seed):
    data = encode(scene(*stored, seed), format, "L" if mode.startswith("L") else None)
    assert_near_pillow(Image(size, crop, True, mode, "g", channels_first=channels_first), [data] * 3, seed)


@pytest.mark.skipif("libjpeg-turbo" not in pixels.LINKED, reason="built without libjpeg-turbo")
@pytest.mark.parametrize("size", [(8, 8), (20, 30), (50, 50), (224, 224)])
def test_decoding_only_the_crop_changes_no_pixel(monkeypatch, size):
    rgb = scene(301, 403)
    kinds = [{"subsampling": 0}, {"subsampling": 1}, {}, {"progressive": True}, {"restart_marker_rows": 1}]
    files = [encode(rgb, "JPEG", **options) for options in kinds] * 12
    codec = Image(size, "random", flip=True)
    with monkeypatch.context() as patch:
        # So that the native decoders must take every row.
        patch.setattr("xloader.codecs.image.batch_decoder.EncodedImage", None)
        cropped = decode(codec, files)["x"]
    monkeypatch.setattr(pixels, "LINKED", [])
    np.testing.assert_array_equal(cropped, decode(codec, files)["x"])


@pytest.mark.skipif("libpng" not in pixels.LINKED, reason="built without libpng")
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
def test_libpng_gives_pillow_s_pixels(monkeypatch, mode):
    stored_modes = ["1", "L", "LA", *(["P", "RGB", "RGBA"] if "RGB" in mode else [])]
    rgba = np.random.default_rng(0).integers(0, 256, (21, 33, 4), np.uint8)
    files = [encode(rgba[..., :3] if stored == "P" else rgba, "PNG", stored) for stored in stored_modes]
    codec = Image((16, 16), "random", True, mode)
    with monkeypatch.context() as patch:
        patch.setattr("xloader.codecs.image.batch_decoder.EncodedImage", None)
        linked = decode(codec, files)["x"]
    monkeypatch.setattr(pixels, "LINKED", [])
    np.testing.assert_array_equal(linked, decode(codec, files)["x"])


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
@pytest.mark.parametrize("size", [(13, 9), (70, 131), (3, 2)])
def test_vector_and_portable_resizes_agree(mode, size):
    # uint16 always takes the portable loops, and leaves 8-bit values as they are.
    files = [encode(np.random.default_rng(0).integers(0, 256, (77, 99, 4), np.uint8))] * 4
    narrow, wide = (decode(Image(size, "random", True, mode, dtype=dtype), files)["x"] for dtype in ("uint8", "uint16"))
    np.testing.assert_array_equal(narrow, wide)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("crop", ["random", "pad"])
def test_exif_orientations(each_build, format, crop):
    files = []
    for orientation in range(10):
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        files.append(encode(scene(60, 85), format, exif=exif))
    assert_near_pillow(Image((40, 48), crop, True, geometry="g", exif=True), files)
    assert_near_pillow(Image(geometry="g", exif=True), files[5:9])
    assert_near_pillow(Image((40, 48), crop, True, geometry="g"), files)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_16_bit_png_is_exact(each_build, mode):
    samples = np.random.default_rng(1).integers(0, 1 << 16, (9, 14, len(mode)), np.uint16)
    np.testing.assert_array_equal(decode(Image(mode=mode, dtype=np.uint16), [deep_png(samples)])["x"][0], samples)
    np.testing.assert_array_equal(decode(Image(mode=mode), [deep_png(samples)])["x"][0], samples >> 8)


def test_16_bit_changes_mode_and_size():
    flat = deep_png(np.full((20, 30, 3), (65535, 1000, 7), np.uint16))
    assert (decode(Image((7, 45), mode="RGBA", dtype="uint16"), [flat])["x"] == (65535, 1000, 7, 65535)).all()
    assert (decode(Image(mode="L", dtype="uint16"), [flat])["x"] == 20183).all()


@pytest.mark.parametrize("stored_mode", ["L", "P"])
def test_masks_keep_their_class_numbers(stored_mode):
    classes = np.random.default_rng(2).choice(np.array([0, 7, 255], np.uint8), (45, 63))
    mask = PIL.Image.fromarray(classes)
    if stored_mode == "P":
        mask.putpalette(bytes(range(255, -1, -1)) * 3)
    mask.save(file := io.BytesIO(), "PNG")
    decoded = decode(Image((15, 21), mode="P", resample="nearest"), [file.getvalue()])["x"]
    np.testing.assert_array_equal(decoded[0, :, :, 0], classes[1::3, 1::3])
