"""Window reductions, against a loop over the windows."""

import ml_dtypes
import numpy as np
import pytest
from graph_evaluator import evaluate
from oracle import assert_close, assert_matches

import numhlo
from numhlo import ops

# The shape, and the window, stride, padding and dilation
CASES = {
    "tiles": ((2, 5, 4, 3), (1, 2, 2, 1), (1, 2, 2, 1), [(0, 0)] * 4, (1,) * 4),
    "overlapping": ((6, 7), (3, 3), (2, 2), [(1, 1)] * 2, (1, 1)),
    "gaps": ((9, 8), (2, 1), (3, 4), [(1, 0), (0, 2)], (2, 1)),
    "dilated": ((7, 6), (2, 3), (1, 1), [(0, 3), (2, 0)], (3, 2)),
    "wide": ((2, 90), (1, 70), (1, 2), [(0, 0), (3, 4)], (1, 1)),
    "whole": ((9, 9, 2), (9, 9, 1), (9, 9, 1), [(0, 0)] * 3, (1,) * 3),
}


def by_windows(x, combine, window, stride, padding, dilation):
    """The result, and the gradient of the sum of its sines."""
    places = np.pad(np.arange(x.size).reshape(x.shape), padding, constant_values=-1)
    spans = (np.array(window) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(places, spans)
    windows = windows[tuple(slice(None, None, step) for step in stride + dilation)]
    result, gradient = np.zeros(windows.shape[: x.ndim]), np.zeros(x.size)
    for at in np.ndindex(result.shape):
        taps = windows[at][windows[at] >= 0]
        if combine != "add" and not taps.size:
            result[at] = -np.inf if combine == "max" else np.inf
            continue
        taps = taps if combine == "add" else taps[[getattr(np, f"arg{combine}")(x.flat[taps])]]
        result[at] = x.flat[taps].sum()
        gradient[taps] += np.cos(result[at])
    return result, gradient.reshape(x.shape)


def data(shape):
    return np.random.default_rng(0).integers(-3, 4, shape) / 2  # with ties


def loss(x, options):
    pooled = ops.reduce_window(x, *options)
    return np.sin(np.where(np.isinf(pooled), 0, pooled)).sum(), pooled


@pytest.mark.parametrize("combine", ["add", "max", pytest.param("min", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, combine):
    x, options = data(CASES[name][0]), (combine, *CASES[name][1:])
    result, gradient = by_windows(x, *options)
    assert_close(result, ops.reduce_window(x, *options))
    assert_close((gradient, result), numhlo.grad(lambda x: loss(x, options), has_aux=True)(x))


@pytest.mark.parametrize("combine", ["add", "min"])
@pytest.mark.parametrize("name", CASES)
def test_vmap_of_second_derivatives(name, combine):
    shape, options = CASES[name][0], (combine, *CASES[name][1:])
    x, change = np.random.default_rng(1).normal(size=(2, *shape))

    def value(x):
        return loss(x, options)[0]

    def both_ways(x):
        forward_over_reverse = numhlo.jvp(numhlo.grad(value), (x,), (change,))[1]
        return np.stack([forward_over_reverse, numhlo.grad(lambda x: numhlo.jvp(value, (x,), (change,))[1])(x)])

    ahead, behind = (by_windows(x + step * change, *options)[1] for step in (1e-6, -1e-6))
    for found in evaluate(numhlo.vmap(both_ways), np.stack([change, x]))[1]:
        np.testing.assert_allclose(found, (ahead - behind) / 2e-6, atol=1e-5)


def test_the_gradient_of_max_pooling_has_no_scatter():
    shape, *options = CASES["overlapping"]
    gradient = numhlo.compile(lambda x: numhlo.grad(loss, has_aux=True)(x, ("max", *options)))
    assert "stablehlo.scatter" not in gradient.lower(data(shape)).stablehlo


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16])
def test_dtypes(dtype):
    def pooled(x):
        return [ops.reduce_window(x, combine, (1, 400), (1, 300), "same") for combine in ("add", "max", "min")]

    x = (data((2, 700)) + 2).astype(dtype)
    assert [each.dtype for each in pooled(x)] == [x.sum().dtype, x.dtype, x.dtype]
    assert_matches(pooled, (x,))


@pytest.mark.parametrize("window", [2, 32])
def test_nan_wins(window):
    x = data((4, 64, 64, 8)).astype(np.float32)
    x[1, 3, 3, 0] = x[2, 32, 32, 7] = np.nan
    options = ("max", (1, window, window, 1), (1, window, window, 1))
    assert np.isnan(ops.reduce_window(x, *options)).sum() == 2
    assert_matches(lambda x: ops.reduce_window(x, *options), (x,))


def test_the_result_is_a_fresh_array():
    x = data((3, 4))
    assert not np.shares_memory(ops.reduce_window(x, "max", 1), x)
    assert isinstance(ops.reduce_window(numhlo.to_device(x), "max", 2), numhlo.Array)
    assert_matches(lambda x: ops.reduce_window(x, "add", (1, 2)), (x[:0],))


@pytest.mark.parametrize(
    "options, message", [(("mean", 2), "combine"), (("max", (2,)), "2 entries"), (("max", 4), "spans")]
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ops.reduce_window(np.ones((3, 4)), *options)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_large_images_of_bytes(dtype):
    """XLA's library kernels, which only large arrays reach, have faults with bytes."""

    def filtered(x):
        pooled = [ops.reduce_window(x, combine, (1, 2, 2, 1), (1, 2, 2, 1)) for combine in ("add", "max", "min")]
        return *pooled, ops.conv(x, x[0, :3, :6].reshape(3, 3, 8, 2)), ops.conv(x, x[0, :3, :3, None], groups=8)

    assert_matches(filtered, (np.random.default_rng(0).integers(256, size=(2, 64, 64, 8)).astype(dtype),))
