"""numhlo inside JAX, and JAX inside numhlo."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import numhlo
from numhlo import interop

rng = np.random.default_rng(0)
X, W = rng.normal(size=4).astype(np.float32), rng.normal(size=(4, 4)).astype(np.float32)


def smooth(p, x, steps=3):
    u = p["w"] @ x
    for _ in range(steps):
        u[1:] = np.tanh(u[1:] + 0.5 * u[:-1])
    if u[0] > 0:
        u = u * 2
    return (u**2).sum()


def close(got, want, rtol=1e-4):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=rtol, atol=1e-5), got, want)


def test_jit_grad_and_vmap_of_a_compiled_function():
    g, p = numhlo.compile(smooth), {"w": W}
    close(jax.jit(g)(p, X), smooth(p, X))
    text = jax.jit(g).lower(p, X).as_text()
    assert "stablehlo.tanh" in text and "callback" not in text
    want = numhlo.grad(smooth, (0, 1))(p, X)
    close(jax.grad(g, (0, 1))(p, X), want)
    close(jax.jit(jax.grad(lambda x: 2 * g(p, jnp.sin(x))))(X), 2 * np.cos(X) * numhlo.grad(smooth, 1)(p, np.sin(X)))
    close(jax.vmap(g, (None, 1))(p, W), np.array([smooth(p, column) for column in W.T]))
    assert type(g(p, X)) is np.float32 and g.cache_info().fallbacks == 0 and not jax.config.jax_enable_x64


def test_higher_orders_and_mixed_transformations():
    def f(x):
        return np.sum(np.sin(x) * x[::-1])

    g = interop.jax_function(f)
    close(jax.jit(jax.hessian(g))(X), numhlo.hessian(f)(X))
    close(jax.jit(jax.grad(lambda xs: jax.vmap(g)(xs).sum()))(W), numhlo.vmap(numhlo.grad(f))(W))
    close(jax.jit(jax.grad(lambda t: jax.jvp(g, (X,), (t,))[1]))(X), numhlo.grad(f)(X))


def test_custom_rules_and_stop_gradient_are_kept():
    clipped = numhlo.custom_vjp(lambda x: x * 1)
    clipped.defvjp(lambda x: (x * 1, None), lambda _, g: (np.clip(g, -1, 1),))
    g = numhlo.compile(lambda x: (5 * clipped(x) + numhlo.stop_gradient(x) ** 2).sum())
    close(jax.grad(g)(X), np.ones(4))


def test_64_bit_work_needs_no_flag_and_captures_stay_fresh():
    offsets = np.full(4, 1e12)

    def f(x, scale, z):
        return {"x": (x * scale + offsets) - 1e12, "count": (x > 0).sum(), "z": x * z, "name": "a"}

    g = interop.jax_function(f)
    for shift in (0, 1):
        offsets[0] += shift
        got, want = g(jnp.asarray(X), 0.5, 1 + 2j), f(X, 0.5, 1 + 2j)
        assert got.pop("name") == want.pop("name") and (got["x"].dtype, got["count"].dtype) == (np.float32, np.int32)
        close(got, want)
    with jax.enable_x64(True):
        assert g(jnp.asarray(X), jnp.asarray(0.5), 1j)["x"].dtype == np.float64
        assert g(jnp.asarray(X), 0.5, jnp.asarray(2.0))["z"].dtype == np.float32


def test_errors_and_writes_under_jax():
    pick = numhlo.compile(lambda x, i: x[i])
    close(jax.jit(pick)(X, 2), X[2])
    with pytest.raises(IndexError, match="7"):
        interop.jax_function(pick)(jnp.asarray(X), jnp.int32(7))
    with pytest.raises(Exception, match="IndexError"):
        jax.jit(pick)(X, 7).block_until_ready()
        jax.effects_barrier()

    def fill(x, returned):
        x[0] = 9
        return x if returned else None

    close(jax.jit(lambda x: numhlo.compile(fill)(x, True))(X), np.float32([9, *X[1:]]))
    with pytest.raises(numhlo.TraceError, match="writes to `x`"):
        jax.jit(lambda x: numhlo.compile(fill)(x, False))(X)
    with pytest.raises(numhlo.TraceError, match="calls Python"):
        jax.jit(numhlo.compile(lambda x: print(x)))(X)


def test_linear_algebra_under_jax():
    g = numhlo.compile(lambda a: np.linalg.eigvalsh(a @ a.T)[-1] + np.linalg.solve(a, X).sum())
    close(jax.jit(jax.value_and_grad(g))(W), numhlo.value_and_grad(g)(W), 1e-3)


def in_jax(p, x, *, count=2):
    return {"y": jnp.tile(jax.nn.softmax(p["w"] @ x * p["scale"]), count), "best": jnp.argmax(x)}


def test_a_jax_function_is_spliced_differentiably():
    spliced, p = interop.splice_jax(in_jax), {"w": W, "scale": 0.5}

    def loss(x, call=spliced):
        return (call(p, x * 2)["y"][1:] ** 2).sum()

    reference = lambda x: loss(x, in_jax)  # noqa: E731
    for count in (2, 3):
        close(spliced(p, X, count=count), jax.jit(in_jax, static_argnames="count")(p, X, count=count))
    assert spliced(p, X)["y"].dtype == np.float32 and spliced(p, X.astype(float))["y"].dtype == np.float64
    assert "callback" not in numhlo.compile(loss, strict=True).lower(X).stablehlo
    close(numhlo.vmap(numhlo.grad(loss))(W), jax.jit(jax.vmap(jax.grad(reference)))(W))
    close(numhlo.hessian(loss)(X), jax.jit(jax.hessian(reference))(X))
    assert not jax.config.jax_enable_x64


def test_a_spliced_function_in_a_loop_and_in_a_file(tmp_path):
    step = interop.splice_jax(
        lambda x: jnp.linalg.solve(W + 5 * jnp.eye(4, dtype=x.dtype), x) + jax.scipy.special.erf(x)
    )

    def loss(x, n):
        for _ in range(n):
            x = step(x)
        return x.sum()

    x, h = X.astype(float), np.eye(4) * 1e-6
    g = numhlo.compile(loss, strict=True)
    close(numhlo.grad(loss)(x, 20)[:2], np.array([(g(x + d, 20) - g(x - d, 20)) / 2e-6 for d in h[:2]]))
    numhlo.export(g, tmp_path / "f", x, 3)
    close(numhlo.load(tmp_path / "f")(x, 20), g(x, 20))


def test_what_cannot_be_spliced():
    with pytest.raises(numhlo.TraceError, match="effects"):
        interop.splice_jax(lambda x: jax.debug.print("{}", x))(X)
    with pytest.raises(numhlo.TraceError, match="calls Python"):
        interop.splice_jax(lambda x: jax.pure_callback(np.sort, x, x))(X)
    with pytest.raises(numhlo.TraceError, match="JAX cannot trace"):
        interop.splice_jax(lambda x: x if x[0] > 0 else -x)(X)
    with pytest.raises(TypeError, match="dot_general"):
        interop.splice_jax(jnp.matmul)(W, X[1:])
    for bad in ("not a module", b"ML\xefRxx", "module {}", "func.func @main(%x: tensor<?xf32>) { return }"):
        with pytest.raises(ValueError, match="cannot be spliced"):
            interop.splice_stablehlo(bad)


AXPY = """
func.func @main(%a: tensor<f32>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.broadcast_in_dim %a, dims = [] : (tensor<f32>) -> tensor<4xf32>
  %1 = stablehlo.multiply %0, %x : tensor<4xf32>
  return %1 : tensor<4xf32>
}"""


def test_a_module_is_spliced():
    scale = interop.splice_stablehlo(AXPY)
    close(numhlo.grad(lambda x: scale(3.0, x).sum())(X), np.full(4, 3))
    with pytest.raises(TypeError, match=r"argument 1 of the module must be f32\[4\], not f64\[4\]"):
        scale(3.0, X.astype(float))


def test_modules_that_jax_wrote():
    def f(w, x):
        carried = jax.lax.scan(lambda c, row: (c + row @ x, c), 0.0, w)[1]
        switched = jax.lax.switch(jnp.argmax(x), [jnp.sin, jnp.cos, jnp.tanh], x)
        noise = jax.random.uniform(jax.random.key(0), (3,))
        moved = (
            w.at[:, 1].add(x).T[jnp.argsort(x)][:, ::-1],
            jnp.broadcast_to(x[:, None], (4, 3)),
            w[:, jnp.array([2, 0])],
        )
        return carried, switched, noise, *moved, jnp.linalg.cholesky(w @ w.T), jax.nn.sigmoid(x), (x > 0).any(), x * 1j

    close(interop.splice_stablehlo(jax.jit(f).lower(W, X).as_text())(W, X), jax.jit(f)(W, X))
    artifact = jax.export.export(jax.jit(jnp.cumsum))(X).mlir_module_serialized
    close(interop.splice_stablehlo(artifact)(X), np.cumsum(X))


def address(array):
    return np.asarray(array).ctypes.data


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_arrays_cross_without_a_copy_and_survive_donation(dtype):
    def doubled(x):
        x *= 2
        return x

    theirs = jnp.ones(64, dtype)
    ours = interop.from_dlpack({"x": theirs})["x"]
    assert address(ours) == theirs.unsafe_buffer_pointer()
    assert float(numhlo.compile(doubled, donate=0)(ours)[0]) == 2 and theirs[0] == 1
    ours = interop.from_dlpack(theirs)
    assert jax.jit(lambda x: x * 3, donate_argnums=0)(theirs)[0] == 3 and float(ours[0]) == 1

    ours = numhlo.to_device(np.ones(64, dtype))
    theirs = interop.to_jax(ours)
    assert address(ours) == theirs.unsafe_buffer_pointer() == jnp.from_dlpack(ours).unsafe_buffer_pointer()
    assert float(numhlo.compile(doubled)(ours)[0]) == 2 and theirs[0] == 1
    assert jax.jit(lambda x: x * 3, donate_argnums=0)(interop.to_jax(ours))[0] == 6 and float(ours[0]) == 2
    assert interop.to_jax(ours[::2]).shape == (32,) and interop.to_jax(ours.sum()) == 128


SNAPSHOT = """
import os, jax, jax.numpy as jnp
array = jax.jit(lambda x: x / 3)(jnp.arange(3.0))
print(array.dtype, array, jax.devices(), sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS"))
"""
USE = (
    "import numhlo, numpy as np; numhlo.compile(np.linalg.inv)(np.eye(2)); numhlo.interop.splice_jax(abs)(np.ones(2))\n"
)


@pytest.mark.slow
def test_jax_is_unchanged_whichever_is_imported_first():
    def printed(code):
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    alone = printed(SNAPSHOT)
    assert printed(USE + SNAPSHOT) == alone and printed(SNAPSHOT + USE + SNAPSHOT) == 2 * alone
