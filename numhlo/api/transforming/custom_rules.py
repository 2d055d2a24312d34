"""`custom_vjp`, `custom_jvp`, `checkpoint` and `stop_gradient`. Outside a derivative, they change no result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.reloading import Reloadable, teach_autoreload
from numhlo.api.transforming import custom_tracing
from numhlo.api.transforming.templates import contents, is_differentiable, like, map_tree
from numhlo.arrays.array import Array
from numhlo.ir import dtypes, ops
from numhlo.staging.control.branches import split
from numhlo.staging.values.objects import Choice, models


def _take_name(wrapper: Any, function: Any) -> Any:
    teach_autoreload()
    return functools.update_wrapper(wrapper, function, updated=())


models(_take_name)(lambda wrapper, function: wrapper)


class _WithRule(Reloadable):
    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        self.fun = fun
        self.nondiff_argnums = tuple(nondiff_argnums)
        self.rules: tuple[Callable[..., object], ...] = ()
        _take_name(self, fun)

    def rewrap(self, function: Any) -> None:
        _WithRule.__init__(self, function, self.nondiff_argnums)


class custom_vjp(_WithRule):
    """A function whose reverse derivative is given with `defvjp`."""

    def defvjp(self, fwd: Callable[..., object], bwd: Callable[..., object]) -> None:
        """`fwd(*args)` returns (result, residuals). `bwd(*nondiff_args, residuals, cotangent)` returns a tuple with a
        cotangent for each other argument."""
        self.rules = (fwd, bwd)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return custom_tracing.call_with_vjp(self.fun, self.rules, self.nondiff_argnums, args, kwargs)


class custom_jvp(_WithRule):
    """A function whose forward derivative is given with `defjvp`. Reverse mode transposes it."""

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """`jvp(*nondiff_args, primals, tangents)` returns (result, tangent), and must be linear in `tangents`."""
        self.rules = (jvp,)
        return jvp

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return custom_tracing.call_with_jvp(self.fun, self.rules, self.nondiff_argnums, args, kwargs)


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, except that reverse mode keeps only what it reads, and computes the rest again when it needs it."""

    def recomputed(*args: object, **kwargs: object) -> Any:
        return custom_tracing.call_recomputed(f, args, kwargs)

    return _take_name(recomputed, f)


def stop_gradient(tree: Any) -> Any:
    """A copy of `tree` that derivatives treat as a constant."""

    def copy(leaf: object) -> Any:
        return leaf.copy() if isinstance(leaf, (np.ndarray, Array)) and dtypes.is_inexact(leaf.dtype) else leaf

    return trees.map_leaves(copy, tree)


@models(stop_gradient)
def _detached(tree: object) -> object:
    def detach(leaf: object) -> object:
        if type(leaf) is Choice:
            return split(_detached, leaf)
        return like(leaf, ops.detach(contents(leaf))) if is_differentiable(leaf) else leaf

    return map_tree(detach, tree)
