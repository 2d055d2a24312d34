"""Compares a compiled function with the plain one: results, types, arguments, aliasing and exceptions."""

import copy
import random
import warnings

import ml_dtypes
import numpy as np

import numhlo
from numhlo import trees
from numhlo.staging.effects import redo


def _tolerance(dtype):
    eps = float(ml_dtypes.finfo(dtype).eps)
    return max(4 * eps, eps ** (3 / 4))


def _numbers_differ(want, got, slack):
    if want.dtype.kind in "biu":
        return not np.array_equal(want, got)
    tolerance = slack * _tolerance(want.dtype)
    if want.dtype.kind == "c":
        finite = np.isfinite(want)  # which part of a complex infinity is NaN is not specified
        want, got = (np.where(np.isfinite(x) | finite, x, np.nan) for x in (want, got))
    else:
        want, got = want.astype(np.float64), got.astype(np.float64)
    return not np.allclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)


def difference(want, got, path="result", slack=1):
    """A description of the first difference, or None. `slack` multiplies the tolerance for rounding."""
    if type(want) is not type(got):
        return f"{path} is a {type(got).__name__}, not a {type(want).__name__}"
    if isinstance(want, (np.ndarray, np.generic, float, complex)):
        want, got = np.asarray(want), np.asarray(got)
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return f"{path} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        with np.errstate(all="ignore"):
            return f"{path} is {got!r}, not {want!r}" if _numbers_differ(want, got, slack) else None
    if isinstance(want, (list, tuple)):
        if len(want) != len(got):
            return f"{path} has {len(got)} items, not {len(want)}"
        found = (difference(a, b, f"{path}[{i}]", slack) for i, (a, b) in enumerate(zip(want, got, strict=True)))
        return next(filter(None, found), None)
    if isinstance(want, dict):
        return difference(list(want.items()), list(got.items()), path, slack)
    if trees.is_ordinary_class(type(want)) and not isinstance(want, BaseException):
        return difference(sorted(trees.attributes(want).items()), sorted(trees.attributes(got).items()), path, slack)
    if isinstance(want, (np.random.Generator, np.random.RandomState, random.Random)):
        want, got = (repr(redo.state_of(generator)) for generator in (want, got))
    return None if want == got else f"{path} is {got!r}, not {want!r}"


def assert_close(want, got, slack=1):
    found = difference(want, got, slack=slack)
    assert found is None, found


def _aliasing(tree):
    """Which arrays are writable, which are one object, and which share memory."""
    arrays = [(path, leaf) for path, leaf in trees.leaves(tree) if isinstance(leaf, np.ndarray) and leaf.size]
    pairs = [(p, q, a, b) for i, (p, a) in enumerate(arrays) for q, b in arrays[:i] if np.shares_memory(a, b)]
    return [path for path, a in arrays if not a.flags.writeable], [(p, q, a is b) for p, q, a, b in pairs]


def outcome(function, args):
    """All that a caller can see of one call. The arguments are changed."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        for category in (RuntimeWarning, DeprecationWarning):
            warnings.simplefilter("ignore", category)
        try:
            result = function(*args)
        except (numhlo.NumhloError, numhlo.FallbackWarning) as error:
            raise error from getattr(error, "internal", None)
        except Exception as error:
            return {"raised": type(error), "arguments": args}
    return {"result": result, "arguments": args, "aliasing": _aliasing((result, args))}


def assert_matches(function, *calls, slack=1, **options):
    """Each call is a tuple of arguments, or a function that makes one. Returns the compiled function."""
    compiled = numhlo.compile(function, **{"strict": True, **options})
    for call in calls:
        want, got = (outcome(f, call() if callable(call) else copy.deepcopy(call)) for f in (function, compiled))
        assert want.get("raised") == got.get("raised"), f"{got}, not {want}"
        assert_close(want, got, slack)
    return compiled
