"""No temporary is of a higher order than NumPy's algorithm needs."""

import numpy as np
import pytest
from oracle import assert_matches

X = np.random.default_rng(0).normal(size=600)


@pytest.mark.parametrize(
    ("function", "largest"),
    [
        (lambda x: np.quantile(x, np.linspace(0, 1, 50), method="inverted_cdf", weights=x * x), X.size),
        (lambda x: np.vecdot(x.reshape(20, 1, 30), x.reshape(20, 30)), X.size),
        (lambda x: (np.searchsorted(x, x[7]), np.interp(0.3, x, x)), 1),
    ],
    ids=["weighted quantiles", "stacks that broadcast", "a single search"],
)
def test_temporaries_are_small(function, largest):
    x = np.sort(X)
    graph = assert_matches(function, (x,)).lower(x).graph
    assert max(value.size for node in graph.walk() for value in node.outputs) <= largest
