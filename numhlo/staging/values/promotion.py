"""Decides which containers go to the arena, and which functions recurse at run time.

A container is first traced as a fixed set of values, which costs nothing at run time and works on every device. If that
is refused, those that the failing line touched are promoted, and the call is traced again.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any

from numhlo.errors import Location, TraceError
from numhlo.ir import Value
from numhlo.staging.values.families import Family

Site = Hashable  # An expression with its callers, the id of the caller's container, or the syntax of a function.


@dataclasses.dataclass
class Lessons:
    """What the earlier traces of one call have found out about its containers."""

    is_eager: bool  # The arena is preferred to a long unrolling.
    is_open: bool = True
    sites: set[Site] = dataclasses.field(default_factory=set)
    families: dict[Hashable, Family] = dataclasses.field(default_factory=dict)
    functions: dict[object, object] = dataclasses.field(default_factory=dict)  # the defaults' makers, by code
    was_eager: bool = False

    def family(self, key: Hashable, cls: type, option: object = None, is_callers: bool = False) -> Family:
        if (key, cls) not in self.families:
            self.families[key, cls] = Family(cls, f"family {len(self.families)}", option, is_callers)
        return self.families[key, cls]

    def promote(self, sites: Iterable[Site]) -> bool:
        count = len(self.sites)
        self.sites.update(sites if self.is_open else ())
        return len(self.sites) > count


class Promoted(TraceError):
    """Ends a trace that should be made again with what has just been promoted."""


class Containers:
    """What one trace knows of its containers."""

    def __init__(self, lessons: Lessons) -> None:
        self.lessons = lessons
        self.site: Site = None  # of the user's expression that is being evaluated
        self.sites: dict[int, tuple[object, Site]] = {}  # by the id of a container or of its slot
        self.by_line: collections.defaultdict[Location, set[Site]] = collections.defaultdict(set)
        self.suspects: set[Site] = set()  # They have changed in a loop on data, or passed through a merge.
        self.is_stale = False  # A family has gained a kind of item.
        self.arena: Value | None = None
        self.rehearsal: Any = None  # an arena with the containers of the call that is being traced
        self.written: set[Family] = set()
        self.resizes: collections.Counter[Family] = collections.Counter()

    def site_of(self, container: object) -> Site:
        return self.sites.get(id(container), (None, None))[1]

    def sites_of(self, containers: Iterable[object]) -> set[Site]:
        return set(map(self.site_of, containers)) - {None}

    def blamed(self, error: TraceError) -> set[Site]:
        return self.by_line[error.stack[-1]] - self.lessons.sites if error.stack and not error.is_final else set()

    def learn_from(self, refusal: TraceError) -> bool:
        """Returns whether another trace may do better."""
        promote = self.lessons.promote
        return not refusal.is_final and (promote(self.blamed(refusal)) or promote(self.suspects))

    def prefer_arena(self, sites: Iterable[Site], reason: TraceError) -> None:
        if self.lessons.is_eager and self.lessons.promote(sites):
            self.lessons.was_eager = True
            raise Promoted(reason.cause, reason.remedy, reason.stack)
