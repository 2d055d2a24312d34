"""Kernels that libraries ship under `@njit`, unmodified, beside Numba. Prints a table in Markdown.

Usage: python benchmarks/numba_kernels.py [NAME ...]

It needs Numba and these packages: antropy, hapsira, librosa, pynndescent, pyod, quantecon, sparse, stumpy, tslearn and
umap-learn. A second process runs each kernel under Numba, as this one switches Numba off.
"""

import argparse
import copy
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np


def sorted_sample(rng, count, size):
    return np.sort(rng.choice(size, count, replace=False)).astype(np.int32)


def sparse_vectors(rng):
    return [x for _ in range(2) for x in (sorted_sample(rng, 20_000, 100_000), rng.random(20_000, np.float32))]


def neighbours(rng):
    distances = np.sort(rng.random((2000, 15), np.float32), 1)
    distances[:, 0] = 0
    return distances


def stochastic(rng, size):
    rows = rng.random((size, size))
    return rows / rows.sum(1, keepdims=True)


def warping(rng):
    costs = rng.random((200, 250))
    totals = np.full((201, 251), np.inf)
    totals[1, 1] = costs[0, 0]
    return costs, totals, np.zeros((201, 251), np.int32), STEPS, np.ones(3), np.zeros(3), 1, 1


def compressed(rng):
    starts = np.arange(2001) * 10
    return (2000, 2000), rng.integers(0, 2000, 20_000), rng.integers(0, 2000, 20_000), starts, starts.copy()


def histograms(rng):
    x = rng.normal(size=(5000, 4))
    counts, edges = zip(*(np.histogram(column, 10, density=True) for column in x.T), strict=True)
    return x, np.stack(edges, 1), np.stack(counts, 1), 10, 0.1, 0.5


STEPS = np.array([[1, 1], [0, 1], [1, 0]], np.uint32)
POSITION, VELOCITY = np.array([-6045.0, -3490, 2500]), np.array([-3.457, 6.618, 2.533])
KERNELS = {
    "antropy.entropy._lz_complexity": lambda rng: (rng.integers(0, 2, 2000).astype(np.uint32),),
    "antropy.entropy._numba_sampen": lambda rng: (rng.normal(size=600), 2, 0.2),
    "antropy.fractal._dfa": lambda rng: (rng.normal(size=2000),),
    "antropy.fractal._higuchi_fd": lambda rng: (rng.normal(size=10_000), 10),
    "hapsira.core.angles.M_to_E": lambda rng: (1.2, 0.6),
    "hapsira.core.elements.rv2coe": lambda rng: (398600.0, POSITION, VELOCITY),
    "hapsira.core.iod.vallado": lambda rng: (398600.0, POSITION, POSITION[::-1] * 1.5, 3600.0, 0, True, True, 35, 1e-8),
    "librosa.core.audio.__lpc": lambda rng: (
        rng.normal(size=20_000),
        16,
        np.eye(17)[0],
        np.eye(17)[0],
        *np.zeros((2, 1)),
        1e-30,
    ),
    "librosa.sequence.__dtw_backtracking": lambda rng: (rng.integers(0, 3, (900, 900)), STEPS.astype(int), False),
    "librosa.sequence.__dtw_calc_accu_cost": warping,
    "librosa.sequence._viterbi": lambda rng: (
        np.log(rng.random((500, 20))),
        np.log(stochastic(rng, 20)),
        np.zeros(20),
        -np.inf,
    ),
    "pynndescent.sparse.fast_intersection_size": lambda rng: sparse_vectors(rng)[::2],
    "pynndescent.sparse.sparse_mul": sparse_vectors,
    "pynndescent.sparse.sparse_sum": sparse_vectors,
    "pynndescent.utils.deheap_sort": lambda rng: (
        rng.integers(0, 99, (2000, 15), np.int32),
        neighbours(rng)[:, ::-1].copy(),
    ),
    "pyod.models.hbos._calculate_outlier_scores": histograms,
    "quantecon._gridtools.simplex_grid": lambda rng: (5, 20),
    "quantecon._inequality.gini_coefficient": lambda rng: (rng.random(500),),
    "quantecon._inequality.lorenz_curve": lambda rng: (rng.random(50_000),),
    "quantecon.markov.core._generate_sample_paths": lambda rng: (
        stochastic(rng, 30).cumsum(1),
        np.arange(10),
        rng.random((10, 1999)) * 0.999,
        np.zeros((10, 2000), int),
    ),
    "quantecon.markov.gth_solve._gth_solve_jit": lambda rng: (stochastic(rng, 80), np.zeros(80)),
    "quantecon.optimize.linprog_simplex.linprog_simplex": lambda rng: (
        rng.random(30),
        rng.random((40, 30)),
        rng.random(40) + 1,
    ),
    "sparse.numba_backend._common._csr_csr_count_nnz": compressed,
    "stumpy.core._count_diagonal_ndist": lambda rng: (np.arange(-9000, 9000), 50, 10_000, 10_000),
    "stumpy.core._sliding_dot_product": lambda rng: (rng.normal(size=64), rng.normal(size=20_000)),
    "stumpy.core._welford_nanvar": lambda rng: (rng.normal(size=20_000), 50, np.ones(19_951, bool)),
    "tslearn.metrics.soft_dtw_fast._njit_soft_dtw": lambda rng: (rng.random((150, 150)), np.zeros((152, 152)), 1.0),
    "umap.distances.canberra": lambda rng: (rng.random(50_000), rng.random(50_000)),
    "umap.umap_.compute_membership_strengths": lambda rng: (
        rng.integers(0, 2000, (2000, 15)),
        neighbours(rng),
        *rng.random((2, 2000), np.float32),
    ),
    "umap.umap_.smooth_knn_dist": lambda rng: (neighbours(rng)[:500], 15.0),
    "umap.utils.submatrix": lambda rng: (rng.random((1000, 1000)), rng.integers(0, 1000, (1000, 30)), 30),
}


