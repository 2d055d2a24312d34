"""Products and kernel gradients reach XLA in the forms that it runs well, also inside loops."""

import re

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
from numhlo import ops


@pytest.mark.parametrize("subscripts", ["abc,cd->abd", "abc,abd->cd", "acb,adb->adc", "bac,dca->abd"])
def test_products_of_stacks(subscripts):
    rng, sizes = np.random.default_rng(0), {"a": 7, "b": 9, "c": 11, "d": 13}
    operands = tuple(rng.normal(size=[sizes[axis] for axis in axes]) for axes in subscripts[:7].strip("-").split(","))
    assert_matches(lambda x, y: np.einsum(subscripts, np.tanh(x), y), operands)


@pytest.mark.parametrize(("stride", "padding", "dilation", "groups"), [(1, 1, 1, 1), (3, 0, 1, 2), (2, (0, 3), 2, 1)])
def test_kernel_gradient_in_a_loop(stride, padding, dilation, groups):
    def descend(w, x, steps):
        for _ in range(steps[0]):
            w = w - 0.01 * numhlo.grad(lambda w: np.sin(ops.conv(x, w, stride, padding, dilation, groups)).sum())(w)
        return w

    rng, compiled = np.random.default_rng(0), numhlo.compile(descend, strict=True, device="cpu")
    w, x = (rng.normal(0, 0.3, shape).astype(np.float32) for shape in ((3, 2, 4 // groups, 6), (2, 8, 7, 4)))
    steps = np.array([2])
    assert_close(compiled(w.astype(float), x.astype(float), steps).astype(np.float32), compiled(w, x, steps))
    assert set(re.findall(r"dim_labels=([\w>-]+)", compiled.lower(w, x, steps).optimized_hlo)) == {"b01f_01io->b01f"}
