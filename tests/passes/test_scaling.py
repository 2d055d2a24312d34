"""Tracing, passes and lowering grow no faster than a function does. Calls are counted, as times are noisy."""

import cProfile
import pstats
import runpy
from pathlib import Path

import numpy as np
import pytest

import numhlo

SCALING = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "scaling.py"))


def growth(kind, lines, differentiated=False):
    counts = [SCALING["python_calls"](kind, count, differentiated) for count in (2, lines, 10 * lines)]
    return counts[2] / counts[1]  # the first run loads what is imported on first use


@pytest.mark.parametrize("kind", ["arithmetic", "calls"])
def test_ten_times_the_operations_cost_at_most_twelve_times_the_work(kind):
    assert growth(kind, 20) <= 12


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCALING["LINES"])
def test_in_longer_functions_of_every_kind(kind):
    assert growth(kind, 50) <= 12


@pytest.mark.parametrize(
    "line", [lambda n: "x = numhlo.checkpoint(np.sin)(x); " * n, lambda n: f"x = np.concatenate([{'x, ' * 4 * n}])"]
)
def test_a_derivative_does_not_go_over_earlier_work_again(line, tmp_path):
    def calls(count):
        script, profile = tmp_path / f"f{count}.py", cProfile.Profile()
        script.write_text(f"def f(x):\n    {line(count)}\n    return (x * x).sum()\n")
        function = runpy.run_path(str(script), {"np": np, "numhlo": numhlo})["f"]
        profile.runcall(numhlo.grad(function).lower, np.ones(3))
        return pstats.Stats(profile).total_calls

    _, few, many = map(calls, (2, 10, 100))
    assert many <= 10 * few
