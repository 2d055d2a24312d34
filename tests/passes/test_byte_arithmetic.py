import numpy as np
import pytest
from oracle import assert_matches

SHAPE = (72, 72)  # large enough for XLA to hand a reduction to its library


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_cast_beside_a_reduction_truncates(dtype):
    def scaled(x, y):
        return (x * 100 / x.max()).astype(dtype), y.astype(dtype).max(axis=0)

    x = np.random.default_rng(0).uniform(0, 100, SHAPE)
    assert_matches(scaled, (x, x.astype(np.float32)))


@pytest.mark.parametrize(("dtype", "other"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_arithmetic_beside_a_reduction_wraps(dtype, other):
    def extremes(a, b):
        return a - b.max(axis=0), [x.max(axis=0) for x in (a + b, a * b, -a, abs(b), b.astype(other))]

    assert_matches(extremes, tuple(np.random.default_rng(0).integers(0, 256, (2, *SHAPE)).astype(dtype)))
