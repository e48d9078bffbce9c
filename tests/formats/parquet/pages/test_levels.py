import numpy as np
import pytest

from xloader._native.pages import DeclinedError, count_zeros, decode_rle, encode_rle


@pytest.mark.parametrize("bits", [0, 1, 2, 7, 24, 25, 32])
def test_numbers_of_any_width_are_read_back(bits):
    numbers = np.random.default_rng(bits).integers(1 << bits, size=21).astype(np.uint32)
    assert np.array_equal(decode_rle(encode_rle(numbers, bits), bits, 21), numbers)


def test_a_last_group_may_lack_the_bytes_that_no_number_uses():
    stored = encode_rle(np.array([0, 9, 0], np.uint32), 8)
    assert decode_rle(stored[:4], 8, 3).tolist() == [0, 9, 0]
    assert count_zeros(stored[:4], 8, 3) == (2, True, len(stored))
    with pytest.raises(DeclinedError):
        decode_rle(stored[:4], 8, 4)
