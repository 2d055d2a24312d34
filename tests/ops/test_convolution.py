"""Convolutions in NumPy and compiled, against `jax.lax`."""

import itertools

import jax
import ml_dtypes
import numpy as np
import pytest
from graph_evaluator import evaluate, run_graph
from oracle import assert_close, assert_matches

import numhlo
from numhlo import ops
from numhlo.ir import Builder, Type, windows
from numhlo.ops.geometry import slide_over
from numhlo.passes.rewriting import rewrite
from numhlo.passes.rules.convolutions import cheaper_convolutions


def random_case(seed):
    """An input, a kernel, and the options of a convolution."""
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(rng.integers(1, 4))
    window, stride, dilation = rng.integers(1, 4, (3, rank))
    sizes = (window - 1) * dilation + rng.integers(1, 5, rank)
    channels, features = rng.integers(1, 3, 2)
    padding = ["same", "valid", 1, rng.integers(0, 4, (rank, 2)).tolist()][seed % 4]
    x, w = rng.normal(size=(2, *sizes, channels * groups)), rng.normal(size=(*window, channels, features * groups))
    return x, w, (tuple(stride.tolist()), padding, tuple(dilation.tolist()), groups)


def reference(x, w, stride, padding, dilation, groups):
    axes = "DHW"[: x.ndim - 2]
    padding = padding.upper() if isinstance(padding, str) else [(1, 1)] * len(axes) if padding == 1 else padding
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    with jax.enable_x64():
        return np.asarray(jax.lax.conv_general_dilated(x, w, stride, padding, None, dilation, layout, groups))


def with_gradients(function, x, w, options):
    y, pull = numhlo.vjp(lambda x, w: function(x, w, *options), x, w)
    return y, *pull(np.cos(y))


def assert_gradients_are_adjoint(function, x, w, options, found, tolerance):
    y, by_x, by_w = found
    dx, dw = np.sin(x), np.sin(w)
    np.testing.assert_allclose(y, function(x, w, *options), atol=tolerance)
    np.testing.assert_allclose(np.vdot(by_x, dx), np.vdot(np.cos(y), function(dx, w, *options)), atol=10 * tolerance)
    np.testing.assert_allclose(np.vdot(by_w, dw), np.vdot(np.cos(y), function(x, dw, *options)), atol=10 * tolerance)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 36))])
def test_values_and_gradients(seed):
    x, w, options = random_case(seed)
    assert_close(reference(x, w, *options), ops.conv(x, w, *options))
    x, w, tolerance = (x, w, 1e-12) if seed % 5 == 1 else (x.astype(np.float32), w.astype(np.float32), 3e-5)
    compiled = numhlo.compile(with_gradients, strict=True)
    assert_gradients_are_adjoint(ops.conv, x, w, options, compiled(ops.conv, x, w, options), tolerance)
    assert compiled.lower(ops.conv, x, w, options).stablehlo.count("stablehlo.convolution") == 3


def stamped(x, w, stride, padding, dilation, groups, extra):
    """A transposed convolution by its definition."""
    window, (channels, features) = w.shape[:-2], (w.shape[-2], w.shape[-1] // groups)
    sizes = (np.array(x.shape[1:-1]) - 1) * stride + (np.array(window) - 1) * dilation + 1 + extra
    y = np.zeros((len(x), *sizes, w.shape[-1]))
    for at, tap, group in itertools.product(np.ndindex(x.shape[1:-1]), np.ndindex(window), range(groups)):
        ins, outs = (slice(group * count, (group + 1) * count) for count in (channels, features))
        y[:, *(np.multiply(at, stride) + np.multiply(tap, dilation)), outs] += x[:, *at, ins] @ w[*tap, :, outs]
    return y[:, *(slice(low, size - high) for (low, high), size in zip(padding, sizes, strict=True))]


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 18))])
def test_transposed(seed):
    x, w, (stride, _, dilation, groups) = random_case(seed)
    padding = [(size // 2, size // 3) for size in x.shape[1:-1]]
    options = (stride, padding, dilation, groups, [max(pair) - 1 for pair in zip(stride, dilation, strict=True)])
    assert_close(stamped(x, w, *options), ops.conv_transpose(x, w, *options))
    same = ops.conv_transpose(x, w, stride, "same", dilation, groups)
    assert same.shape[1:-1] == tuple(np.multiply(x.shape[1:-1], stride))
    x, w = x.astype(np.float32), w.astype(np.float32)
    found = numhlo.compile(with_gradients, strict=True)(ops.conv_transpose, x, w, options)
    assert_gradients_are_adjoint(ops.conv_transpose, x, w, options, found, 1e-4)


@pytest.mark.slow
def test_transposed_as_in_pytorch():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1, 3, 6, 4)), rng.normal(size=(3, 3, 2, 6))
    weight = torch.tensor(w.reshape(3, 3, 2, 2, 3).transpose(3, 2, 4, 0, 1).reshape(4, 3, 3, 3))
    images = torch.tensor(x).permute(0, 3, 1, 2)
    theirs = torch.nn.functional.conv_transpose2d(images, weight, None, (2, 3), (1, 2), 1, 2, (2, 1))
    assert_close(theirs.permute(0, 2, 3, 1).numpy(), ops.conv_transpose(x, w, (2, 3), (1, 2), (2, 1), 2, 1))


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize("seed", range(6))
def test_vmap_of_second_derivatives(seed, in_axes):
    x, w, options = random_case(seed)

    def slopes(x, w):
        by_x, by_w = numhlo.grad(lambda x, w: np.sum(np.sin(ops.conv(x, w, *options))), (0, 1))(x, w)
        return np.array(np.sum(by_x**2) + np.sum(by_w**2))

    def curvature(x, w):
        by_x, by_w = numhlo.grad(slopes, (0, 1))(x, w)
        return np.array([np.vdot(by_x, x) + np.vdot(by_w, w), numhlo.jvp(slopes, (x, w), (x, w))[1]])

    batches = [a if axis is None else np.stack([np.cos(a), a]) for a, axis in zip((x, w), in_axes, strict=True)]
    found = evaluate(numhlo.vmap(curvature, in_axes), *batches)[1]
    ahead, behind = (evaluate(slopes, x * scale, w * scale) for scale in (1 + 1e-6, 1 - 1e-6))
    np.testing.assert_allclose(found, (ahead - behind) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    "first, second",
    [
        (np.float16, np.float16),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        (np.uint8, np.float32),
        (np.int8, np.int32),
        (np.float32, np.complex128),
        (bool, bool),
    ],
)
def test_dtypes(first, second):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(0, 3, (1, 5, 4, 900)).astype(first), rng.uniform(0, 3, (2, 2, 900, 2)).astype(second)
    assert ops.conv(x, w).dtype == np.result_type(x, w)
    assert_matches(lambda x, w: (ops.conv(x, w, 2, 1), ops.conv_transpose(x, w, 2)), (x, w))


