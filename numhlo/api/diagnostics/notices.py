"""Tells the user, while it is still going on, that a compilation is taking long, and which lines make it large."""

from __future__ import annotations

import collections
import contextlib
import heapq
import logging
import threading

from numhlo.errors import Location
from numhlo.ir import Region

LONG_SECONDS = 20.0
logger = logging.getLogger("numhlo")


class LongCompilation:
    """A block that compiles the function called `name`. Set `graph` when it is known."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.unrolled: dict[Location, tuple[int, str]] = {}  # The trace notes its loops' trips here, and their reasons.
        self.graph: Region | None = None
        self._timer = threading.Timer(LONG_SECONDS, self._tell)
        self._timer.daemon = True

    def __enter__(self) -> LongCompilation:
        try:
            with contextlib.suppress(RuntimeError):  # no thread can start, as when Python is shutting down
                self._timer.start()
        except BaseException:  # Ctrl-C
            self._timer.cancel()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        del self._timer  # it refers back to this object, and so to the graph

    def _tell(self) -> None:
        lines = [f"numhlo is still compiling `{self.name}`, after {LONG_SECONDS:g} s."]
        places = [node.location for node in self.graph.walk()] if self.graph is not None else []
        for location, count in collections.Counter(place for place in places if place.line).most_common(1):
            lines += [f"It has {len(places):,} operations to compile; {count:,} come from:", location.excerpt()]
        lines += ["It is still tracing."] * (self.graph is None)
        for location, (trips, reason) in heapq.nlargest(1, list(self.unrolled.items()), key=lambda item: item[1][0]):
            lines += [f"This loop was unrolled into {trips:,} trips. {reason}", location.excerpt()]
        logger.warning("%s", "\n".join(lines))
