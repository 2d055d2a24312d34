"""Recovers a rod's conductivity at each of 100 places from its temperatures, through a sparse solve."""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import spsolve

import numhlo

LINKS = 100
PLACES = np.linspace(0, 1, LINKS)
TRUTH = 1 + 0.8 * np.exp(-(((PLACES - 0.4) / 0.12) ** 2))
HEATERS = np.eye(LINKS - 1)[:, 2::5]


def temperatures(conductivity):
    """After one implicit step of the heat equation, for each heater. Both ends are held at zero."""
    inner = conductivity[1:-1]
    stiffness = sparse.diags([-inner, conductivity[:-1] + conductivity[1:], -inner], [-1, 0, 1])
    return spsolve((sparse.eye(LINKS - 1) + 10 * stiffness).tocsc(), HEATERS)


def misfit(logarithms, observed):
    return 1e4 * np.sum((temperatures(np.exp(logarithms)) - observed) ** 2) + np.sum(np.diff(logarithms) ** 2)


def main(differentiate=numhlo.value_and_grad):
    """With `differentiate=None`, SciPy takes finite differences of the plain function."""
    observed = temperatures(TRUTH) + np.random.default_rng(0).normal(0, 1e-4, HEATERS.shape)
    objective = differentiate(misfit) if differentiate else misfit
    return np.exp(minimize(objective, np.zeros(LINKS), (observed,), "L-BFGS-B", jac=bool(differentiate)).x)


if __name__ == "__main__":
    print(f"The fitted conductivity is within {np.max(abs(main() / TRUTH - 1)):.1%} of the true one everywhere.")
