"""Recovers the coefficients of a reaction-diffusion equation from snapshots, with SciPy and in-place time steps."""

import numpy as np
import scipy.optimize

import numhlo

POINTS, STEPS, EVERY, TIME_STEP = 64, 400, 50, 0.05


def simulate(coefficients):
    """Fisher's equation on a line with closed ends. Returns every 50th state."""
    diffusion, growth = coefficients
    u = np.exp(-(np.linspace(-6, 6, POINTS) ** 2))
    snapshots = np.zeros((STEPS // EVERY, POINTS))
    for step in range(STEPS):
        inner = u[1:-1]
        inner += TIME_STEP * (diffusion * (u[:-2] - 2 * inner + u[2:]) + growth * inner * (1 - inner))
        u[0], u[-1] = u[1], u[-2]
        if step % EVERY == EVERY - 1:
            snapshots[step // EVERY] = u
    return snapshots


def misfit(coefficients, observed):
    return np.sum((simulate(coefficients) - observed) ** 2)


def main():
    truth = np.array([1.5, 0.3])
    observed = simulate(truth) + np.random.default_rng(0).normal(0, 0.002, (STEPS // EVERY, POINTS))
    fit = scipy.optimize.minimize(
        numhlo.value_and_grad(misfit), [0.5, 0.1], args=(observed,), jac=True, bounds=[(0.01, 5), (0, 1)]
    )
    print(f"True coefficients {truth}, fitted {fit.x.round(3)}, after {fit.nfev} gradients.")
    return fit.x


if __name__ == "__main__":
    main()
