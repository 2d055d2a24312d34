"""Finding the ndarrays that share memory."""

import itertools

import numpy as np

from numhlo.arrays.views import overlapping_pairs


def test_the_sweep_finds_the_same_pairs_as_trying_all():
    rng, whole = np.random.default_rng(0), np.zeros(200)
    views = [whole[start : start + rng.integers(12)][:: rng.choice([1, 2, -3])] for start in rng.integers(190, size=60)]
    pairs = [*itertools.combinations(views[:30], 2), *itertools.product(views[:30], views[30:])]
    want = [sorted(map(id, pair)) for pair in pairs if np.shares_memory(*pair)]
    assert want and sorted(want) == sorted(sorted(map(id, pair)) for pair in overlapping_pairs(views[:30], views[30:]))
