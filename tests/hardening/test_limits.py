"""Programs and arguments that are too large, too deep, or contain themselves."""

import types

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import thresholds
from numhlo.staging.values.promotion import Lessons

X = np.arange(3.0)


def nested(kind, depth, width):
    tree = X
    for _ in range(depth):
        tree = kind([tree] * width)
    return tree


def recursion(x, n):
    return recursion(x + 1, n[1:]) if n else x


def branching_recursion(x, n):
    return x if len(n) < 2 else branching_recursion(x, n[1:]) + branching_recursion(x + 1, n[2:])


def nested_loops(x, depth):
    for _ in range(len(x) * 100):
        x = nested_loops(x, depth[1:]) if depth else x + 1
    return x


def unrolled(x, _):
    for _ in "x" * 20_000:
        x = np.sin(x)
    return x


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (recursion, "x" * 500, "more than 48 deep"),
        (branching_recursion, "x" * 40, "More than 300 calls"),
        (nested_loops, "x" * 30, "more than 12 deep"),
        (unrolled, 0, "must be unrolled"),
        (lambda x, items: x * sum(items), (1.0,) * 10**6, "`items` has more than 4096 items"),
        (lambda x, tree: x * len(tree), nested(tuple, 40, 2), "more than 300 items"),
        (lambda x, tree: x * len(tree), nested(tuple, 200, 1) * 2, "more than 300 items"),
    ],
    ids=["depth", "calls", "loops", "trips", "list", "shared tuples", "deep tuples"],
)
def test_refusals_name_the_limit(function, argument, message, monkeypatch):
    monkeypatch.setattr(thresholds, "TRACED_CALLS", 300)
    monkeypatch.setattr(thresholds, "ITEMS_READ", 300)
    monkeypatch.setattr(Lessons, "promote", lambda self, sites: False)  # as where the arena cannot help
    compiled = numhlo.compile(function, strict=True)
    compiled.cache.unroll_limit = 2000 if function is unrolled else thresholds.UNROLLED_NODES
    with pytest.raises(numhlo.TraceError, match=message):
        compiled(X, argument)


def test_too_deep_an_argument_runs_in_python():
    with pytest.warns(numhlo.FallbackWarning, match="nest too deeply"):
        assert numhlo.compile(lambda tree: len(tree))(nested(tuple, 5000, 1)) == 1


def test_lists_cost_only_what_is_read_of_them():
    first = numhlo.compile(lambda tree: len(tree[0][0]), strict=True)
    assert (first(nested(list, 60, 2)), first(nested(list, 5000, 1))) == (2, 1)


def cycle():
    node = types.SimpleNamespace(w=X.copy())
    node.me, node.items = node, [node.w]
    node.items.append({"owner": (node, node.items)})
    return node


def update(node):
    node.me.items[1]["owner"][0].w += 1
    made = [node.items[0] * 2, node]
    made.append(made)
    return made


@pytest.mark.parametrize("place", [lambda tree: tree, numhlo.to_device], ids=["ndarray", "Array"])
def test_cyclic_arguments_and_results(place):
    node, compiled = place(cycle()), numhlo.compile(update, strict=True)
    for count in (1, 2):
        made = compiled(node)
        assert made[1] is node
        assert made[2] is made
        assert_close(2 * (X + count), np.asarray(made[0]))
    node.items[0] = place(X.copy())  # no longer the array that is written to
    assert_close(2 * X, np.asarray(compiled(node)[0]))


def test_transforms_of_cyclic_arguments():
    gradient = numhlo.grad(lambda node: (node.me.w * node.items[0]).sum())(cycle())
    assert gradient.me is gradient
    assert_close(2 * X, gradient.w)
    assert_close(2 * X, numhlo.vmap(lambda node: node.me.w * 2)(cycle()))


def test_printing_a_cycle_runs_in_python(capsys):
    items = [1]
    items.append(items)
    with pytest.warns(numhlo.FallbackWarning, match="contains itself"):
        numhlo.compile(lambda value: print(value))(items)
    assert capsys.readouterr().out == "[1, [...]]\n"
