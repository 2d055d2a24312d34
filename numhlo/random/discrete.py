"""Samplers of whole numbers. Each takes a stream's state, a shape with at least one axis, and valid parameters.

Counts are float64 here, in parameters and results.
"""

from typing import Any

import numpy as np

from numhlo.ir import Shape
from numhlo.random.stream import first_accepted, inner_uniform, next_bits, uniform

SEARCHED_MEAN = 12  # below it, counting up from zero is quicker than rejection


def up_to(state: Any, shape: Shape, top: Any) -> Any:
    """A uint64 from 0 to `top`. Words in the last, incomplete run of `top + 1` are drawn again, so there is no bias."""
    is_whole = np.invert(top) == 0
    count = np.where(is_whole, np.uint64(1), np.add(top, np.uint64(1)))

    def propose(state: Any) -> Any:
        bits = next_bits(state, shape)
        values = np.where(is_whole, bits, bits % count)
        return values, bits - values <= np.invert(top)

    return first_accepted(state, shape, np.uint64, propose)


def order(state: Any, shape: Shape, axis: int = 0) -> Any:
    """A permutation along `axis`."""
    return np.argsort(next_bits(state, shape), axis, kind="stable")


def _stirling_error(x: Any) -> Any:
    """What Stirling's formula lacks of `lgamma(x)`."""
    low = np.minimum(x, 8)
    steps = (low + 7.5) * np.log(low + 8) - (low - 0.5) * np.log(low) - 8
    both = low * (low + 7)  # x (x + 1) ... (x + 7), multiplied from both ends
    shift = np.where(x < 8, steps - np.log(both * (both + 6) * (both + 10) * (both + 12)), 0)
    inverse = 1 / np.where(x < 8, x + 8, x)
    small = inverse * inverse
    return shift + inverse * (1 / 12 - small * (1 / 360 - small * (1 / 1260 - small / 1680)))


def log_factorial_ratio(start: Any, steps: Any) -> Any:
    """The logarithm of `(start + steps)! / start!`, with no cancellation where `start` is huge."""
    base = start + 1
    leading = (start + steps + 0.5) * np.log1p(steps / base) + steps * (np.log(base) - 1)
    return leading + _stirling_error(base + steps) - _stirling_error(base)


def _by_ratio(state: Any, shape: Shape, mean: Any, variance: Any, mode: Any, most: Any, log_odds: Any) -> Any:
    """Stadlober's ratio of uniforms. `log_odds(steps)` compares the probability of `mode + steps` with the mode's."""
    width = 1.7155277699214135 * np.sqrt(variance + 0.5) + 0.8989161620588988

    def propose(state: Any) -> Any:
        height = inner_uniform(state, shape)
        count = np.floor(mean + 0.5 + width * (uniform(state, shape) - 0.5) / height)
        inside = (count >= 0) & (count <= most)
        return count, inside & (2 * np.log(height) <= log_odds(np.where(inside, count - mode, 0)))

    return first_accepted(state, shape, np.float64, propose)


def _by_search(state: Any, shape: Shape, of_zero: Any, growth: Any) -> Any:
    """Inversion. `growth(k)` is the probability of `k + 1` over that of `k`."""
    mass = np.zeros(shape) + of_zero
    left, counts, count = uniform(state, shape) - mass, np.zeros(shape), 0.0
    while np.any((left >= 0) & (mass > 1e-20)):
        mass = mass * growth(count)
        counts, left, count = counts + ((left >= 0) & (mass > 0)), left - mass, count + 1
    return counts


def poisson(state: Any, shape: Shape, lam: Any) -> Any:
    if np.all(lam < SEARCHED_MEAN):
        return _by_search(state, shape, np.exp(-lam), lambda k: lam / (k + 1))
    mode, log_rate = np.floor(lam), np.log(np.maximum(lam, 1e-300))
    return _by_ratio(state, shape, lam, lam, mode, np.inf, lambda n: n * log_rate - log_factorial_ratio(mode, n))


def binomial(state: Any, shape: Shape, n: Any, p: Any) -> Any:
    rare = np.minimum(p, 1 - p)
    mean, odds, mode = n * rare, rare / (1 - rare), np.minimum(np.floor((n + 1) * rare), n)

    def log_odds(steps: Any) -> Any:
        ways = log_factorial_ratio(mode, steps) + log_factorial_ratio(n - mode, -steps)
        return steps * np.log(np.maximum(odds, 1e-300)) - ways

    if np.all(mean < SEARCHED_MEAN):
        counts = _by_search(state, shape, np.exp(n * np.log1p(-rare)), lambda k: odds * (n - k) / (k + 1))
    else:
        counts = _by_ratio(state, shape, mean, mean * (1 - rare), mode, n, log_odds)
    return np.where(p > 0.5, n - counts, counts)


def hypergeometric(state: Any, shape: Shape, good: Any, bad: Any, sample: Any) -> Any:
    total = good + bad
    few, taken = np.minimum(good, bad), np.minimum(sample, total - sample)
    share, mode = few / np.maximum(total, 1), np.floor((taken + 1) * (few + 1) / (total + 2))
    variance = taken * share * (1 - share) * (total - taken) / np.maximum(total - 1, 1)

    def log_odds(steps: Any) -> Any:
        rising = log_factorial_ratio(mode, steps) + log_factorial_ratio(total - few - taken + mode, steps)
        return -rising - log_factorial_ratio(few - mode, -steps) - log_factorial_ratio(taken - mode, -steps)

    counts = _by_ratio(state, shape, taken * share, variance, mode, np.minimum(few, taken), log_odds)
    counts = np.where(good > bad, taken - counts, counts)
    return np.where(taken < sample, good - counts, counts)


def multinomial(state: Any, shape: Shape, n: Any, pvals: Any) -> Any:
    """`shape` lacks the last axis. Each class gets a binomial share of what is left, and the last one the rest."""
    counts, left, mass = np.zeros(shape + pvals.shape[-1:]), np.zeros(shape) + n, np.ones(pvals.shape[:-1])
    for index in range(pvals.shape[-1] - 1):
        own = pvals[..., index]
        count = binomial(state, shape, left, own / np.maximum(np.maximum(mass, own), 1e-300))
        counts[..., index], left, mass = count, left - count, mass - own
    return np.where(np.arange(pvals.shape[-1]) == pvals.shape[-1] - 1, left[..., None], counts)


def zipf(state: Any, shape: Shape, a: Any) -> Any:
    """Devroye's rejection from a Pareto distribution, cut off where an int64 ends."""
    power = np.minimum(a, 1000) - 1
    covered = -np.expm1(-power * np.log(9e18))

    def propose(state: Any) -> Any:
        count = np.floor(np.exp(-np.log1p(-covered * uniform(state, shape)) / power))
        excess = count * -np.expm1(-power * np.log1p(1 / count))
        return count, uniform(state, shape) * excess <= -np.expm1(-power * np.log(2))

    return first_accepted(state, shape, np.float64, propose)
