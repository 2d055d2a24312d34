"""Gives a generator that has no seed the same entropy when its call starts again.

With fresh entropy the second attempt would contradict what the first has shown, and would favour the outcomes that a
program can hold.
"""

from __future__ import annotations

import random
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.staging.effects import redo, taps
from numhlo.staging.effects.taps import Outlet


def _repeatable(outlet: Outlet, owner: Any, fresh: Callable[[], int]) -> int:
    if (bits := redo.take(outlet, owner)) is redo.NEW:
        bits = fresh()
    if journal := redo.current_journal():
        journal.note(outlet, owner, bits)
    return bits


def _numpys_bits(randbits: Callable[[int], int], module: object, count: int) -> int:
    return _repeatable(_NUMPYS, module, lambda: randbits(count))


def _pythons_seed(
    seed: Callable[..., None], cls: type, /, self: object, a: object = None, *args: object, **kwargs: object
) -> None:
    seed(self, _repeatable(_PYTHONS, cls, lambda: secrets.randbits(256)) if a is None else a, *args, **kwargs)


_NUMPYS, _PYTHONS = Outlet("randbits", _numpys_bits), Outlet("seed", _pythons_seed)


def seeding(
    journal: redo.Journal, perform: Callable[[], object], args: Sequence[object], kwargs: dict[str, object]
) -> Any:
    """For a callback that makes or seeds a generator."""
    if any(isinstance(each, (int, np.integer)) for each in (*args, *kwargs.values())):
        return perform()
    removers = [taps.install(_NUMPYS, np.random.bit_generator), taps.install(_PYTHONS, random.Random)]
    try:
        return perform()
    finally:
        for remove in removers:
            remove()
