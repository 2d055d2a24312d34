import itertools

import numpy as np
import pytest

import numhlo
from numhlo.ir import Builder, IRError, Type, ops, verify
from numhlo.ir.dtypes import BOOL, FLOAT64, INT64
from numhlo.ir.intervals import constant_difference, interval_of


def looping_graph():
    with Builder() as builder:
        x = builder.graph.add_param(Type((3,), FLOAT64), "x")
        builder.graph.results = list(ops.repeat(5, [x], lambda trip, y: [ops.sin(y) + x]))
    return builder.graph


def test_printer_shows_types_regions_and_lines():
    def f(x):
        while x.sum() < 9:
            x = x * 2
        return x

    text = str(numhlo.compile(f).lower(np.ones(3)).graph)
    assert text.startswith("graph(%0: f64[3] 'x'):")
    assert f"# test_graph.py:{f.__code__.co_firstlineno + 2}" in next(
        line for line in text.splitlines() if "mul" in line
    )
    assert all(part in text for part in ("= while", "test(", "body(", "yield", "return"))


def _uses_a_value_of_the_body(graph):
    graph.results = [graph.nodes[-1].regions[1].results[-1]]


def _reorders_nodes(graph):
    graph.nodes[-1].regions[1].nodes.reverse()


def _changes_a_type(graph):
    graph.params[0].type = Type((4,), FLOAT64)


@pytest.mark.parametrize("damage", [_uses_a_value_of_the_body, _reorders_nodes, _changes_a_type])
def test_verifier_rejects(damage):
    graph = looping_graph()
    verify(graph)
    damage(graph)
    with pytest.raises(IRError):
        verify(graph)


def test_builder_shares_folds_and_checks():
    with Builder() as builder:
        x = builder.graph.add_param(Type((3,), FLOAT64))
        assert ops.exp(x) is ops.exp(x)
        assert (ops.constant([1, 2]) * 3).known.tolist() == [3, 6]
        assert x + 0.0 is not x
        with pytest.raises(IRError, match="differ in type"):
            x + ops.iota((3,))


def test_a_dropped_node_is_no_longer_shared():
    with Builder() as builder:
        x = builder.graph.add_param(Type((3,), FLOAT64))
        kept, dropped = ops.exp(x), ops.cumulative(x, "add", 0)
        builder.rewind(1)
        assert ops.exp(x) is kept
        assert ops.cumulative(x, "add", 0) is not dropped


def test_a_long_conjunction_implies_its_parts():
    with Builder() as builder:
        first, second = (builder.graph.add_param(Type((), BOOL)) for _ in range(2))
        whole = first & ~second
        for _ in range(4000):  # deeper than Python recurses, and with 2 ** 4000 paths
            whole = whole & (whole & first)
        builder.assume(whole, True)
        assert (builder.truth(first), builder.truth(second)) == (True, False)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "rem", "and_", "or_", "xor", "shr", "maximum", "minimum"])
def test_bounds_hold(name):
    intervals = [(0, 5), (1, 3), (-4, 2), (-6, -1)]
    with Builder() as builder:
        for first, second in itertools.product(intervals, repeat=2):
            a, b = (builder.graph.add_param(Type((), INT64)) for _ in range(2))
            a.interval, b.interval = first, second
            low, high = interval_of(getattr(ops, name)(a, b))
            grids = np.meshgrid(np.arange(first[0], first[1] + 1), np.arange(second[0], second[1] + 1))
            actual = getattr(ops, name)(*map(ops.constant, grids)).known
            assert low <= actual.min() <= actual.max() <= high


def test_affine_parts_cancel():
    with Builder() as builder:
        i = builder.graph.add_param(Type((), INT64))
        assert constant_difference((i + 1) * 4, 4 * i - 2) == 6
        assert constant_difference(i * i, i) is None
