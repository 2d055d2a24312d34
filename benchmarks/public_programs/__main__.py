"""Public NumPy programs, unmodified, compiled with default options and checked against plain runs.

FOLDER holds their checkouts, each named owner+name; --sources lists them. Prints a Markdown table.
The programs import SciPy, scikit-learn, Matplotlib, Pillow, imageio, OpenCV, Numba, SymPy and progressbar33.
"""

import argparse
import importlib
import os
import statistics
import sys
import warnings
from pathlib import Path

import numpy as np
from observing import difference, observe, seed
from sources import PROGRAMS, opened

import numhlo

THEMES = ("physics", "learning", "robotics", "signals", "optimisation", "images")
FEWEST_CALLS, MOST_CALLS, SECONDS_PER_PROGRAM = 6, 30, 0.4


def best_times(functions, call):
    """Each function's best time. They take turns, so that a busy moment costs all of them alike."""
    best = np.full(len(functions), np.inf)
    for calls in range(1, MOST_CALLS + 1):
        best = np.minimum(best, [observe(function, call)[0] for function in functions])
        # Parts of a fallback may still compile in these calls, which must not use up the time.
        if calls >= FEWEST_CALLS and calls * best.sum() > SECONDS_PER_PROGRAM:
            break
    return best


def run(call, timed):
    """How the call compiled, what was wrong with its outcome, and the best plain and compiled times."""
    compiled = numhlo.compile(call.function)
    _, want = observe(call.function, call)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", numhlo.FallbackWarning)
        fault = difference(want, observe(compiled, call)[1], call)
    for warning in caught:
        if warning.category is numhlo.FallbackWarning:
            print(warning.message, file=sys.stderr)
    times = best_times((call.function, compiled), call) if timed else None
    # A warm call takes another route than the first.
    fault = fault or difference(want, observe(compiled, call)[1], call)
    return "fell back" if compiled.cache_info().fallbacks else "whole", fault, times


def parse_options():
    parser = argparse.ArgumentParser(prog="public_programs", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(PROGRAMS)}")
    parser.add_argument("--time", action="store_true", help="also measure the best warm time of both")
    parser.add_argument("--sources", action="store_true", help="only list each checkout's folder and commit")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in PROGRAMS]:
        parser.error(f"no program is named {', '.join(unknown)}")
    return options


def main():
    os.environ["MPLBACKEND"] = "Agg"
    for theme in THEMES:
        importlib.import_module(theme)
    options = parse_options()
    programs = {name: PROGRAMS[name] for name in options.names or PROGRAMS}
    urls = {options.folder / program.folder_name: program.url for program in programs.values()}
    if options.sources:
        print("\n".join(f"{folder} {url}" for folder, url in urls.items()))
        return
    if missing := [f"{folder} should be a checkout of {url}" for folder, url in urls.items() if not folder.is_dir()]:
        raise SystemExit("\n".join(missing))

    warnings.simplefilter("ignore")  # many of the programs predate today's NumPy
    print("| Program | Source | Compiled |" + " NumPy, ms | numhlo, ms | Speed-up |" * options.time)
    print("|---|---|---|" + "--:|--:|--:|" * options.time)
    gains, faults, whole = [], [], 0
    for name, program in programs.items():
        with opened(options.folder.resolve() / program.folder_name) as checkout:
            seed()
            try:
                how, fault, times = run(program.driver(checkout), options.time)
            except Exception as error:
                how, fault, times = "failed", repr(error), None
        row = f"| {name} | [{program.repository}]({program.url}) | {how}{', **wrong**' * bool(fault)} |"
        whole += how == "whole"
        if fault:
            faults.append(f"{name}: {fault}")
        elif options.time:
            plain, ours = times
            gains.append(plain / ours)
            row += f" {1e3 * plain:.2f} | {1e3 * ours:.2f} | {gains[-1]:.1f} |"
        print(row, flush=True)
    print(f"\n{len(programs) - len(faults)} of {len(programs)} agree with the plain run; {whole} compiled whole.")
    if faults:
        raise SystemExit("\n".join(faults))
    if options.time:
        print(f"Geometric mean: {statistics.geometric_mean(gains):.2f} times NumPy.")


if __name__ == "__main__":
    main()
