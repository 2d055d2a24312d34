"""The generator, with the methods of NumPy's."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from numhlo.random import continuous, discrete, stream
from numhlo.random.arguments import (
    LARGEST_COUNT,
    Draw,
    as_array,
    as_tuple,
    count_of,
    float_type,
    forbid,
    not_negative,
    one_less,
    positive,
    real,
    whole,
    within,
)
from numhlo.random.continuous import no_derivative


def default_rng(seed: Any = None) -> Generator:
    """A new generator, or `seed` itself if it is one."""
    return seed if isinstance(seed, Generator) else Generator(seed)


class Generator:
    """Random numbers that are computed where the program runs. Each method means what `np.random.Generator`'s does.

    `seed` is an integer, a sequence of integers, a `SeedSequence`, a generator (ours or NumPy's) to draw a seed from,
    or None for one from the system. All state is in the array `state`, which each draw updates in place.
    """

    def __init__(self, seed: Any = None) -> None:
        self.state: Any = stream.fork(seed.state) if isinstance(seed, Generator) else stream.seeded(seed)

    def __repr__(self) -> str:
        return f"Generator(state={self.state!r})"

    def spawn(self, n_children: int) -> list[Generator]:
        forbid(n_children < 0, "n_children < 0")
        return [Generator(self) for _ in range(n_children)]

    # Uniform draws and orders

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        draw = Draw(size, out=out)
        return draw.floats(stream.uniform(self.state, draw.shape, float_type(dtype, out)))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        draw, width = Draw(size, low, high), real(high) - real(low)
        if not np.all(np.isfinite(width)):
            raise OverflowError("high - low range exceeds valid bounds")
        return draw.floats(real(low) + not_negative(width, "high - low") * stream.uniform(self.state, draw.shape))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        kind = np.dtype(dtype)
        if kind.kind not in "biu":
            raise TypeError(f"Unsupported dtype {kind!r} for integers")
        low, high = [x if isinstance(x, int) else whole(x) for x in ((0, low) if high is None else (low, high))]
        draw = Draw(size, low, high)
        if not math.prod(draw.shape):
            return np.zeros(draw.shape, kind)
        forbid(low > high if endpoint else low >= high, "low > high" if endpoint else "low >= high")
        top = high if endpoint else one_less(high, kind)
        forbid(low < (0 if kind.kind == "b" else np.iinfo(kind).min), f"low is out of bounds for {kind}")
        forbid(top > (1 if kind.kind == "b" else np.iinfo(kind).max), f"high is out of bounds for {kind}")
        first, last = [(np.asarray(x, kind) if isinstance(x, int) else x).astype(np.uint64) for x in (low, top)]
        values = (first + discrete.up_to(self.state, draw.shape, np.subtract(last, first))).astype(kind)
        if draw.is_number:
            return values[0].item() if dtype is int or dtype is bool else values[0]
        return values.reshape(draw.wanted)

    def bytes(self, length: int) -> bytes:
        return self.integers(256, size=length, dtype=np.uint8).tobytes()

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        """Without replacement the order is random, whatever `shuffle` is."""
        a = a if isinstance(a, int) else as_array(a)
        if not np.ndim(a) and not isinstance(a, int) and a.dtype.kind not in "iu":
            raise ValueError("a must be a sequence or an integer")
        population, draw = a.shape[axis] if np.ndim(a) else int(a), Draw(size)
        count = math.prod(draw.shape)
        forbid(count > 0 and population <= 0, "a must be positive or not empty, unless no samples are taken")
        forbid(not replace and count > population, "Cannot take a larger sample than population when replace is False")
        if p is not None:
            chosen = self._weighted(as_array(p), population, count, replace)
        else:
            chosen = self.integers(population, size=count) if replace else self.permutation(population)[:count]
        if not np.ndim(a):
            return int(chosen[0]) if draw.is_number else chosen.reshape(draw.wanted)
        return np.take(a, chosen[0] if draw.is_number else chosen.reshape(draw.wanted), axis)

    def _weighted(self, p: Any, population: int, count: int, replace: bool) -> Any:
        forbid(p.shape != (population,), "p must be 1-dimensional, with the size of a")
        tolerance, p = {2: 0.04, 4: 4e-4}.get(p.dtype.itemsize, 2e-8), within(p, "p", 0, np.inf)
        forbid(abs(p.sum() - 1) > tolerance, "Probabilities do not sum to 1")
        if replace:
            ends = np.cumsum(p)
            found = np.searchsorted(ends, stream.uniform(self.state, (count,)) * ends[-1], side="right")
            # A parallel sum may rise by a rounding error at a weight of zero. That goes to the last real weight.
            possible = np.maximum.accumulate(np.where(p > 0, np.arange(population), np.argmax(p > 0)))
            return np.take(possible, found, mode="clip")
        forbid(np.count_nonzero(p) < count, "Fewer non-zero entries in p than size")
        return np.argsort(-p / continuous.exponential(self.state, p.shape), kind="stable")[:count]

    def permutation(self, x: Any, axis: int = 0) -> Any:
        if isinstance(x, (int, np.integer)):
            return discrete.order(self.state, (max(int(x), 0),))
        x = as_array(x)
        return np.take(x, discrete.order(self.state, (np.size(x, axis),)), axis)

    def permuted(self, x: Any, *, axis: int | None = None, out: Any = None) -> Any:
        x = as_array(x)
        forbid(out is not None and out.shape != x.shape, "out must have the same shape as x")
        if axis is None:
            mixed = self.permutation(x.reshape(-1)).reshape(x.shape)
        else:
            mixed = np.take_along_axis(x, discrete.order(self.state, x.shape, axis), axis)
        if out is None:
            return mixed
        np.copyto(out, mixed, casting="safe")
        return out

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if hasattr(x, "shape"):
            x[...] = self.permutation(x, axis)
        elif axis:
            raise NotImplementedError("Axis argument is only supported on arrays")
        else:
            items, order = list(x), self.permutation(len(x))
            for place in range(len(items)):
                x[place] = items[order[place]]

    # The normal distribution and its relatives

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        draw = Draw(size, out=out)
        return draw.floats(continuous.normal(self.state, draw.shape, float_type(dtype, out)))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        draw = Draw(size, loc, scale)
        return draw.floats(real(loc) + not_negative(scale, "scale") * continuous.normal(self.state, draw.shape))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        draw = Draw(size, mean, sigma)
        return draw.floats(np.exp(self.normal(mean, not_negative(sigma, "sigma"), draw.shape)))

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        """Both "svd" and "eigh" use the symmetric root of `cov`, which is the same whichever library finds it."""
        mean, cov = real(as_array(mean)), real(as_array(cov))
        forbid(method not in ("svd", "eigh", "cholesky"), "method must be one of {'eigh', 'svd', 'cholesky'}")
        forbid(check_valid not in ("warn", "raise", "ignore"), "check_valid must equal 'warn', 'raise', or 'ignore'")
        forbid(mean.ndim != 1 or cov.shape != mean.shape * 2, "mean must be a vector, and cov square and of its length")
        if method == "cholesky":
            root = np.linalg.cholesky(cov)
        else:
            values, vectors = np.linalg.eigh(cov)
            if check_valid != "ignore" and not np.allclose((vectors * abs(values)) @ vectors.T, cov, tol, tol):
                forbid(check_valid == "raise", "covariance is not symmetric positive-semidefinite.")
                warnings.warn("covariance is not symmetric positive-semidefinite.", RuntimeWarning, stacklevel=2)
            root = (vectors * np.sqrt(abs(values))) @ vectors.T
        return mean + continuous.normal(self.state, as_tuple(size) + mean.shape) @ root.T

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Any:
        draw, mean, scale = Draw(size, mean, scale), positive(mean, "mean"), positive(scale, "scale")
        spread = mean * continuous.normal(self.state, draw.shape) ** 2 / (2 * scale)
        ratio = 1 + spread + np.sqrt(spread * (spread + 2))
        is_low = stream.uniform(self.state, draw.shape) * (1 + ratio) <= ratio
        return draw.floats(no_derivative(np.where(is_low, mean / ratio, mean * ratio)))

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        draw = Draw(size, mu, kappa)
        angle = no_derivative(continuous.von_mises(self.state, draw.shape, not_negative(kappa, "kappa")))
        return draw.floats((angle + real(mu) + np.pi) % (2 * np.pi) - np.pi)

    # Inverses of distribution functions

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Any = None
    ) -> Any:
        """Either `method` inverts the distribution function."""
        draw, dtype = Draw(size, out=out), float_type(dtype, out)
        return draw.floats(continuous.exponential(self.state, draw.shape).astype(dtype))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        draw = Draw(size, scale)
        return draw.floats(not_negative(scale, "scale") * continuous.exponential(self.state, draw.shape))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        draw, scale = Draw(size, loc, scale), not_negative(scale, "scale")
        u = stream.inner_uniform(self.state, draw.shape)
        return draw.floats(real(loc) + scale * np.copysign(np.log(2 * np.minimum(u, 1 - u)), u - 0.5))

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        draw, scale = Draw(size, loc, scale), not_negative(scale, "scale")
        u = stream.inner_uniform(self.state, draw.shape)
        return draw.floats(real(loc) + scale * np.log(u / (1 - u)))

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        draw, scale = Draw(size, loc, scale), not_negative(scale, "scale")
        return draw.floats(real(loc) - scale * np.log(continuous.exponential(self.state, draw.shape)))

    def standard_cauchy(self, size: Any = None) -> Any:
        draw = Draw(size)
        return draw.floats(np.tan(np.pi * (stream.inner_uniform(self.state, draw.shape) - 0.5)))

    def pareto(self, a: Any, size: Any = None) -> Any:
        draw, a = Draw(size, a), positive(a, "a")
        return draw.floats(np.expm1(continuous.exponential(self.state, draw.shape) / a))

    def power(self, a: Any, size: Any = None) -> Any:
        draw, a = Draw(size, a), positive(a, "a")
        return draw.floats(np.exp(-continuous.exponential(self.state, draw.shape) / a))

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        draw, scale = Draw(size, scale), not_negative(scale, "scale")
        return draw.floats(scale * np.sqrt(2 * continuous.exponential(self.state, draw.shape)))

    def weibull(self, a: Any, size: Any = None) -> Any:
        draw, a = Draw(size, a), not_negative(a, "a")
        values = continuous.exponential(self.state, draw.shape) ** (1 / np.where(a == 0, 1.0, a))
        return draw.floats(np.where(a == 0, 0.0, values))

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        draw, left, mode, right = Draw(size, left, mode, right), real(left), real(mode), real(right)
        forbid((left > mode) | (mode > right) | (left == right), "needs left <= mode <= right and left < right")
        u, width = stream.inner_uniform(self.state, draw.shape), right - left
        rising, falling = np.sqrt(u * width * (mode - left)), np.sqrt((1 - u) * width * (right - mode))
        return draw.floats(np.where(u * width <= mode - left, left + rising, right - falling))

    # The gamma distribution and its relatives

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        draw, dtype = Draw(size, shape, out=out), float_type(dtype, out)
        return draw.floats(continuous.gamma(self.state, draw.shape, not_negative(shape, "shape")).astype(dtype))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        draw = Draw(size, shape, scale)
        return draw.floats(not_negative(scale, "scale") * self.standard_gamma(shape, draw.shape))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        draw, pair = Draw(size, a, b), np.broadcast_arrays(positive(a, "a"), positive(b, "b"))
        return draw.floats(continuous.dirichlet(self.state, (*draw.shape, 2), np.stack(pair, axis=-1))[..., 0].copy())

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        alpha = not_negative(as_array(alpha), "alpha")
        forbid(alpha.ndim != 1 or not np.any(alpha > 0), "alpha must be a vector with a positive element")
        return continuous.dirichlet(self.state, as_tuple(size) + alpha.shape, alpha)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self.gamma(positive(df, "df") / 2, 2.0, size)

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Any:
        draw, df, nonc = Draw(size, df, nonc), positive(df, "df"), not_negative(nonc, "nonc")
        is_finite, half = np.isfinite(nonc), no_derivative(nonc) / 2  # with any other mean, no count is ever accepted
        extra = discrete.poisson(self.state, draw.shape, np.where(is_finite, half, 0.0))
        return draw.floats(self.chisquare(df + 2 * np.where(is_finite, extra, half)))

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Any:
        draw, dfnum, dfden = Draw(size, dfnum, dfden), positive(dfnum, "dfnum"), positive(dfden, "dfden")
        return draw.floats(self.chisquare(dfnum, draw.shape) * dfden / (self.chisquare(dfden, draw.shape) * dfnum))

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Any:
        draw, dfnum, dfden = Draw(size, dfnum, dfden, nonc), positive(dfnum, "dfnum"), positive(dfden, "dfden")
        above = self.noncentral_chisquare(dfnum, nonc, draw.shape)
        return draw.floats(above * dfden / (self.chisquare(dfden, draw.shape) * dfnum))

    def standard_t(self, df: Any, size: Any = None) -> Any:
        draw, df = Draw(size, df), positive(df, "df")
        return draw.floats(continuous.normal(self.state, draw.shape) * np.sqrt(df / self.chisquare(df, draw.shape)))

    # Counts

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        draw, n, p = Draw(size, n, p), count_of(n, "n"), within(p, "p", 0, 1)
        return draw.counts(discrete.binomial(self.state, draw.shape, n, p))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        draw = Draw(size, lam)
        return draw.counts(discrete.poisson(self.state, draw.shape, within(lam, "lam", 0, LARGEST_COUNT)))

    def geometric(self, p: Any, size: Any = None) -> Any:
        draw, p = Draw(size, p), positive(within(p, "p", 0, 1), "p")
        waits = continuous.exponential(self.state, draw.shape) / -np.log1p(-np.minimum(p, 1 - 2.0**-53))
        return draw.counts(np.where(p == 1, 1, np.ceil(waits)))

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        draw, n, p = Draw(size, n, p), positive(n, "n"), positive(within(p, "p", 0, 1), "p")
        return draw.counts(self.poisson(self.gamma(n, (1 - p) / p, draw.shape)))

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        draw = Draw(size, ngood, nbad, nsample)
        ngood, nbad, nsample = count_of(ngood, "ngood"), count_of(nbad, "nbad"), count_of(nsample, "nsample")
        forbid(ngood + nbad < nsample, "ngood + nbad < nsample")
        return draw.counts(discrete.hypergeometric(self.state, draw.shape, ngood, nbad, nsample))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        pvals = within(as_array(pvals), "pvals", 0, 1)
        forbid(not pvals.ndim or not pvals.shape[-1], "pvals must have at least one class on its last axis")
        forbid(pvals[..., :-1].sum(axis=-1) > 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
        draw = Draw(size, n, pvals[..., 0])
        counts = discrete.multinomial(self.state, draw.shape, count_of(n, "n"), pvals)
        return counts.astype(np.int64).reshape(draw.wanted + pvals.shape[-1:])

    def zipf(self, a: Any, size: Any = None) -> Any:
        draw, a = Draw(size, a), real(a)
        forbid((a <= 1) | (a != a), "a <= 1 or a is NaN")
        return draw.counts(discrete.zipf(self.state, draw.shape, a))
