"""Checks derivatives against finite differences."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from numhlo import trees
from numhlo.api.array import to_numpy
from numhlo.api.transforming.derivatives import jvp, vjp
from numhlo.ir import dtypes

__all__ = ["check_grads"]


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at `args` agree with central differences.

    Every combination of `modes` is checked up to `order`, along seeded random directions. `f` gets copies of `args`, so
    it may write to them. The step `eps` and the tolerances default to what the least precise argument allows.
    """
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError('order must be at least 1, and modes must be among "fwd" and "rev"')
    args = tuple(map(to_numpy, args))
    roundings = [float(ml_dtypes.finfo(x.dtype).eps) for x in _numbers(args).values()]
    if not roundings:
        raise ValueError("the arguments have no floating-point leaves")
    step = max(roundings) ** (1 / 3)
    checker = _Checker(args, modes, eps or step, step if atol is None else atol, step if rtol is None else rtol)
    checker.check(f, order, ())


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, (np.ndarray, np.generic, float, complex)) and dtypes.is_inexact(np.asarray(leaf).dtype)


def _numbers(tree: Any) -> dict[str, np.ndarray]:
    return {path: np.asarray(leaf) for path, leaf in trees.leaves(tree) if _is_inexact(leaf)}


def _as_kind_of(leaf: Any, values: Any) -> Any:
    return np.asarray(values, leaf.dtype) if isinstance(leaf, np.ndarray) else type(leaf)(values)


def _pairing(a: dict[str, np.ndarray], b: dict[str, np.ndarray]) -> float:
    return sum(float(np.sum(a[path].astype(complex) * b[path].astype(complex)).real) for path in a)


class _Checker:
    def __init__(self, args: tuple[Any, ...], modes: Sequence[str], eps: float, atol: float, rtol: float) -> None:
        self.args, self.modes, self.eps, self.atol, self.rtol = args, modes, eps, atol, rtol
        self.rng = np.random.default_rng(0)

    def _fresh(self) -> tuple[Any, ...]:
        return tuple(map(copy.deepcopy, self.args))

    def _noise(self, leaf: Any) -> Any:
        if not _is_inexact(leaf):
            return None
        real, imaginary = self.rng.standard_normal((2, *np.shape(leaf)))
        return _as_kind_of(leaf, real + 1j * imaginary if np.iscomplexobj(leaf) else real)

    def _moved(self, f: Callable[..., Any], direction: tuple[Any, ...], distance: float) -> dict[str, np.ndarray]:
        def move(arg: Any, change: Any) -> Any:
            changes = _numbers(change)
            by_leaf = {id(leaf): changes[path] for path, leaf in trees.leaves(arg) if path in changes}
            return trees.map_leaves(
                lambda x: _as_kind_of(x, x + distance * by_leaf[id(x)]) if id(x) in by_leaf else x, arg
            )

        return copy.deepcopy(_numbers(to_numpy(f(*map(move, self._fresh(), direction)))))

    def _compare(self, got: Any, want: Any, what: str) -> None:
        scale = np.abs(want).max(initial=0)
        if not np.all(np.abs(got - want) <= self.atol + self.rtol * scale):
            raise AssertionError(f"{what} is {got}, but finite differences give {want}")

    def check(self, f: Callable[..., Any], order: int, inner_modes: tuple[str, ...]) -> None:
        direction = tuple(trees.map_leaves(self._noise, arg) for arg in self.args)
        ahead, behind = self._moved(f, direction, self.eps), self._moved(f, direction, -self.eps)
        slopes = {path: (ahead[path] - behind[path]) / (2 * self.eps) for path in ahead}
        for mode in self.modes:
            name = "The derivative in mode " + " of ".join((mode, *inner_modes))
            derivative = (self._forward if mode == "fwd" else self._reverse)(f, direction, slopes, name)
            if order > 1:
                self.check(derivative, order - 1, (mode, *inner_modes))

    def _forward(self, f: Callable[..., Any], direction: Any, slopes: dict[str, np.ndarray], name: str) -> Any:
        def derivative(*args: Any) -> Any:
            return jvp(f, args, direction)[1]

        for path, tangent in _numbers(to_numpy(derivative(*self._fresh()))).items():
            self._compare(tangent, slopes[path], f"{name} of result{path}")
        return derivative

    def _reverse(self, f: Callable[..., Any], direction: Any, slopes: dict[str, np.ndarray], name: str) -> Any:
        result, pullback = vjp(f, *self._fresh())
        weights = trees.map_leaves(self._noise, to_numpy(result))
        found = _numbers(to_numpy(pullback(weights)))
        # An array that one argument holds twice has its whole gradient in both places, so it counts once.
        changes = _numbers(direction)
        distinct = {id(change): path for path, change in changes.items()}.values()
        got = _pairing({path: changes[path] for path in distinct}, found)
        self._compare(got, _pairing(_numbers(weights), slopes), f"{name}, along a random direction,")
        return lambda *args: vjp(f, *args)[1](weights)
