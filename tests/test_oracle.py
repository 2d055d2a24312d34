"""The comparison that the other tests lean on must reject results that are slightly wrong."""

import numpy as np
import pytest
from oracle import assert_matches, difference

X = np.array([1.0, -2.0, np.inf, np.nan])


@pytest.mark.parametrize(
    "wrong",
    [X * (1 + 1e-10), X.astype(np.float32), X[:3], X.reshape(2, 2), np.nan_to_num(X), -X, list(X)],
    ids=["value", "dtype", "length", "shape", "specials", "sign", "kind"],
)
def test_rejects(wrong):
    assert difference(X, X.copy()) is None
    assert difference(X, wrong)


@pytest.mark.parametrize(("want", "got"), [(1, 1.0), (np.float64(1), 1.0), (np.int64(2**62), np.int64(2**62 + 1))])
def test_rejects_scalars(want, got):
    assert difference(want, got)


@pytest.mark.parametrize("wrong", [lambda x: x[:2].copy(), lambda x: x[5], lambda x: x.fill(0) or x[:2]])
def test_rejects_other_aliasing_exceptions_and_writes(wrong, monkeypatch):
    monkeypatch.setattr("numhlo.compile", lambda function, **options: wrong)
    with pytest.raises(AssertionError):
        assert_matches(lambda x: x[:2], (np.zeros(2) + [0, 1],))
