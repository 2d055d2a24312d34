"""`scipy.spatial.distance`."""

from typing import Any

import numpy as np
import scipy.spatial.distance

from numhlo.libraries._calling import known, replaces


def _distances(a: Any, b: Any, metric: Any, p: Any) -> Any:
    """Between the vectors along the last axis."""
    if metric == "cosine":
        return 1 - np.clip(np.sum(a * b, -1) / (np.sqrt(np.sum(a * a, -1)) * np.sqrt(np.sum(b * b, -1))), -1, 1)
    if metric in ("euclidean", "sqeuclidean"):
        squares = np.sum((a - b) ** 2, -1)
        return squares if metric == "sqeuclidean" else np.where(squares == 0, 0, np.sqrt(squares))
    if metric == "cityblock":
        return np.sum(abs(a - b), -1)
    return np.sum(abs(a - b) ** p, -1) ** (1 / p)


def _is_known(metric: Any, p: Any) -> bool:
    if metric == "minkowski":
        return p is not None and bool(0 < known(p, "The power of a distance") < np.inf)
    return p is None and metric in ("euclidean", "sqeuclidean", "cityblock", "cosine")


@replaces(scipy.spatial.distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = None) -> Any:
    a, b = np.asarray(XA), np.asarray(XB)
    if (
        not _is_known(metric, p)
        or not a.ndim == b.ndim == 2
        or a.shape[1] != b.shape[1]
        or "c" in (a.dtype.kind, b.dtype.kind)
    ):
        return NotImplemented
    return np.ascontiguousarray(_distances(a.astype(float)[:, None], b.astype(float), metric, p))


@replaces(scipy.spatial.distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean", *, p: Any = None) -> Any:
    x = np.asarray(X)
    if not _is_known(metric, p) or x.ndim != 2 or x.dtype.kind == "c":
        return NotImplemented
    first, second = np.triu_indices(len(x), 1)
    return _distances(x[first].astype(float), x[second].astype(float), metric, p)


@replaces(scipy.spatial.distance.squareform)
def _squareform(X: Any) -> Any:
    x = np.asarray(X)
    size = int((2 * known(len(x), "The length of a condensed matrix")) ** 0.5) + 1
    if x.ndim != 1 or size * (size - 1) != 2 * len(x):
        return NotImplemented
    square, (first, second) = np.zeros((size, size), x.dtype), np.triu_indices(size, 1)
    square[first, second] = square[second, first] = x
    return square
