"""Times short everyday programs in plain Python, numhlo and Numba. Each time is the best of several warm calls."""

import argparse
import copy
import math
import random
import statistics
import time
import warnings

import numba
import numpy as np

import numhlo


def ruin(stake, games):
    ruined = 0
    for _ in range(games):
        money = stake
        while 0 < money < 2 * stake:
            money += 1 if random.random() < 0.49 else -1
        ruined += money == 0
    return ruined / games


def langevin(path, dt, rng):
    for t in range(1, len(path)):
        x = path[t - 1]
        path[t] = x + (x - x**3) * dt + math.sqrt(dt) * rng.standard_normal()


def edit_distance(a, b):
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        corner, row[0] = row[0], i + 1
        for j in range(len(b)):
            corner, row[j + 1] = row[j + 1], min(row[j + 1] + 1, row[j] + 1, corner + (a[i] != b[j]))
    return row[-1]


def sieve(limit):
    is_prime = np.ones(limit, np.bool_)
    for n in range(2, limit):
        if is_prime[n]:
            for multiple in range(2 * n, limit, n):
                is_prime[multiple] = False
    return is_prime[2:].sum()


def collatz_lengths(lengths):
    for start in range(1, len(lengths)):
        n, steps = start, 0
        while n != 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        lengths[start] = steps


def knapsack(weights, values, room):
    best = np.zeros(room + 1)
    for item in range(len(weights)):
        for left in range(room, weights[item] - 1, -1):
            best[left] = max(best[left], best[left - weights[item]] + values[item])
    return best[-1]


def merge(a, b):
    merged, i, j = np.empty(len(a) + len(b)), 0, 0
    for k in range(len(merged)):
        if j == len(b) or (i < len(a) and a[i] <= b[j]):
            merged[k], i = a[i], i + 1
        else:
            merged[k], j = b[j], j + 1
    return merged


def deposit(grid, positions):
    for x in positions:
        cell = int(x)
        grid[cell] += cell + 1 - x
        grid[cell + 1] += x - cell


def segment_norms(values, edges):
    norms = np.empty(len(edges) - 1)
    for k in range(len(norms)):
        norms[k] = np.sqrt((values[edges[k] : edges[k + 1]] ** 2).sum())
    return norms


def small_solves(matrices, vector):
    for matrix in matrices:
        vector = np.linalg.solve(matrix, vector)
        vector = vector / np.abs(vector).max()
    return vector


def pendulum(t, state):
    return np.array([state[1], -np.sin(state[0]) - 0.1 * state[1]])


def spread(x):
    return np.median(np.abs(x - np.median(x)))


def programs(rng):
    return {
        ruin: (10, 2000),
        langevin: (np.zeros(200_000), 0.01, rng),
        edit_distance: (rng.integers(0, 4, 500), rng.integers(0, 4, 600)),
        sieve: (300_000,),
        collatz_lengths: (np.zeros(20_000, np.int64),),
        knapsack: (rng.integers(1, 50, 100), rng.random(100), 3000),
        merge: (np.sort(rng.random(100_000)), np.sort(rng.random(100_000))),
        deposit: (np.zeros(1_000_001), rng.random(50_000) * 1e6),
        segment_norms: (rng.random(200_000), np.sort(rng.integers(0, 200_000, 10_000))),
        small_solves: (rng.random((2000, 4, 4)) + 4 * np.eye(4), np.ones(4)),
        pendulum: (0.0, rng.random(2)),
        spread: (rng.normal(size=500_000),),
    }


def first_and_best(function, arguments):
    times = []
    while len(times) < 3 or (len(times) < 200 and sum(times[1:]) < 0.3):
        fresh = copy.deepcopy(arguments)
        start = time.perf_counter()
        function(*fresh)
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def require_agreement(function, compiled, arguments):
    outcomes = []
    for each in (function, compiled):
        random.seed(0)
        fresh = copy.deepcopy(arguments)
        outcomes.append([x for x in (each(*fresh), *fresh) if isinstance(x, (np.ndarray, np.number, float))])
    for want, got in zip(*outcomes, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names, ratios = parser.parse_args().names, []
    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    print("| Program | Python, ms | numhlo, ms | Numba, ms | Time over Numba's | First call, s | In Numba |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for function, arguments in programs(np.random.default_rng(0)).items():
        if names and function.__name__ not in names:
            continue
        engines = function, numhlo.compile(function, strict=True), numba.njit(function)
        (_, plain), (first, ours), (their_first, theirs) = (first_and_best(each, arguments) for each in engines)
        require_agreement(*engines[:2], arguments)
        ratios.append(ours / theirs)
        times = " | ".join(f"{1000 * seconds:.3g}" for seconds in (plain, ours, theirs))
        print(f"| {function.__name__} | {times} | {ratios[-1]:.2f} | {first:.2f} | {their_first:.2f} |")
    print(f"\nIn geometric mean numhlo takes {statistics.geometric_mean(ratios):.2f} times Numba's time.")


if __name__ == "__main__":
    main()
