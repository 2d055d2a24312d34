import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
from numhlo import ops

# The known answers of Threefry-2x32-20 in the Random123 library: key, counter and result, as pairs of words.
KNOWN = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
]


@pytest.mark.filterwarnings("error")
def test_known_answers():
    compiled = numhlo.compile(ops.random_bits, strict=True)
    for pairs in KNOWN:
        key, counter, result = (low | high << 32 for low, high in pairs)
        assert ops.random_bits(key, counter, 2)[0] == compiled(key, counter, 2)[0] == result


def test_elements_follow_the_counter_as_it_wraps():
    key, counter = np.uint64(7), np.uint64(2**64 - 5)
    bits = ops.random_bits(key, counter, (3, 70, 100))
    assert_close(ops.random_bits(7, 0, bits.size - 5), bits.ravel()[5:])
    assert_matches(ops.random_bits, (key, counter, bits.shape))


def test_vmap():
    found = numhlo.vmap(lambda key: ops.random_bits(key, 3, 2))(np.arange(3))
    assert_close(np.stack([ops.random_bits(key, 3, 2) for key in range(3)]), found)


@pytest.mark.parametrize("key, error", [(1.5, TypeError), (np.arange(2), TypeError), (-1, OverflowError)])
def test_bad_keys(key, error):
    for function in (ops.random_bits, numhlo.compile(ops.random_bits, strict=True)):
        with pytest.raises(error):
            function(key, 0, 2)
