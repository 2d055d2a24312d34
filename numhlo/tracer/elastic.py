"""Sizes that change from call to call. One program serves all that round up to the same bound.

An elastic axis is padded, as the result of a mask is, and its length is an input. A trace that needs such a length as
a constant is thrown away, and the size is rigid from then on.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from numhlo import thresholds
from numhlo.ir import Value
from numhlo.tracer.guards import EQUALS, Guards, Host
from numhlo.tracer.terms import Term

SMALLEST = 2  # Sizes of zero and one change what broadcasting and reductions do.


@dataclass
class History:
    """What the traces of one function have met. An axis is known by its array's label and its number."""

    sizes: dict[Hashable, set[int]] = field(default_factory=dict)
    rigid: set[Hashable] = field(default_factory=set)
    setting_shapes: set[str] = field(default_factory=set)  # the labels of ints
    exact_forms: set[Hashable] = field(default_factory=set)
    work: int = 0  # of the latest exact trace
    give_ups: int = 0

    def has_varied(self, key: Hashable, size: int) -> bool:
        seen = self.sizes.setdefault(key, set())
        if len(seen) < thresholds.VARIED_SIZES:
            seen.add(size)
        return len(seen) >= thresholds.VARIED_SIZES


def bucket(size: int) -> tuple[int, int]:
    bound = max(1 << (size - 1).bit_length(), thresholds.SMALLEST_BUCKET)
    return SMALLEST if bound == thresholds.SMALLEST_BUCKET else bound // 2 + 1, bound


class Elastic:
    """The elastic sizes of one trace. Unless it `is_on`, it has none, and only notes what it meets."""

    def __init__(self, guards: Guards, history: History, is_on: bool) -> None:
        self.guards, self.history, self.is_on = guards, history, is_on
        self.keys: dict[Term, list[Hashable]] = {}  # by the term of an input
        self.integers: dict[Term, Host] = {}  # every int that has been read
        self.slice_sizes: set[Term] = set()  # A slice gets a run-time length by itself once these vary.
        self.met: list[tuple[Hashable, int]] = []
        self._inputs: dict[int, tuple[Term, Value]] = {}

    def of_axis(self, key: Hashable, host: Host, may_stretch: bool) -> Value | None:
        self.met.append((key, host.example))
        return self._input(key, host) if self.history.has_varied(key, host.example) and may_stretch else None

    def of_integer(self, host: Host) -> Value | None:
        self.integers[host.term] = host
        return self._input(host.label, host) if host.label in self.history.setting_shapes else None

    def _input(self, key: Hashable, host: Host) -> Value | None:
        """Sizes that are equal in this call are taken to be equal in others, which spares their checks."""
        if not self.is_on or key in self.history.rigid or not SMALLEST <= host.example <= thresholds.LARGEST_ELASTIC:
            return None
        if host.example not in self._inputs:
            self._inputs[host.example] = host.term, self.guards.input(host, bucket(host.example))
        term, value = self._inputs[host.example]
        if term is not host.term:
            self.guards.require(host.term, EQUALS, term)
        self.keys.setdefault(term, []).append(key)
        return value

    def is_among(self, values: set[Value]) -> bool:
        return any(value in values for _, value in self._inputs.values())

    def pinned_integers(self) -> list[Host]:
        """The ints that the trace has needed as constants, or some number that follows from them."""
        pending = list(found := self.guards.pinned - self.slice_sizes)
        while pending:
            fresh = set(pending.pop().operands) - found
            found |= fresh
            pending += fresh
        return [host for term, host in self.integers.items() if term in found]

    def learn(self, has_failed: bool) -> bool:
        """Note what the finished trace shows. Returns whether it must be made again."""
        history, pinned = self.history, self.pinned_integers()
        varying = {host.label for host in pinned if history.has_varied(host.label, host.example)}
        if not self.is_on:
            history.exact_forms.add((*self.met, *((host.label, host.example) for host in pinned)))
            return False
        needed = [term for term in self.keys if term in self.guards.pinned] or [*self.keys] * has_failed
        history.rigid.update(key for term in needed for key in self.keys[term])
        new = varying - history.setting_shapes
        history.setting_shapes |= new
        return bool(needed or new)