def test_arrays_and_empty_operands():
    x, w, options = random_case(1)
    found = ops.conv(numhlo.to_device(x), w, *options[:3], groups=options[3])
    assert isinstance(found, numhlo.Array)
    assert_close(ops.conv(x, w, *options), numhlo.to_numpy(found))
    assert_matches(ops.conv, (x[:0], w, *options), (x[..., :0], w[..., :0, :], *options))


@pytest.mark.parametrize(
    "w, options, error, message",
    [
        ((3, 4), {}, ValueError, "1 to 3 spatial axes"),
        ((3, 3, 2), {}, ValueError, "has 4 channels"),
        ((3, 2, 3), {"groups": 2}, ValueError, "cannot be split"),
        ((3, 4, 2), {"dilation": 3}, ValueError, "spans"),
        ((0, 4, 2), {}, ValueError, "empty"),
        ((3, 4, 2), {"stride": 0}, ValueError, "at least 1"),
        ((3, 4, 2), {"stride": 1.5}, TypeError, "integers"),
        ((3, 4, 2), {"padding": (1, 2)}, ValueError, "needs 1 entry"),
        ((3, 4, 2), {"padding": "full"}, ValueError, "same"),
    ],
)
def test_bad_arguments(w, options, error, message):
    def call(x, w):
        return ops.conv(x, w, **options)

    for function in (call, numhlo.compile(call, strict=True)):
        with pytest.raises(error, match=message):
            function(np.ones((1, 5, 4)), np.ones(w))


@pytest.mark.parametrize("seed", range(40))
def test_the_cpus_other_forms(seed, monkeypatch):
    monkeypatch.setattr("numhlo.thresholds.UNROLLED_CONVOLUTION_TAPS", 128 if seed % 5 else 1)
    x, w, options = random_case(seed)
    with Builder() as builder:
        operands = [builder.graph.add_param(Type(a.shape, a.dtype)) for a in (x, w)]
        sliding, groups = slide_over(x.shape[1:-1], w.shape[:-2], *options[:3]), options[3]
        if seed % 2:
            sliding = slide_over(x.shape[1:-1], w.shape[:-2], *options[:2], 1)
        y = windows.convolve(*operands, "output", sliding, groups)
        builder.graph.results = [
            y,
            windows.convolve(operands[1], y, "input", sliding, groups),
            windows.convolve(operands[0], y, "kernel", sliding, groups),
        ]
    rewritten = rewrite(builder.graph, [cheaper_convolutions])
    assert not any(node.op is windows.convolution for node in rewritten.walk())
    assert_close(run_graph(builder.graph, x, w), run_graph(rewritten, x, w))


@pytest.mark.slow
@pytest.mark.parametrize(
    "window, channels, stride, dilation, groups",
    [(3, 32, 2, 1, 1), (1, 32, 2, 1, 1), (4, 32, 4, 1, 1), (3, 8, 2, 2, 4), (5, 1, 2, 1, 32), (12, 1, 1, 1, 32)],
)
def test_sizes_that_reach_xlas_library_kernels(window, channels, stride, dilation, groups):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, 30, 33, 32), np.float32)
    w = rng.standard_normal((window, window, channels, 64), np.float32) / (window * channels**0.5)
    options = (stride, window // 2, dilation, groups)
    found = numhlo.compile(with_gradients, strict=True)(ops.conv, x, w, options)
    sliding, seed = slide_over(x.shape[1:-1], w.shape[:-2], *options[:3]), np.cos(found[0])
    roles = {"output": (x, w), "input": (w, seed), "kernel": (x, seed)}
    for (result, operands), ours in zip(roles.items(), found, strict=True):
        np.testing.assert_allclose(ours, windows.convolve_in_numpy(*operands, result, sliding, groups), atol=3e-3)
