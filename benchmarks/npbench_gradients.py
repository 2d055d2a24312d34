"""Checks the gradients of NPBench's unmodified kernels against central differences of the plain kernels.

The loss is the sum of all that a kernel returns or writes, and the gradient is taken for all its floating-point inputs.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
from npbench import kernel_names, load_kernel

import numhlo

STEPS = (1e-6, 1e-8, 1e-4, 1e-3, 1e-10, 1e-2)  # relative; kernels with kinks need small ones, and float32 large ones
TOLERANCE = 1e-4


def is_float(value):
    return (hasattr(value, "dtype") and value.dtype.kind in "fc") or isinstance(value, float)


def as_tuple(result):
    return result if isinstance(result, tuple) else () if result is None else (result,)


def jittered(args):
    """The suite's input to heat_3d is a fixed point, at which the kernel would seem to do nothing."""
    rng = np.random.default_rng(0)
    return [
        (arg * rng.uniform(1, 1.001, arg.shape)).astype(arg.dtype) if is_float(arg) and np.ndim(arg) else arg
        for arg in args
    ]


def written_positions(kernel, args):
    after = copy.deepcopy(args)
    kernel(*after)
    return [i for i, (old, new) in enumerate(zip(args, after, strict=True)) if not np.array_equal(old, new)]


def total(outputs):
    found = 0.0
    for output in outputs:
        found = found + (output.real.sum() + output.imag.sum() if output.dtype.kind == "c" else output.sum())
    return found


def loss_of(kernel, written):
    def loss(*args):
        returned = [np.asarray(output) for output in as_tuple(kernel(*args))]
        return total(returned + [args[position] for position in written])

    return loss


def disagreement(kernel, args):
    """The relative difference of the derivative along one random direction, at the best step."""
    positions = tuple(position for position, arg in enumerate(args) if is_float(arg))
    loss, rng = loss_of(kernel, written_positions(kernel, args)), np.random.default_rng(0)
    directions = {i: rng.uniform(0.5, 1, np.shape(args[i])) * (np.abs(args[i]) + 1e-3) for i in positions}

    def moved(step):
        return loss(*(arg + step * directions[i] if i in directions else copy.copy(arg) for i, arg in enumerate(args)))

    value, gradients = numhlo.value_and_grad(loss, positions)(*copy.deepcopy(args))
    slope = sum(np.sum(gradient * directions[i]).real for i, gradient in zip(positions, gradients, strict=True))
    best = np.inf
    for step in STEPS:
        difference = (moved(step) - moved(-step)) / (2 * step)
        best = min(best, abs(slope - difference) / max(abs(difference), 1e-4 * abs(value), 1e-300))
        if best < TOLERANCE:
            break
    return best, slope


def in_double_precision(arg):
    return arg.astype(np.result_type(arg, np.float64)) if is_float(arg) and hasattr(arg, "dtype") else arg


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of https://github.com/spcl/npbench")
    parser.add_argument("--only", nargs="+", help="names of kernels")
    options = parser.parse_args()
    names, agreed = options.only or kernel_names(options.suite), 0
    for name in names:
        kernel, args = load_kernel(options.suite, name, "S")
        args = jittered(args) if name == "heat_3d" else args
        if not any(map(is_float, args)):
            print(f"{name}: no floating-point input", flush=True)
            continue
        try:
            with np.errstate(all="ignore"):
                error, slope = disagreement(kernel, list(map(in_double_precision, args)))
        except numhlo.TraceError as refusal:
            print(f"{name}: refused: {refusal.cause}", flush=True)
            continue
        agreed += error < TOLERANCE
        print(f"{name}: {'agrees' if error < TOLERANCE else 'DIFFERS'} ({error:.0e}; slope {slope:.3g})", flush=True)
    print(f"{agreed} of {len(names)} kernels agree")


if __name__ == "__main__":
    main()
