"""Decides whether a call gets a program for its exact sizes, one for many sizes, or none at all."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.arrays.array import Array
from numhlo.tracer.elastic import History
from numhlo.tracer.state import Experience


class Earnings:
    """The time that an elastic program has run for each set of sizes. One that takes long enough earns its own."""

    def __init__(self, sizing: Sizing, price: float) -> None:
        self.sizing, self.price = sizing, price
        self.spent: collections.defaultdict[tuple[int, ...], float] = collections.defaultdict(float)

    def admits(self, *sizes: int) -> bool:
        has_earned = self.spent.get(sizes, 0) > self.price
        self.sizing.is_earned |= has_earned
        return not has_earned

    def add(self, began: float, *sizes: int) -> None:
        if len(self.spent) > thresholds.SIZES_TIMED:
            self.spent.clear()
        self.spent[sizes] += time.perf_counter() - began


class Sizing:
    def __init__(self, unroll_limit: int) -> None:
        self.history, self.unroll_limit = History(), unroll_limit
        self.is_earned = False  # The next program is for sizes that have earned it.
        self.compiling, self.running = math.inf, 0.0  # the seconds of the latest program, and of its first run
        self.streak = 0  # of calls that have each needed a program
        self.in_python = 0.0  # seconds since the latest program
        self._patience = thresholds.COMPILATIONS_IN_A_ROW
        self._exact: dict[object, Experience] = {}
        self._elastic = Experience(unroll_limit=unroll_limit, history=self.history, prefers_arena=True, is_elastic=True)

    def experience(self, args: tuple[Any, ...], may_stretch: bool) -> Experience:
        """Integers that change along with the shapes of the arguments are sizes, and stay constants."""
        has_varied = len(self.history.exact_forms) >= thresholds.EXACT_SIZES
        shapes = tuple(arg.shape for arg in args if issubclass(type(arg), (np.ndarray, Array)))
        if may_stretch and has_varied and self.is_short() and not self.is_earned:
            self._elastic.slice_lengths |= self._exact[shapes].slice_lengths if shapes in self._exact else {}
            return self._elastic
        if len(self._exact) > thresholds.PROGRAMS_KEPT:
            self._exact.clear()
        return self._exact.setdefault(
            shapes, Experience(unroll_limit=self.unroll_limit, history=self.history, prefers_arena=True)
        )

    def is_short(self) -> bool:
        """Padding can cost several times the work, so a call that is long beside its compilation gets none."""
        return self.running < self.compiling / 4

    def prefers_python(self) -> bool:
        """Once every call compiles and is over at once, compilation gets a fifth of the time at most."""
        is_trivial = self.running * thresholds.LIKELY_SPEED_UP < self.compiling
        return self.streak >= self._patience and is_trivial and self.in_python < 4 * self.compiling

    def timed(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        began = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            self.in_python += (seconds := time.perf_counter() - began)
            if seconds > self.compiling:
                self._patience = 2 * self.streak
