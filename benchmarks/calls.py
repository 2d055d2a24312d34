"""The cost of a call, and of loops that are raised, beside JAX and NumPy. Prints Markdown. Needs the `bench` extra."""

import argparse
import sys
import time
from pathlib import Path

import jax
import numpy as np

import numhlo

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import tutorial

ROUNDS = 15


def best(calls, repeats):
    """Seconds per call for each. They take turns, so that a noisy machine treats them alike."""

    def timed(call):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    return [min(times) for times in zip(*([timed(call) for call in calls] for _ in range(ROUNDS)), strict=True)]


def report(title, peer, ours, theirs, repeats=2000):
    own, other = best([ours, theirs], repeats)
    print(f"| {title} | {1e6 * own:.1f} | {peer} | {1e6 * other:.1f} | {own / other:.2f} |", flush=True)


def total(*arrays):
    result = arrays[0] + 1
    for array in arrays[1:]:
        result = result + array
    return result


def tiny_calls():
    """JAX's result is awaited but, unlike ours, not made an ndarray."""
    ours, theirs = numhlo.compile(total, strict=True), jax.jit(total)
    for count in (1, 20):
        arrays = [np.ones(8, np.float32) for _ in range(count)]
        calls = (lambda a=arrays: ours(*a)), (lambda a=arrays: theirs(*a).block_until_ready())
        report(f"A sum of {count} ndarray{'s' * (count > 1)}", "`jax.jit`", *calls)


def inference():
    rng = np.random.default_rng(0)
    layers, x = tutorial.make_layers([2, 32, 32, 2], rng), tutorial.make_batches(rng)[0][0]
    compiled = numhlo.compile(tutorial.predict, strict=True)
    report("The tutorial's inference", "NumPy", lambda: compiled(layers, x), lambda: tutorial.predict(layers, x))


def by_elements(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]
    return c


def by_running_sums(a, b):
    c = np.empty((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            running = 0.0
            for k in range(len(b)):
                running += a[i, k] * b[k, j]
            c[i, j] = running
    return c


def squared(product):
    return lambda a, b: (product(a, b) ** 2).sum()


def scalar_products():
    a, b = np.random.default_rng(0).normal(size=(2, 512, 512))
    plain, plain_gradient = numhlo.compile(np.matmul), numhlo.grad(squared(np.matmul), (0, 1))
    for product in (by_elements, by_running_sums):
        ours, gradient = numhlo.compile(product, strict=True), numhlo.grad(squared(product), (0, 1))
        assert np.allclose(ours(a, b), a @ b) and np.allclose(gradient(a, b), plain_gradient(a, b))
        title = f"512 by 512 product {product.__name__.replace('_', ' ')}"
        report(title, "compiled `A @ B`", lambda f=ours: f(a, b), lambda: plain(a, b), 5)
        report("Its gradient", "that of `A @ B`", lambda f=gradient: f(a, b), lambda: plain_gradient(a, b), 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    numhlo.set_default_device(parser.parse_args().device)
    print("| Call | numhlo, µs | Peer | Its time, µs | Ratio |\n|---|--:|---|--:|--:|")
    tiny_calls()
    inference()
    scalar_products()
