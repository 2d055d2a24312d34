"""Runs a call from a fixed state, and compares all that two runs let their caller see."""

import contextlib
import copy
import io
import random
import re
import time

import numpy as np

from numhlo import trees

_NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?)")


def seed():
    random.seed(1)
    np.random.seed(1)


def observe(function, call):
    """The seconds that a call takes on a copy of its arguments, and its result and effects."""
    args, kwargs = copy.deepcopy((call.args, call.kwargs))
    call.prepare(*args)
    seed()
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds = time.perf_counter() - start
    # Printed floats may differ in their last digits, as any others may.
    printed = [float(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(output.getvalue()))]
    draws = random.random(), np.random.randn()
    return seconds, {"result": result, "args": args, "kwargs": kwargs, "printed": printed, "next draws": draws}


def difference(want, got, call):
    """A description of the first difference between two observations of a call, or None."""
    want, got = dict(trees.leaves(want)), dict(trees.leaves(got))
    if unmatched := want.keys() ^ got.keys():
        return f"only one run has {min(unmatched)}"
    paths = [path for path in want if not path.endswith(call.unsteady)]
    found = (_leaf_difference(path, want[path], got[path], call.precision) for path in paths)
    return next(filter(None, found), None)


def _leaf_difference(path, want, got, precision):
    if type(want) is not type(got):
        return f"{path} is a {type(got).__name__}, not a {type(want).__name__}"
    if isinstance(want, (np.random.RandomState, np.random.Generator)):
        want, got = (copy.deepcopy(stream).standard_normal() for stream in (want, got))
    if callable(want):  # a copied object's methods are bound to the copy
        want, got = (getattr(function, "__func__", function) for function in (want, got))
    if not isinstance(want, (np.ndarray, np.generic, float, complex)):
        return None if want == got else f"{path} is {got!r}, not {want!r}"
    want, got = np.asarray(want), np.asarray(got)
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"{path} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if want.dtype.kind in "fc":
        # Rounding errors build up over many steps, and are relative to an array's largest values.
        tolerance = max(np.finfo(want.dtype).eps, np.finfo(precision).eps) ** 0.5
        scale = np.abs(want[np.isfinite(want)]).max(initial=tolerance**0.5)
        wrong = ~np.isclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    return f"{path} has {got[wrong][0]}, not {want[wrong][0]} ({wrong.sum()} of {wrong.size} values differ)"
