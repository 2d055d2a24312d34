"""How tracing, passes and lowering grow with the length of a function. XLA's compiler is left out.

Prints a Markdown table of what ten times the operations cost, in time and in Python calls, which have no noise.
"""

import argparse
import cProfile
import gc
import linecache
import os
import pstats
import statistics
import time

import numpy as np

import numhlo
from numhlo.lowering import Target, lower

# Each gives line `i` of the function.
LINES = {
    "arithmetic": lambda i: f"x = x * {i}.5 + 1",
    "new names": lambda i: f"v{i} = {f'v{i - 1}' if i else 'x'} * {i}.5; x = x + v{i}",
    "element writes": lambda i: f"x[{i % 64}] = x[{(7 * i + 1) % 64}] * {i}.5",
    "checked indices": lambda i: f"x[k[{i % 64}]] += {i}",
    "slices": lambda i: f"x[1:-1] = x[2:] - {i}.5 * x[:-2]",
    "calls": lambda i: "x = helper(x)",
    "list of results": lambda i: f"found.append(x[{i % 64}] * {i}.5)",
    "short loops": lambda i: f"for j in range(40): x[j + 1] += x[j] * {i}.5",
}


def written(kind, count, differentiated=False):
    """A function of `count` lines, and its arguments."""
    body = "".join(f"    {LINES[kind](i)}\n" for i in range(count))
    text = "def helper(x):\n    return np.tanh(x - x.mean()) * 2\n"
    text += f"def f(x, k):\n    found = []\n{body}    return (x * x).sum(), found\n"
    file, namespace = f"<{count} lines of {kind}>", {"np": np}
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    exec(compile(text, file, "exec"), namespace)
    function = numhlo.grad(namespace["f"], has_aux=True) if differentiated else namespace["f"]
    return function, (np.ones(64), np.zeros(64, int))


def prepare(function, args):
    """All that a first call does before XLA's compiler starts."""
    lower(numhlo.compile(function, strict=True).lower(*args)._program.backend.tuned_graph(), Target("cpu"))


def python_calls(*case):
    profile = cProfile.Profile()
    profile.runcall(prepare, *written(*case))
    return pstats.Stats(profile).total_calls


def seconds(*case):
    function, args = written(*case)
    gc.collect()
    start = time.process_time()
    prepare(function, args)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=50, help="of the shorter function")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    options = parser.parse_args()
    os.environ["NUMHLO_DISABLE_PASSES"] = "native"  # Or only the short function might take a kernel's passes.
    short, kinds = (2, ["arithmetic"]) if options.quick else (options.lines, list(LINES))
    seconds("calls", 2, True)  # loads what is imported on first use
    print(f"| Function | {short} lines, ms | {10 * short} lines, ms | Time | Calls |\n|---|--:|--:|--:|--:|")
    for kind, differentiated in [(kind, False) for kind in kinds] + [(kind, True) for kind in kinds[:3:2]]:
        few, many = ((kind, count, differentiated) for count in (short, 10 * short))
        # Both samples last equally long, or the short one would gain more from a quiet moment.
        rounds = [(statistics.mean(seconds(*few) for _ in range(10)), seconds(*many)) for _ in range(options.rounds)]
        small, large = map(min, zip(*rounds, strict=True))
        growth = python_calls(*many) / python_calls(*few)
        name = kind + ", gradient" * differentiated
        print(f"| {name} | {1e3 * small:.0f} | {1e3 * large:.0f} | {large / small:.1f}x | {growth:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
