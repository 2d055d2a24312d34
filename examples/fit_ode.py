"""Recovers the rates of a predator-prey model from noisy counts, through `solve_ivp`."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import numhlo

TIMES = np.linspace(0, 12, 40)
TRUTH = np.array([1.1, 0.4, 0.1, 0.5])


def populations(rates):
    birth, hunting, feeding, death = rates

    def change(t, y):
        return [y[0] * (birth - hunting * y[1]), y[1] * (feeding * y[0] - death)]

    return solve_ivp(change, (0, TIMES[-1]), [6.0, 2.0], t_eval=TIMES, rtol=1e-8, atol=1e-8).y


def misfit(rates, observed):
    return np.sum((populations(rates) - observed) ** 2)


def main(differentiate=numhlo.value_and_grad):
    """With `differentiate=None`, SciPy takes finite differences of the plain function."""
    observed = populations(TRUTH) + np.random.default_rng(0).normal(0, 0.02, (2, len(TIMES)))
    objective, start = differentiate(misfit) if differentiate else misfit, [1.0, 0.3, 0.15, 0.6]
    return minimize(objective, start, (observed,), jac=bool(differentiate), bounds=[(0.01, 2)] * 4).x


if __name__ == "__main__":
    print(f"True rates {TRUTH}, fitted {main().round(3)}.")
