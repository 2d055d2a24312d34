import types

import numpy as np
import pytest
from oracle import assert_matches

import numhlo
from numhlo import nn, trees


def random_tree(rng, made, depth=0):
    """Some of its parts are shared."""
    kind = rng.integers(7 if depth < 3 else 4) if depth else 4
    if kind == 0 and made:
        return made[rng.integers(len(made))]
    if kind < 4:
        made.append([1.5, "text", rng.normal(size=2), rng.integers(5, size=(1, 2))][kind])
        return made[-1]
    items = {name: random_tree(rng, made, depth + 1) for name in "abc"}
    made.append([types.SimpleNamespace(**items), items, list(items.values())][kind - 4])
    return made[-1]


def describe(tree):
    return [(place.name, place.attribute, place.original, place.owner is tree) for place in numhlo.places(tree)]


@pytest.mark.parametrize("seed", range(8))
def test_compiled_code_finds_the_same_places(seed):
    tree = random_tree(np.random.default_rng(seed), [])
    assert_matches(describe, (tree,))
    assert describe(numhlo.to_device(tree)) == describe(tree)
    arrays = {id(leaf) for _, leaf in trees.leaves(tree) if isinstance(leaf, np.ndarray)}
    assert sum(name == original for name, _, original, _ in describe(tree)) == len(arrays)


def test_a_new_tie_is_noticed():
    penalty = numhlo.compile(lambda model: sum(x.sum() for x in nn.parameters(model).values()), strict=True)
    a, b = np.ones(2), np.ones(2)
    assert [penalty(model) for model in ([a, b], [a, a], [a, a[::-1]], [a, b])] == [4, 2, 2, 4]
