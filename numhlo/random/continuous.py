"""Samplers of real numbers. Each takes a stream's state, a shape with at least one axis, and valid parameters."""

from typing import Any

import numpy as np

import numhlo
from numhlo.ir import Shape
from numhlo.random.stream import first_accepted, inner_uniform, next_bits, uniform


def normal(state: Any, shape: Shape, dtype: Any = np.float64) -> Any:
    """Box and Muller's transform. In float32, one word gives both the radius and the angle."""
    if dtype == np.float32:
        bits = next_bits(state, shape)
        size = (bits.astype(np.uint32).astype(np.float32) + 0.5) * 2.0**-32
        turn = (bits >> 40).astype(np.uint32).astype(np.float32) * 2.0**-24
    else:
        size, turn = inner_uniform(state, shape), uniform(state, shape)
    return np.sqrt(-2 * np.log(size)) * np.cos(np.pi * turn)


def exponential(state: Any, shape: Shape) -> Any:
    return -np.log(inner_uniform(state, shape))


@numhlo.custom_vjp
def no_derivative(x: Any) -> Any:
    """Marks where a parameter decides between outcomes. A derivative that left the decision out would be biased."""
    return x


def _refuse(residuals: None, cotangent: Any) -> Any:
    raise NotImplementedError("this draw has no derivative by its parameters; wrap them in `stop_gradient`")


no_derivative.defvjp(lambda x: (x, None), _refuse)


def _digamma(x: Any) -> Any:
    shifted = x + 8
    small = 1 / (shifted * shifted)
    series = small * (1 / 12 - small * (1 / 120 - small * (1 / 252 - small / 240)))
    return np.log(shifted) - 0.5 / shifted - series - sum([1 / (x + step) for step in range(8)])


@numhlo.custom_jvp
def _at_same_quantile(a: Any, x: Any) -> Any:
    """A draw `x` from the gamma distribution of shape `a`. It moves with `a` so as to keep its quantile."""
    return x


@_at_same_quantile.defjvp
def _quantile_moves(primals: Any, tangents: Any) -> Any:
    # The series of the distribution function, differentiated term by term and divided by the density.
    a, x = primals
    order, term, gap = a + 1, x / a, _digamma(a + 1) - np.log(x)
    total, slope = term, term * gap
    while np.any(term > 1e-17 * total):
        term, gap, order = term * x / order, gap + 1 / order, order + 1
        total, slope = total + term, slope + term * gap
    return _at_same_quantile(a, x), slope * tangents[0] + tangents[1]


def log_gamma(state: Any, shape: Shape, a: Any) -> Any:
    """The logarithm of a gamma variate, which does not underflow for small `a`. By Marsaglia and Tsang's method."""
    raised = np.broadcast_to(np.where(a < 1, a + 1, a), shape)
    d = numhlo.stop_gradient(raised) - 1 / 3

    def propose(state: Any) -> Any:
        z = normal(state, shape)
        root = 1 + z / np.sqrt(9 * d)
        cube = np.where(root > 0, root * root * root, 1.0)
        rejected = -exponential(state, shape) >= z * z / 2 + np.minimum(d, 1e300) * (1 - cube + np.log(cube))
        return d * cube, ~((root <= 0) | rejected)  # so that a NaN is accepted

    drawn = _at_same_quantile(raised, first_accepted(state, shape, np.float64, propose))
    lowered = exponential(state, shape) / np.where(a < 1e-300, 1e-300, a)
    return np.log(drawn) - np.where(a < 1, lowered, 0)


def gamma(state: Any, shape: Shape, a: Any) -> Any:
    return np.exp(log_gamma(state, shape, a))


def dirichlet(state: Any, shape: Shape, alpha: Any) -> Any:
    logs = log_gamma(state, shape, alpha)
    shares = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def von_mises(state: Any, shape: Shape, kappa: Any) -> Any:
    """Around zero, by rejection from a normal distribution, or from a uniform one where `kappa` is small."""
    is_flat = kappa < 0.5
    deviation = np.pi / 2 / np.sqrt(np.maximum(kappa, 0.5))

    def propose(state: Any) -> Any:
        z = normal(state, shape)
        angle = np.where(is_flat, np.pi * (2 * uniform(state, shape) - 1), deviation * z)
        surprise = 2 * np.minimum(kappa, 1e300) * np.sin(angle / 2) ** 2 - np.where(is_flat, 0, z * z / 2)
        return angle, ~((np.abs(angle) > np.pi) | (exponential(state, shape) < surprise))

    return first_accepted(state, shape, np.float64, propose)