def load(name):
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module), function)


def measure(function, name, calls=15):
    """The first call's seconds, the best of the later ones, and all that the last one left."""
    given, times, deadline = tuple(KERNELS[name](np.random.default_rng(0))), [], None
    while len(times) < 2 or (len(times) < calls and time.perf_counter() < deadline):
        args, start = copy.deepcopy(given), time.perf_counter()
        result = function(*args)
        times.append(time.perf_counter() - start)
        deadline = deadline or time.perf_counter() + 0.5
    return times[0], min(times[1:]), (result, args)


def compare(name, theirs):
    import numhlo

    plain = load(name)
    _, slow, want = measure(plain, name, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", numhlo.FallbackWarning)
        first, ours, got = measure(compiled := numhlo.compile(plain), name)
    for warning in caught:
        print(warning.message, file=sys.stderr)
    is_right = all(
        a is b or (np.asarray(a).dtype == np.asarray(b).dtype and np.allclose(a, b, 1e-5, 1e-9, equal_nan=True))
        for (_, a), (_, b) in zip(numhlo.trees.leaves(want), numhlo.trees.leaves(got), strict=True)
    )
    is_whole = not compiled.cache_info().fallbacks
    notes = " WRONG" * (not is_right) + " falls back" * (not is_whole)
    figures = " | ".join(f"{seconds * 1e3:.3g}" for seconds in (slow, theirs, ours))
    print(f"| {name.partition('.')[0]} `{name.rpartition('.')[2]}`{notes} | {figures} | {first:.1f} |", flush=True)
    return is_right, is_whole, ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--numba", action="store_true", help="time Numba alone, and print JSON")
    options = parser.parse_args()
    names = [name for name in KERNELS if not options.names or any(word in name for word in options.names)]
    if options.numba:
        print(json.dumps({name: measure(load(name), name)[1] for name in names}))
        return 0
    theirs = json.loads(subprocess.check_output([sys.executable, __file__, "--numba", *options.names]))
    os.environ["NUMBA_DISABLE_JIT"], os.environ["NUMHLO_CACHE"] = "1", "off"
    print("| Kernel | Python, ms | Numba, ms | numhlo, ms | First call, s |\n|---|--:|--:|--:|--:|")
    right, whole, ratios = zip(*(compare(name, theirs[name]) for name in names), strict=True)
    mean = statistics.geometric_mean(ratios)
    print(
        f"\n{sum(right)} of {len(names)} are right, {sum(whole)} compile whole, and the time is {mean:.2f} of Numba's."
    )
    return not all(right)


if __name__ == "__main__":
    sys.exit(main())
