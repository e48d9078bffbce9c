import hashlib
import io

import numpy as np
import PIL.Image
import pytest
from support.decoding import decode, deep_png, encode, scene

from xloader.codecs import Image
from xloader.errors import UsageError

MEAN, STD = np.array([0.485, 0.456, 0.406, 0.5]), np.array([0.229, 0.224, 0.225, 0.1])


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_it_is_numpys_arithmetic_on_the_plain_result(each_build, mode, channels_first, dtype):
    turned = PIL.Image.Exif()
    turned[0x0112] = 6
    pixels = scene(40, 70)
    column = [encode(pixels, kind) for kind in ("JPEG", "PNG", "BMP")]
    column += [encode(pixels, "JPEG", exif=turned), deep_png(pixels.astype(np.uint16) * 257)]
    mean, std = MEAN[: len(mode)], STD[: len(mode)]
    for crop in (None, "center", "random", "pad"):
        options = {"channels_first": channels_first, "dtype": dtype, "exif": True}
        plain = decode(Image((21, 27), crop, True, mode, "g", **options), column)
        normal = decode(Image((21, 27), crop, True, mode, "g", mean=mean, std=std, **options), column)
        spread = (-1, 1, 1) if channels_first else -1
        expected = (plain["x"] / np.iinfo(dtype).max - mean.reshape(spread)) / std.reshape(spread)
        assert normal["x"].dtype == np.float32
        np.testing.assert_allclose(normal["x"], expected, atol=2e-6)
        np.testing.assert_array_equal(normal["g"]["crop"], plain["g"]["crop"])


def test_it_agrees_with_pillow_and_each_statistic_works_alone():
    stored = encode(scene(30, 40))
    pixels = np.asarray(PIL.Image.open(io.BytesIO(stored))) / 255
    np.testing.assert_allclose(decode(Image(mean=0.5), [stored])["x"][0], pixels - 0.5, atol=1e-6)
    np.testing.assert_allclose(decode(Image(std=0.5), [[stored]])["x"][0][0], pixels * 2, atol=1e-6)
    np.testing.assert_allclose(decode(Image(mean=0), [stored])["x"][0], pixels, atol=1e-6)


def crops(size=(200, 300), **options):
    column = [encode(np.zeros(size, np.uint8))] * 200
    return decode(Image((2, 2), "random", mode="L", geometry="g", **options), column)["g"]["crop"]


def test_the_default_crops_never_change():
    """A resumed run must repeat its crops, also under a later release."""
    column = [encode(np.zeros(size, np.uint8)) for size in ((200, 300), (30, 900), (901, 33), (1, 1))] * 500
    found = decode(Image((2, 2), "random", mode="L", geometry="g"), column)["g"]["crop"]
    assert hashlib.sha256(found.astype("<i4").tobytes()).hexdigest()[:16] == "2bb9d57f05921d42"


def test_random_crops_fill_their_ranges():
    _, _, height, width = crops(scale=(0.1, 0.2), ratio=(1, 4)).T
    area, ratio = height * width / 60_000, width / height
    assert (area.min(), area.max()) == pytest.approx((0.1, 0.2), rel=0.04)
    assert (ratio.min(), np.median(ratio), ratio.max()) == pytest.approx((1, 2, 4), rel=0.1)
    assert crops(scale=(1, 1), ratio=(0.5, 0.5)).tolist() == [[0, 100, 200, 100]] * 200


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mean": (123.7, 116.3, 103.5)}, "divide it by 255"),
        ({"mean": 0.5, "std": 58}, "divide it by 255"),
        ({"std": 0}, "above 0"),
        ({"mean": float("nan")}, "from 0 to 1"),
        ({"mean": (0.5, 0.5, 0.5), "mode": "L"}, "each channel"),
        ({"mean": "0.5"}, "a number"),
        ({"mean": 0.5, "mode": "P", "resample": "nearest"}, "class numbers"),
        ({"scale": (0.5, 1)}, "crop='random'"),
        ({"scale": (8, 100), "crop": "random"}, "from 0 to 1"),
        ({"ratio": (2, 1), "crop": "random"}, "least, most"),
        ({"ratio": (0, 1), "crop": "random"}, "positive"),
    ],
)
def test_mistakes_are_refused(options, words):
    with pytest.raises(UsageError, match=words):
        Image((8, 8), **options)
