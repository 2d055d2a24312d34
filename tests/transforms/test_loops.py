"""Derivatives through branches and loops, against finite differences of the plain function."""

import jaxlib
import numpy as np
import pytest
from oracle import assert_close

from numhlo import grad, thresholds
from numhlo.ir import primitives as p
from numhlo.testing import check_grads

RNG = np.random.default_rng(0)
VECTOR = RNG.uniform(0.5, 1.5, 12)
MATRIX = RNG.uniform(0.5, 1.5, (12, 12)) + 12 * np.eye(12)


def newton(x):
    root = np.ones_like(x)
    while np.abs(root**3 - x).max() > 1e-13:
        root = (2 * root + x / root**2) / 3
    return root


def early_exits(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 1.3:
            continue
        total = np.sin(total) + x[i] ** 2
        if i > 8 and total > 0.5:
            break
    else:
        return total * x[0]
    return total


def recurrence(x):
    for i in range(1, len(x)):
        x[i] = np.tanh(x[i] * x[i - 1] + x[:i] @ x[:i] / 9)
    return x


def factorise(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


def conditional_rows(a):
    for i in range(1, len(a)):
        if a[i, 0] > 1:
            a[i] = np.sin(a[i - 1] @ a / 50)
        elif a[i, 1] > 1:
            a[[i, 0], 2] *= np.tanh((a * a).mean() / 9)
    return a


def loop_in_branch_in_loop(x):
    for i in range(3):
        if x[i] > 0.7:
            while x[i] < 4:
                x[i] *= 1.2 + x[-1] ** 2
        x[5:] = np.cos(x[5:] * x[i])
    return x


def swapping(x):
    u, v = x[:6].copy(), x[6:].copy()
    for _ in range(5):
        v[1:] = u[1:] * np.sin(u[:-1]) + v[1:]
        u, v = v, u
    return u


def long_run(x):
    steps = 0
    while steps < 3000 * x[0] or steps < 2000:
        x[1:] += 1e-3 * np.sin(x[:-1])
        steps += 1
        if steps == 1999 and x[0] > 0:
            break
    return x


PROGRAMS = [(f, VECTOR) for f in (newton, early_exits, recurrence, loop_in_branch_in_loop, swapping, long_run)]
PROGRAMS += [(f, MATRIX) for f in (factorise, conditional_rows)]


def loops_of(function, *args):
    return [node for node in function.lower(*args).graph.walk() if node.op is p.while_]


@pytest.mark.parametrize(("f", "x"), PROGRAMS, ids=[f.__name__ for f, _ in PROGRAMS])
def test_first_order(f, x):
    check_grads(f, (x,), order=1)


@pytest.mark.parametrize("f", [newton, early_exits, recurrence])
def test_second_order(f):
    def gradient(x):
        return grad(lambda y: np.sum(np.sin(f(y))))(x)

    check_grads(gradient, (VECTOR,), order=1)


@pytest.mark.parametrize(("f", "x"), [(long_run, VECTOR), (factorise, MATRIX), (conditional_rows, MATRIX)])
def test_tiny_budget(f, x, monkeypatch):
    monkeypatch.setattr(thresholds, "TAPE_BYTES", 1000)
    check_grads(lambda x: f(x), (x,), order=1, modes=["rev"])


def test_one_program_serves_every_trip_count():
    def power(x, n):
        y = 1.0
        for _ in range(n):
            y = y * x
        return np.float64(y)

    gradient = grad(power)
    for n in (0, 1, 2048, 2049, 200_000):
        assert gradient(1.00001, np.int64(n)) == pytest.approx(n * 1.00001 ** (n - 1), rel=1e-9)
    assert gradient.cache_info().compilations == 1


def test_only_what_is_overwritten_is_saved():
    size = 200
    loops = loops_of(grad(lambda a: factorise(a).sum()), np.eye(size))
    assert max(value.size for loop in loops for value in loop.outputs) <= size * size


@pytest.mark.engine("xla")
def test_reverse_loop_works_in_place():
    def f(a):
        for j in range(1, len(a)):
            a[j, j] -= a[j, :j] @ a[:j, j]
        return a.sum()

    computations = grad(f).lower(np.eye(60)).optimized_hlo.split("\n\n")
    bodies = [text for text in computations if text.lstrip().startswith(("%region", "%wide.region"))]
    copies = [line for body in bodies for line in body.splitlines() if "f64[60,60]{1,0} copy(" in line]
    assert bodies
    assert not copies or jaxlib.__version__.startswith("0.10")  # which fuses across barriers


def test_memory_is_bounded():
    def diffuse(u):
        for _ in range(100_000):
            u[1:-1] += 0.1 * np.tanh(u[2:] - u[:-2])
        return u.sum()

    loops = loops_of(grad(diffuse), np.ones((100, 100)))
    assert max(sum(value.type.nbytes for value in loop.outputs) for loop in loops) < thresholds.TAPE_BYTES / 4


def test_linear_loop_needs_no_tape():
    def smooth(u):
        while u[0] > 0.1:
            u[:-1] = 0.4 * (u[1:] + u[:-1])
        return u.sum()

    assert max(value.size for loop in loops_of(grad(smooth), VECTOR) for value in loop.outputs) == VECTOR.size


def test_inactive_loop_is_not_reversed():
    def f(x, y):
        copy = x
        for _ in range(10):
            y, copy = np.sin(y), np.cos(copy)
        return (x * y).sum(), copy

    assert len(loops_of(grad(f, has_aux=True), VECTOR, VECTOR)) == 1


def test_error_in_a_loop_keeps_earlier_writes():
    def f(x, places):
        for place in places:
            x[place] *= x[0]
        return x.sum()

    x = np.full(3, 2.0)
    with pytest.raises(IndexError, match="7"):
        grad(f)(x, np.array([1, 7, 2]))
    assert_close(np.array([2.0, 4.0, 2.0]), x)
