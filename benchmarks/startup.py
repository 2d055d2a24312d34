"""The tutorial's first training step in new processes, with the disk cache off, empty and warm.

The first call includes loading XLA. Python's own bytecode cache should be warm, as it is after `pip install`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = {"step": "one step, on ndarrays", "device": "one step, on Arrays", "train": "the whole loop, one epoch"}


def measure(case):
    """Seconds for `import numhlo`, and for the first call."""
    import numpy as np

    start = time.perf_counter()
    import numhlo

    imported = time.perf_counter() - start
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    import tutorial

    rng = np.random.default_rng(0)
    layers, (xs, ys) = tutorial.make_layers([2, 4, 4, 2], rng), tutorial.make_batches(rng)
    function, data = (tutorial.train, (xs, ys, 1)) if case == "train" else (tutorial.step, (xs[0], ys[0]))
    arguments = layers, tutorial.Adam(layers), *data
    start = time.perf_counter()
    float(numhlo.compile(function, strict=True)(*(arguments if case == "step" else numhlo.to_device(arguments))))
    return imported, time.perf_counter() - start


def in_new_process(case, cache):
    command = [sys.executable, __file__, "--measure", case]
    return json.loads(subprocess.check_output(command, env={**os.environ, "NUMHLO_CACHE": cache}))


def one_round(case):
    with tempfile.TemporaryDirectory() as folder:
        return [in_new_process(case, cache) for cache in ("off", folder, folder)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round of the first case")
    parser.add_argument("--measure", choices=CASES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure(options.measure)))
    print(f"{'median seconds':<28}{'import':>8}{'off':>8}{'empty':>8}{'warm':>8}{'warm/empty':>12}")
    for case in list(CASES)[: 1 if options.quick else None]:
        rounds = [one_round(case) for _ in range(1 if options.quick else 5)]
        imported = statistics.median(run[0] for runs in rounds for run in runs)
        off, empty, warm = (statistics.median(run[1] for run in runs) for runs in zip(*rounds, strict=True))
        print(f"{CASES[case]:<28}{imported:8.3f}{off:8.3f}{empty:8.3f}{warm:8.3f}{warm / empty:12.2f}")


if __name__ == "__main__":
    main()
