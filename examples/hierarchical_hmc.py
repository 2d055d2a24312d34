"""Samples a hierarchical model's posterior by Hamiltonian Monte Carlo, through `scipy.stats`."""

import numpy as np
from scipy import stats
from scipy.optimize import approx_fprime

import numhlo

GROUPS, EACH = 12, 30
TRUTH = np.array([3.0, 1.5, 1.0])  # The mean of the groups' means, their spread, and the noise.


def log_posterior(point, measured):
    mean, (spread, noise), means = point[0], np.exp(point[1:3]), point[3:]
    prior = stats.norm.logpdf(mean, 0, 10) + stats.halfcauchy.logpdf([spread, noise], scale=2).sum() + point[1:3].sum()
    return prior + stats.norm.logpdf(means, mean, spread).sum() + stats.norm.logpdf(measured, means, noise).sum()


def by_differences(function):
    return lambda point, *args: (function(point, *args), approx_fprime(point, function, 1e-7, *args))


def main(differentiate=numhlo.value_and_grad, draws=400):
    """With `differentiate=None`, SciPy takes finite differences of the plain function."""
    rng, evaluate = np.random.default_rng(0), (differentiate or by_differences)(log_posterior)
    measured = rng.normal(TRUTH[0] + TRUTH[1] * stats.zscore(rng.normal(size=GROUPS)), TRUTH[2], (EACH, GROUPS))
    point, samples = np.concatenate([np.zeros(3), measured.mean(0)]), []
    steps = 0.3 * np.concatenate([[0.45, 0.2, 0.04], np.full(GROUPS, 0.18)])  # Each follows the posterior's width.
    level, slope = evaluate(point, measured)
    for _ in range(draws):
        momentum = rng.normal(size=len(point))
        energy, trial, new_slope = momentum @ momentum / 2 - level, point, slope
        for _ in range(6):
            momentum = momentum + steps / 2 * new_slope
            trial = trial + steps * momentum
            new_level, new_slope = evaluate(trial, measured)
            momentum = momentum + steps / 2 * new_slope
        if np.log(rng.random()) < energy - (momentum @ momentum / 2 - new_level):
            point, level, slope = trial, new_level, new_slope
        samples.append([point[0], *np.exp(point[1:3])])
    return np.median(samples[draws // 5 :], 0)


if __name__ == "__main__":
    print(f"True values {TRUTH}, posterior medians {main().round(2)}.")
