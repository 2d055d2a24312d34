"""Loops that can become array operations do, and those that cannot keep their meaning."""

import linecache
import random

import numpy as np
import pytest
from graph_evaluator import _Evaluator
from oracle import assert_close, assert_matches

import numhlo
from numhlo import passes

RNG = np.random.default_rng(0)


def operations(function, *args):
    return [node.op.name for node in numhlo.compile(function, strict=True).lower(*args).graph.walk()]


def product_by_elements(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]
    return c


def product_by_running_sums(a, b):
    c = np.empty((len(a), b.shape[1]))
    for j in reversed(range(b.shape[1])):
        for i, row in enumerate(a):
            total = 0
            for k in range(len(b)):
                total += row[k] * b[k][j]
            c[i][j] = total
    return c


def product_by_rows(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for k in range(len(b)):
        for i in range(len(a)):
            c[i] -= a[i, k] * b[k]
    return c


def product_of_flat_matrices(a, b):
    (n, m), p = a.shape, b.shape[1]
    a, b, c = a.ravel(), b.ravel(), np.zeros(n * p)
    for i in range(n):
        for j in range(p):
            for k in range(m):
                c[i * p + j] += a[i * m + k] * b[k * p + j]
    return c


def product_in_a_triangle(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(i, b.shape[1]):
            c[i, j] = a[i] @ b[:, j]
    return c


PRODUCTS = [product_by_elements, product_by_running_sums, product_by_rows, product_of_flat_matrices]


@pytest.mark.parametrize("function", [*PRODUCTS, product_in_a_triangle])
def test_a_scalar_nest_is_one_matrix_product(function):
    args = RNG.normal(size=(17, 19)), RNG.normal(size=(19, 23))
    found = operations(function, *args)
    assert (found.count("while"), found.count("dot"), found.count("gather")) == (0, 1, 0)
    assert_matches(function, args)


@pytest.mark.parametrize("function", PRODUCTS)
def test_its_gradient_has_no_loop_either(function):
    a, b = RNG.normal(size=(17, 19)), RNG.normal(size=(19, 23))
    gradient = numhlo.grad(lambda a, b: (function(a, b) ** 2).sum(), (0, 1))
    assert "while" not in operations(gradient, a, b)
    assert_close((2 * a @ b @ b.T, 2 * a.T @ a @ b), gradient(a, b))


def test_products_leave_a_loop_that_must_stay():
    def recur(inputs, w, u):
        h = np.zeros(40)
        for x in inputs[::-1]:
            h = np.tanh(x @ w + h @ u)
        return h

    def symmetric(data):
        out = np.zeros((40, 40))
        for i in range(40):
            out[i:, i] = out[i, i:] = data[:, i] @ data[:, i:]
        return out

    x, w = RNG.normal(size=(2, 40, 40)) / 7
    spoilt = np.where(np.eye(40, k=30), np.inf, x)
    for function, args, left in ((recur, (x, w, w.T), 1), (symmetric, (spoilt,), 0)):
        graph = assert_matches(function, args).lower(*args).graph
        (loop,) = (node for node in graph.nodes if node.op.name == "while")
        assert [node.op.name for node in loop.regions[1].walk()].count("dot") == left


def test_temporaries_stay_within_the_bound():
    def spreads(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            for j in range(len(x)):
                out[i] += abs(x[i] - x[j])
        return out

    assert operations(spreads, np.ones(100)).count("while") == 0
    assert operations(spreads, np.ones(100_000)).count("while") == 1


def test_idle_lanes_hide_infinities():
    def lower(a, b):
        c = np.zeros((9, 9))
        for i in range(9):
            for j in range(9):
                for k in range(i):
                    c[i, j] += a[i, k] * b[k, j]
        return c

    a, b = RNG.normal(size=(2, 9, 9))
    a[np.triu_indices(9)], b[8] = np.nan, np.inf
    assert_matches(lower, (a, b))


class Nest:
    """A random nest of loops over small integer arrays, with and without dependences between its trips."""

    SIZE = 9

    def __init__(self, seed):
        self.random, self.counters, self.lines = random.Random(seed), [], []
        self.loop(1)

    def pick(self, *options):
        return self.random.choice(options)

    def index(self):
        i, j = self.pick(*self.counters, self.counters[-1]), self.pick(*self.counters)
        return self.pick(i, i, i, i, i, f"{i} + 1", f"{i} - 1", f"7 - {i}", "0", "8", f"({i} + {j}) // 2")

    def element(self, names):
        name, i = self.pick(*names), self.pick(*self.counters)
        if name in "uv":
            return f"{name}[{self.pick(self.index(), f'2 * {i}', f'2 * {i} + 1', f'{i} + {self.index()}')}]"
        return f"{name}[{self.index()}, {self.index()}]"

    def term(self):
        x, y = (self.element(self.pick("b", "v", "b", "abuv")) for _ in range(2))
        i = self.pick(*self.counters)
        rows = f"b[{i}, :{i}] @ a[:{i}, {self.index()}]", f"b[{i} - 1:{i} + 2, {self.index()}].sum()"
        return self.pick(x, x, f"{x} * {y}", f"{x} * {y}", f"{x} + {i}", f"{x} - s", self.pick(*rows))

    def statement(self):
        target, i = self.pick(self.element("a"), self.element("au"), "s"), self.pick(*self.counters)
        return self.pick(
            *(f"{target} {operator} {self.term()}" for operator in ("=", "+=", "+=", "-=")),
            f"{target} = max({target}, {self.term()})",
            f"if {self.element('bva')} > 0: {target} {self.pick('=', '+=')} {self.term()}",
            f"a[{self.pick(f':, {i}', f'{i}, :', f':{i}, {self.index()}', f'{self.index()}, {i}:')}] += {self.term()}",
            f"u[2 * {i}:2 * {i} + {self.pick(2, 3)}] {self.pick('=', '+=')} {self.term()}",
        )

    def loop(self, depth):
        outer = self.pick(*self.counters, "3")
        limits = self.pick("1, 8", "1, 8", "7, 0, -1", "1, 8, 2", f"1, {outer}", f"{outer}, 8", f"{outer}, 0, -1")
        self.counters.append("ijk"[depth - 1])
        self.lines.append("    " * depth + f"for {self.counters[-1]} in range({limits}):")
        for _ in range(self.pick(1, 1, 1, 2)):
            if depth < 3 and self.random.random() < 0.55:
                self.loop(depth + 1)
            else:
                self.lines.append("    " * (depth + 1) + self.statement())
        self.counters.pop()

    def function(self):
        ending = "    return np.concatenate([a.ravel(), u, np.array([s])])"
        lines = ["def f(x, b, y, v):", "    a, u, s = x.copy(), y.copy(), v[0]", *self.lines, ending]
        self.source, namespace = "\n".join(lines), {"np": np}
        name = f"<nest {hash(self.source)}>"
        linecache.cache[name] = (0, None, [line + "\n" for line in lines], name)
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["f"]


def loops_left(seed):
    """Checks one nest on NumPy's evaluation of its graph, which is far quicker than compiling it."""
    nest, rng = Nest(seed), np.random.default_rng(seed)
    shapes = {"x": (9, 9), "b": (9, 9), "y": 18, "v": 18}
    args = {name: rng.integers(-4, 5, shape) for name, shape in shapes.items()}
    function = nest.function()
    graph = numhlo.compile(function, strict=True).lower(*args.values()).graph
    with np.errstate(all="ignore"):
        got = _Evaluator({}, set(graph.walk())).run(graph, [args[param.name] for param in graph.params])[0]
        assert np.array_equal(got, function(*args.values())), f"seed {seed}:\n{nest.source}"
    return sum(node.op.name == "while" for node in graph.walk())


def test_random_nests():
    raised = sum(map(loops_left, range(80)))
    with passes.disabled("raising"):
        assert raised < 0.7 * sum(map(loops_left, range(80)))


def test_a_sum_of_negated_products_is_no_negative_zero():
    sums = numhlo.compile(lambda a, b: (-(a * b)).sum(1), strict=True)(np.zeros((8, 8)), np.ones(8))
    assert not np.signbit(sums).any()
