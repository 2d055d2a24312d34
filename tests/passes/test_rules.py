"""Each general rule fires where it should, and the result is NumPy's."""

import collections
import copy

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
from numhlo import passes
from numhlo.ir import Builder, Type, ops, verify
from numhlo.ir import primitives as p
from numhlo.program.tracing import trace_call
from numhlo.tracer.state import Experience

RNG = np.random.default_rng(0)
X, M, K = RNG.normal(size=8), RNG.normal(size=(8, 8)), np.int64(3)


def graph_of(function, *args):
    return numhlo.compile(function, strict=True).lower(*args).graph


def count(region, op):
    return sum(node.op is op for node in region.walk())


def bodies(graph):
    return [node.regions[1] for node in graph.walk() if node.op is p.while_]


def fired(function, *args):
    """The rules that simplifying the function's graph uses. Every stage must leave a well-formed graph."""
    traced, found = trace_call(function, args, {}, Experience(), True), collections.Counter()
    with traced.staging as staging:
        staging.graph.results = [*(x.value for x in traced.result), staging.error.value]
    passes.simplify(staging.graph, lambda stage, rules, graph: (verify(graph), found.update(rules)))
    return set(found)


def shapes(x, m, k):
    wide = np.broadcast_to(x, (600, 8)).copy()
    parts = np.concatenate([np.concatenate([x, -x]), m[0]])
    padded = np.pad(np.pad(x, 1), (2, 0))
    flipped = x[::-1].copy()[::-1].copy()
    return np.exp(wide).sum(0), wide.T.copy()[1:3].copy(), parts * 2, padded, flipped, m[:1].copy().T.copy()


def windows(x, m, k):
    joined, y = np.concatenate([x, m[0]]), x.copy()
    y[1:4] = m[2, :3]
    y[6] = 5
    idle = m.copy()
    idle[k % 4] = m[k % 4]
    row = m[k].copy()
    return row[2:6] * 1, m.T.copy()[1] * 2, joined[9:12] * 2, y[2:4] * 2, idle, np.arange(5000)[7:9] * x[0]


def spaced(x, m, k):
    y, near = x.copy(), np.arange(3) + k % 4
    y[near] += m[np.arange(6, 0, -2), 1]
    y[[k]] = 9
    return y, m[near[:, None], np.arange(2)]


def products(x, m, k):
    return (m @ m[::-1]).T.copy(), m.T.copy() @ x, x[:, None] @ m[:1], np.broadcast_to(x, (5, 8)) @ m


def arithmetic(x, m, k):
    whole = (k + 1) - 1
    return x[whole] + -x, x.astype(np.complex128).real + (x + 0j).imag, k.astype(np.int8).astype(int).astype(np.int8)


def guarded(x, m, k):
    y = x.copy()
    for i in range(8):
        if i + 1 < 8:
            y[i] += np.sort(m[i + 1])[0] * y[i - 1]
    return (y,)


EXPECTED = {
    shapes: "compute_before_broadcasting reduce_before_broadcasting moves_of_broadcasts merge_concatenations "
    "merge_pads merge_reversals",
    windows: "merge_slices slice_before_moving slice_of_parts forward_writes drop_idle_writes slice_of_constant",
    spaced: "gather_to_slice scatter_to_update",
    products: "swap_factors fold_transpose_into_dot dot_without_sum dot_before_broadcasting",
    arithmetic: "index_arithmetic negations round_trips",
    guarded: "proven_comparisons results_from_outside constant_carries identities",
}


@pytest.mark.parametrize("function", EXPECTED)
def test_rules_fire_and_keep_results(function):
    assert_matches(function, (X, M, K), (X, M, np.int64(-1)), (X, M, np.int64(8)))
    assert set(EXPECTED[function].split()) - fired(function, X, M, K) == set()


def test_a_check_that_a_branch_implies_leaves_nothing_behind():
    graph = graph_of(guarded, X, M, K)
    assert not any(value.dtype == np.int32 for body in bodies(graph) for node in body.walk() for value in node.outputs)
    assert all(len(node.regions[0].nodes) == 1 for node in graph.walk() if node.op is p.while_)


def test_a_check_that_a_branch_almost_implies_stays():
    def f(x):
        for i in range(8):
            if i + 1 <= 8:
                x[i] = x[i + 1] * x[i - 1]

    assert_matches(f, (X,))


def test_one_write_remains_of_several_to_an_element():
    def f(a):
        for i in range(30):
            for j in range(30):
                a[i, j] -= a[j, i - 1]
                a[i, j] /= 3 + a[j, j] ** 2

    a = RNG.normal(size=(30, 30))
    assert count(assert_matches(f, (a,)).lower(a).graph, p.update_slice) == 1


def test_an_array_that_is_filled_by_elements_is_made_at_once():
    def f(x):
        out = np.empty(3)
        out[0], out[1], out[2] = x[0] * x[1], x[2], -x[3]
        return out

    assert count(assert_matches(f, (X,)).lower(X).graph, p.update_slice) == 0


