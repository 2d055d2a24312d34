"""Lets a call start again, in Python or as a larger program, with each of its effects happening once.

A run that may have to be abandoned keeps a `Journal`. If it is abandoned, its generators are rewound, and the rest of
its effects become the thread's `Credit`: the next attempt takes each one from there, and does not make it again.
"""

from __future__ import annotations

import itertools
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numhlo.staging.effects import taps
from numhlo.staging.effects.records import Log
from numhlo.staging.effects.taps import Outlet
from numhlo.tracer.state import Marker

NEW = Marker("NEW")  # no earlier attempt has made this effect
CREDITS: list[Credit] = []  # of all threads, so that an ordinary call pays one test

# How to read and set the state of each kind of generator.
_STATES: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    np.random.Generator: (lambda x: x.bit_generator.state, lambda x, state: setattr(x.bit_generator, "state", state)),
    np.random.RandomState: (lambda x: x.get_state(legacy=False), np.random.RandomState.set_state),
    np.random.BitGenerator: (lambda x: x.state, lambda x, state: setattr(x, "state", state)),
    random.Random: (random.Random.getstate, random.Random.setstate),
}
_GENERATORS = tuple(_STATES)

Key = tuple[Outlet | None, int, Any]  # an outlet, the id of its owner, and what tells its effects apart


def is_generator(value: object) -> bool:
    return issubclass(type(value), _GENERATORS) and not isinstance(value, random.SystemRandom)


def state_of(generator: object) -> object:
    return next(read for cls, (read, _) in _STATES.items() if isinstance(generator, cls))(generator)


def set_state(generator: object, state: object) -> None:
    next(write for cls, (_, write) in _STATES.items() if isinstance(generator, cls))(generator, state)


class Credit:
    """The effects that abandoned runs have made, and that the present attempt has not come to yet."""

    def __init__(self) -> None:
        self.answers: dict[Key, Iterator[object]] = {}
        self.removers: list[Callable[[], None]] = []
        self.rewound: dict[int, object] = {}  # the generators, by id


class _Thread(threading.local):
    credit: Credit | None = None
    journal: Journal | None = None  # of the run whose callback this is
    holds = 0  # how many attempts are under way, each of which may need the credit


_thread = _Thread()


def take(outlet: Outlet | None, owner: object = None, detail: object = None) -> Any:
    """What an abandoned run noted for this effect, or `NEW`."""
    credit = _thread.credit
    answers = credit and credit.answers.get((outlet, id(owner), detail))
    return next(answers, NEW) if answers else NEW


def rewound(identity: int) -> object:
    assert _thread.credit is not None
    return _thread.credit.rewound[identity]


def current_journal() -> Journal | None:
    return _thread.journal


class _Hold:
    """Around an attempt in Python, so that the compiled calls inside it do not settle the credit."""

    def __enter__(self) -> None:
        _thread.holds += 1

    def __exit__(self, *exception: object) -> None:
        _thread.holds -= 1


HOLD = _Hold()


def settle() -> None:
    """A call has ended. Unless it is part of another attempt, what is left of the credit lapses."""
    if (credit := _thread.credit) is not None and not _thread.holds:
        _thread.credit = None
        CREDITS.remove(credit)
        for remove in reversed(credit.removers):
            remove()


class Journal:
    """The effects of one run. Unless it `is_kept`, the run cannot be abandoned, and only takes from the credit."""

    def __init__(self, objects: Sequence[object], is_kept: bool) -> None:
        self.is_kept, self.credit = is_kept, _thread.credit
        self.generators = [each for each in objects if is_generator(each)]
        self.undo: list[Callable[[], object]] = []
        self._states = list(map(state_of, self.generators)) if is_kept else []
        self._logs: dict[Key, tuple[object, Log]] = {}

    def note(
        self,
        outlet: Outlet | None,
        owner: object,
        answer: object = None,
        times: int = 1,
        size: int = 0,
        detail: object = None,
    ) -> None:
        """An effect that was made or taken. The outlet is tapped for the next attempt, unless there is none."""
        if self.is_kept:
            key = outlet, id(owner), detail
            if key not in self._logs:
                self._logs[key] = owner, Log()
            self._logs[key][1].add(answer, times, size)

    @contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """XLA may run a callback on a thread other than the caller's."""
        own = _thread.credit, _thread.journal, _thread.holds
        _thread.credit, _thread.journal, _thread.holds = self.credit, self, int(self.credit is not None)
        try:
            yield
        finally:
            _thread.credit, _thread.journal, _thread.holds = own

    def abandon(self) -> None:
        for generator, state in zip(self.generators, self._states, strict=True):
            set_state(generator, state)
        for undo in reversed(self.undo):
            undo()
        if not self._logs:
            return
        if (credit := _thread.credit) is None:
            credit = _thread.credit = Credit()
            CREDITS.append(credit)
        credit.rewound |= {id(each): each for each in self.generators}
        for key, (owner, log) in self._logs.items():
            if key[0] is not None and key not in credit.answers:
                credit.removers.append(taps.install(key[0], owner))
            credit.answers[key] = itertools.chain(log, credit.answers.get(key, ()))
