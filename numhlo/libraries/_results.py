"""SciPy's results that are dictionaries with attributes."""

from __future__ import annotations

from typing import Any

from numhlo.staging.values.objects import own_model, raised
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Realiser, Staged
from numhlo.tracer.state import refusal


class Result(StandIn):
    """The tag is its class, the names of its parts, and whether the real one has more."""

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        cls: type = self.tag[0]
        return cls

    @classmethod
    def realiser(cls, tag: Any) -> Realiser | None:
        return None if tag[2] else lambda *parts: tag[0](**dict(zip(tag[1], parts, strict=True)))

    @own_model
    def on_getitem(self, key: Any) -> Staged:
        if key not in self.tag[1]:
            raise refusal(f"`{key}` of this result cannot be compiled.") if self.tag[2] else raised(KeyError, key)
        return self.parts[self.tag[1].index(key)]

    def dynamic_attribute(self, name: str) -> Staged:
        return self.on_getitem(name) if name in self.tag[1] else NotImplemented


@own_model
def result(cls: type, is_partial: bool = False, /, **fields: Staged) -> Any:
    return Result((cls, tuple(fields), is_partial), *fields.values())