def test_windows_that_are_moved_back_inside_are_not_told_apart():
    with Builder() as builder:
        x, start = (builder.graph.add_param(Type(shape, np.dtype(int))) for shape in ((4,), ()))
        first = ops.update_slice(x, ops.constant([7]), [start])
        second = ops.update_slice(first, ops.constant([8]), [start + 1])
        builder.graph.results = [ops.dynamic_slice(second, [start], (1,))]
    assert passes.simplify(builder.graph).results[0].known is None


def test_invariant_work_leaves_the_loop_and_broadcasts_stay():
    def f(m, x):
        for _ in range(5):
            for _ in range(4):
                x = np.tanh(np.linalg.inv(m) @ x + np.exp(m).sum(0) + (x[:, None] + m[0]).sum(1))
        return x

    inner = bodies(assert_matches(f, (M, X), slack=100).lower(M, X).graph)[-1]
    assert (count(inner, p.exp), count(inner, p.reduce), count(inner, p.broadcast)) == (0, 1, 2)


def test_invariant_work_stays_in_the_loop_if_it_is_too_large_to_keep():
    def f(x, y):
        for _ in range(3):
            y = np.sin(np.exp(x[:, None] - x) * y).max(0)
        return y

    (body,) = bodies(graph_of(f, np.ones(8000), np.ones(8000)))
    assert count(body, p.exp) == 1


def test_a_loop_that_may_not_end_is_not_moved_out_of_one_that_may_not_start():
    def f(x, trips):
        for i in range(trips):
            left = x[0]
            while left != 0:
                left -= 1
            x = x.copy()
            trips += i + int(left)
        return trips

    assert_matches(f, (np.array([0.5]), np.int64(0)), (np.array([2.0]), np.int64(3)))


def test_no_broadcast_is_passed_into_a_loop():
    def f(x, scale):
        x = x * scale
        for _ in range(9):
            x = np.sin(x) * scale
        return x

    (body,) = bodies(passes.tune(graph_of(f, X, X[0]), "gpu"))
    assert not any(value.shape for value in body.captures())


def test_a_gradient_loops_over_known_lengths_and_tests_no_constant_for_infinity():
    def f(x):
        for i in range(7):
            x[i + 1] = np.maximum(x[i], x[i + 1] / 2)
        return x.sum()

    graph = graph_of(numhlo.grad(f), X)
    assert all(node.regions[0].nodes[0].inputs[1].known == 7 for node in graph.walk() if node.op is p.while_)
    assert count(graph, p.abs_) == 0


def test_many_scalars_are_computed_as_one_vector():
    def f(numbers, x):
        return [(np.sin(a) * 1.5 + x[i % 8], a - i) for i, a in enumerate(numbers[::-1])]

    args = list(RNG.normal(size=100)), X
    assert assert_matches(f, args).lower(*args).optimized_hlo.count(" fusion(") < 30


def test_passes_are_switched_off_by_name(monkeypatch):
    def gathers():
        return count(graph_of(spaced, X, M, K), p.gather)

    assert gathers() == 0
    for name in ("gather_to_slice", "rules", "all"):
        with passes.disabled(name):
            assert gathers() > 0
    monkeypatch.setenv("NUMHLO_DISABLE_PASSES", "dead_code, gather_to_slice")
    assert gathers() > 0


@pytest.mark.parametrize(("name", "op"), [("constant_folding", p.add), ("common_subexpressions", p.sin)])
def test_folding_and_sharing_are_switched_off_after_tracing(name, op):
    def f(x):
        y = x.copy()
        y[0], y[3] = 2, x[1]
        return np.sin(numhlo.stop_gradient(x)) * np.sin(x), y[0] + 1

    usual = count(graph_of(f, X), op)
    with passes.disabled(name):
        assert count(assert_matches(f, (X,)).lower(X).graph, op) == usual + 1


def test_a_misspelt_name_is_reported(monkeypatch):
    monkeypatch.setenv("NUMHLO_DISABLE_PASSES", "gather_to_slices")
    with pytest.warns(UserWarning, match="gather_to_slices"):
        graph_of(spaced, X, M, K)


def test_a_function_with_many_calls_is_lowered_once():
    def layer(x, w):
        h = np.tanh(x @ w + 1)
        for _ in range(3):
            h = np.cos(h)
        return x + (h - h.mean()) / np.sqrt((h * h).sum() + 1)

    def deep(x, weights):
        for w in weights:
            x = layer(x, w)
        return x @ x

    args = RNG.normal(size=70), list(RNG.normal(size=(9, 70, 70)) / 9)
    assert assert_matches(deep, args).lower(*args).stablehlo.count("stablehlo.tanh") == 1
    gradient, direction = numhlo.grad(deep), RNG.normal(size=70)
    slope = (deep(args[0] + 1e-6 * direction, args[1]) - deep(args[0] - 1e-6 * direction, args[1])) / 2e-6
    assert_close(slope, gradient(*copy.deepcopy(args)) @ direction, slack=1e6)
    assert gradient.lower(*args).stablehlo.count("stablehlo.dot_general") <= 8
