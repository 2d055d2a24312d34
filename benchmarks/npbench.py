"""NPBench's unmodified NumPy kernels, compiled with `strict=True`, beside NumPy. Prints a Markdown table.

The suite is at https://github.com/spcl/npbench. Arguments and results are ndarrays on both sides.
"""

import argparse
import copy
import importlib.util
import json
import statistics
import time
from pathlib import Path

import numpy as np

import numhlo


def _function_in(file, name):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def kernel_names(suite):
    return sorted(file.stem for file in (suite / "bench_info").glob("*.json"))


def load_kernel(suite, name, preset, port="numpy"):
    """A kernel and its arguments."""
    about = json.loads((suite / "bench_info" / f"{name}.json").read_text())["benchmark"]
    stem = suite / "npbench" / "benchmarks" / about["relative_path"] / about["module_name"]
    values = dict(about["parameters"][preset])
    if setup := about.get("init"):
        made = _function_in(stem.with_suffix(".py"), setup["func_name"])(*map(values.get, setup["input_args"]))
        values.update(zip(setup["output_args"], made if isinstance(made, tuple) else [made], strict=False))
    kernel = _function_in(stem.with_name(f"{stem.name}_{port}.py"), about["func_name"])
    return kernel, [values[key] for key in about["input_args"]]


def timed_call(function, args):
    """The seconds that one call takes on a copy of the arguments, and all that it returned or may have written."""
    args = copy.deepcopy(args)
    start = time.perf_counter()
    result = function(*args)
    seconds = time.perf_counter() - start
    return seconds, [*(result if isinstance(result, tuple) else [result]), *args]


def agree(want, got):
    if want is None or np.allclose(got, want, rtol=1e-5, atol=1e-8, equal_nan=True):
        return True
    return np.linalg.norm(np.ravel(got - want)) < 1e-5 * np.linalg.norm(np.ravel(want))


def best_time(function, args, budget=0.3):
    times = []
    while len(times) < 2 or (len(times) < 15 and sum(times) < budget):
        times.append(timed_call(function, args)[0])
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of NPBench")
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--preset", default="S")
    options = parser.parse_args()
    numhlo.compile(np.negative)(np.ones(1))  # loads XLA, which is no part of any kernel's first call
    print("| Kernel | NumPy, ms | numhlo, ms | Speed-up | First call, s |\n|---|--:|--:|--:|--:|")
    gains, firsts = [], []
    for name in options.kernels or kernel_names(options.suite):
        kernel, args = load_kernel(options.suite, name, options.preset)
        compiled = numhlo.compile(kernel, strict=True)
        (first, got), (_, want) = timed_call(compiled, args), timed_call(kernel, args)
        if not all(map(agree, want, got)):
            raise SystemExit(f"{name} gives a wrong result")
        ours, plain = best_time(compiled, args), best_time(kernel, args)
        gains.append(plain / ours)
        firsts.append(first)
        print(f"| {name} | {1e3 * plain:.2f} | {1e3 * ours:.2f} | {gains[-1]:.1f} | {first:.2f} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(gains):.2f} times NumPy.")
    print(f"First call: median {statistics.median(firsts):.2f} s, longest {max(firsts):.2f} s.")


if __name__ == "__main__":
    main()
