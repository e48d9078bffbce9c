"""TIFFs whose samples are not of 8 or 16 unsigned bits."""

import io

import numpy as np
import pytest
import tifffile
from support.decoding import decode

from xloader.codecs import BadRowError, Image


def tiff(pixels, dtype, **options):
    tifffile.imwrite(stored := io.BytesIO(), np.array(pixels, dtype), **options)
    return [stored.getvalue()]


@pytest.mark.parametrize("dtype", ["int32", "uint32", ">i4", "int16", "int8"])
def test_values_without_a_scale_are_kept(dtype):
    pixels = [[0, 50], [100, 127]]
    for codec in (Image(mode="L"), Image(), Image(mode="P"), Image(mode="L", dtype="uint16")):
        assert decode(codec, tiff(pixels, dtype))["x"][0, ..., 0].tolist() == pixels
    assert decode(Image(mode="LA"), tiff(pixels, dtype))["x"][0, 1].tolist() == [[100, 255], [127, 255]]


def test_values_that_need_16_bits_name_that_dtype():
    with pytest.raises(BadRowError, match=r'from 0 to 300, beyond uint8\. Pass dtype="uint16"'):
        decode(Image(mode="L"), tiff([[0, 300]], "int32"))
    assert decode(Image(mode="L", dtype="uint16"), tiff([[0, 300]], "int32"))["x"].ravel().tolist() == [0, 300]


@pytest.mark.parametrize(
    "value",
    [
        tiff([[0, -1]], "int8"),
        tiff([[0, -1]], "int16"),
        tiff([[0, 70_000]], "int32"),
        tiff([[0, 2**31]], "uint32"),
        tiff([[0, 1]], "float32"),
        tiff([[0, 1]], "float64"),
        tiff(np.ones((2, 2, 3)), "uint32", photometric="rgb"),
        tiff(np.ones((2, 2, 3)), "float32", photometric="rgb"),
        tiff(np.ones((2, 2, 13)), "uint16", photometric="minisblack", planarconfig="contig"),
    ],
    ids=range(9),
)
def test_a_sound_tiff_that_cannot_be_read_is_not_called_damaged(value):
    with pytest.raises(BadRowError, match="Decode it in a map") as caught:
        decode(Image(mode="L", dtype="uint16"), value)
    assert "damaged" not in caught.value.problem
