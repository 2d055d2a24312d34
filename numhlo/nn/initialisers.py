"""Initial weights. Each function takes a NumPy `Generator` and a shape whose last two axes are inputs and outputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Initialiser = Callable[[np.random.Generator, Shape], Any]


def _fan_in(shape: Shape) -> int:
    return max(math.prod(shape[:-1]), 1)


def _fan_mean(shape: Shape) -> float:
    return (_fan_in(shape) + math.prod(shape[:-2]) * shape[-1]) / 2


def _uniform(rng: np.random.Generator, shape: Shape, variance: float) -> np.ndarray:
    limit = math.sqrt(3 * variance)
    return rng.uniform(-limit, limit, shape)


def glorot_uniform(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return _uniform(rng, shape, 1 / _fan_mean(shape))


def glorot_normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.normal(0, math.sqrt(1 / _fan_mean(shape)), shape)


def he_uniform(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return _uniform(rng, shape, 2 / _fan_in(shape))


def he_normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.normal(0, math.sqrt(2 / _fan_in(shape)), shape)


def lecun_normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.normal(0, math.sqrt(1 / _fan_in(shape)), shape)


def orthogonal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    rows, columns = _fan_in(shape), shape[-1]
    q, r = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diagonal(r))  # which makes every such matrix equally likely
    return (q if rows >= columns else q.T).reshape(shape)


def small_normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """With a standard deviation of 0.02, as is usual for embeddings."""
    return rng.normal(0, 0.02, shape)


def zeros(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return np.zeros(shape)
