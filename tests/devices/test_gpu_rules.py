"""What a GPU does differently. These run on the GPU if one is chosen, and otherwise on the stand-in."""

import operator

import numpy as np
import pytest
from chosen_device import stand_in
from oracle import assert_close

import numhlo
from numhlo import passes
from numhlo.ir import primitives as p
from numhlo.lowering import Target, lower
from numhlo.passes.raising.counting import CountedLoop
from numhlo.runtime import devices, executables


def on_gpu(function):
    default = devices.resolve_device(None)
    return numhlo.compile(function, strict=True, device=default if default.platform == "gpu" else stand_in())


def tuned(function, *args):
    return passes.tune(on_gpu(function).lower(*args).graph, "gpu")


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("function", [operator.truediv, lambda a, b: np.sqrt(a), lambda a, b: np.floor(a * b / b)])
def test_quotients_and_roots_are_rounded_exactly(function, dtype):
    a, b = np.random.default_rng(0).integers(1, 200, (2, 5000)).astype(dtype)
    assert np.array_equal(on_gpu(function)(a, b), function(a, b))
    assert {x.output.dtype for x in tuned(function, a, b).walk() if x.op in (p.div, p.sqrt)} == {np.dtype("f8")}


def test_narrowing_casts_stay():
    x = np.linspace(0.1, 1, 1000)
    assert np.array_equal(on_gpu(lambda x: x.astype("f4").astype("f8"))(x), x.astype("f4"))
    assert executables.xla_options(stand_in())["xla_allow_excess_precision"] is False


@pytest.mark.parametrize("shape", [(3, 4, 4), (2, 40, 35), (1, 3, 5)])
def test_singular_values_of_a_stack(shape):
    a = np.random.default_rng(0).normal(size=shape)
    assert "cusolver_gesvd" in str(lower(tuned(np.linalg.svdvals, a), Target("gpu")))
    assert np.array_equal(on_gpu(np.linalg.matrix_rank)(a), np.linalg.matrix_rank(a))


@pytest.mark.parametrize("dtype", ["i4", "i8", "c8"])
def test_convolutions_that_cudnn_lacks(dtype):
    x, w = np.arange(50).reshape(1, 5, 5, 2).astype(dtype), np.arange(24).reshape(2, 2, 2, 3).astype(dtype)
    assert "convolution" not in {node.op.name for node in tuned(numhlo.ops.conv, x, w).walk()}
    assert_close(numhlo.ops.conv(x, w), on_gpu(numhlo.ops.conv)(x, w))


def deposit(grid, at, values):
    np.add.at(grid, at, values)
    return grid


def test_complex_scatters_are_real_ones():
    args = np.zeros(4, complex), np.array([1, 3, 1]), np.array([1j, 2, 3 + 1j])
    assert [x.output.dtype.kind for x in tuned(deposit, *args).walk() if x.op is p.scatter] == ["f", "f"]
    assert on_gpu(deposit)(*args).tolist() == [0, 3 + 2j, 0, 2]


def hop(seen, links):
    at = 0
    for _ in range(50):
        at = links[at]
        seen[at] += 1


@pytest.mark.parametrize("links", [[1, 2, 0, 0], [1, 2, 9, 0]])
def test_a_checked_loop_keeps_its_count_and_still_stops_at_an_error(links):
    links, got, want = np.array(links), np.zeros(4), np.zeros(4)
    (loop,) = (node for node in tuned(hop, got, links).nodes if node.op is p.while_)
    assert not CountedLoop.of(loop).conditions
    for function, seen in ((hop, want), (on_gpu(hop), got)):
        if 9 in links:
            with pytest.raises(IndexError, match="index 9"):
                function(seen, links)
        else:
            function(seen, links)
    assert np.array_equal(got, want)
