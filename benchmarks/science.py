"""Compiled SciPy code beside SciPy itself and, if it is installed, Diffrax. Prints Markdown."""

import importlib.util
import runpy
import time
import timeit
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp

import numhlo

EXAMPLES = Path(__file__).parents[1] / "examples"
RATES, TIMES = np.array([1.1, 0.4, 0.1, 0.5]), np.linspace(0, 12, 40)


def once(call):
    return timeit.timeit(call, number=1, timer=time.perf_counter)


def best(call):
    count = max(1, int(0.02 / once(call)))
    return min(timeit.repeat(call, number=count, repeat=9)) / count


def row(name, ours, theirs, peer=None, measure=best):
    first, own, other = once(ours), measure(ours), measure(theirs)
    third = f"{1e3 * best(peer):.3g}" if peer and once(peer) else ""
    print(f"| {name} | {1e3 * other:.4g} | {1e3 * own:.3g} | {other / own:.3g} | {first:.1f} | {third} |", flush=True)


def change(t, y, rates):
    return [y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[2] * y[0] - rates[3])]


def total(rates):
    return solve_ivp(change, (0, 12), [6.0, 2.0], t_eval=TIMES, args=(rates,), rtol=1e-8, atol=1e-8).y.sum()


def by_diffrax():
    """The same method and tolerances."""
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    term = diffrax.ODETerm(lambda t, y, rates: jax.numpy.stack(change(t, y, rates)))
    options = {"saveat": diffrax.SaveAt(ts=TIMES), "stepsize_controller": diffrax.PIDController(1e-8, 1e-8)}

    def theirs(rates):
        return diffrax.diffeqsolve(term, diffrax.Dopri5(), 0, 12, None, np.array([6.0, 2]), rates, **options).ys.sum()

    np.testing.assert_allclose(theirs(RATES), total(RATES), 1e-6)
    return [lambda f=f: f(RATES).block_until_ready() for f in (jax.jit(theirs), jax.jit(jax.grad(theirs)))]


def main():
    print("| Job | SciPy, ms | numhlo, ms | Speed-up | First call, s | Diffrax, ms |\n|---|--:|--:|--:|--:|--:|")
    solve, gradient = numhlo.compile(total, strict=True), numhlo.grad(total)
    peers = by_diffrax() if importlib.util.find_spec("diffrax") else [None, None]
    row("`solve_ivp`, two equations", lambda: solve(RATES), lambda: total(RATES), peers[0])
    nudged = [RATES, *(RATES + 1e-7 * np.eye(4))]
    row("Its gradient by four rates", lambda: gradient(RATES), lambda: [total(x) for x in nudged], peers[1])
    product = numhlo.compile(lambda a, x: a @ x, strict=True)
    for size in (1_000, 200_000):
        matrix, x = sparse.random_array((size, size), density=10 / size, format="csr", rng=0), np.ones(size)
        row(f"CSR product, {size:,} rows", lambda a=matrix, x=x: product(a, x), lambda a=matrix, x=x: a @ x)
    for name in ("fit_ode", "fit_field", "hierarchical_hmc"):
        job = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
        row(f"`examples/{name}.py`", job, lambda job=job: job(None), measure=once)


if __name__ == "__main__":
    main()
