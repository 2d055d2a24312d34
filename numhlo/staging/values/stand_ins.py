"""The base of the values that stand for a library's objects, such as an array of dates or a sparse matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from numhlo.staging.values.objects import MODELS, Record
from numhlo.staging.values.structure import Staged

# Each may take over a call of its function, and otherwise gives `NotImplemented`.
INTERCEPTORS: dict[object, Callable[..., Staged]] = {}
# These get a function that nothing else can trace, with its arguments and keywords.
LAST_RESORTS: list[Callable[..., Staged]] = []


class StandIn(Record):
    """The user's code finds the subclass's own methods and properties, and the parts under the names in `FIELDS`.

    The interpreter traces them as it would the user's, unless they are models. `on_len` serves as `__len__`, and so on.
    """

    FIELDS: ClassVar[tuple[str, ...]] = ()
    REMEDY: ClassVar[str] = "Do it before the call, and pass the result in."  # for what the subclass lacks

    def __init_subclass__(cls) -> None:
        MODELS[cls] = cls
        for position, name in enumerate(cls.FIELDS):
            setattr(cls, name, property(MODELS.setdefault(get := _part_at(position), get)))

    def operate(self, function: Callable[..., Any], *operands: Any) -> Staged:
        """An operator, of which this is an operand."""
        return NotImplemented

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
        """A library's function, of which this is an argument or an item of one."""
        return NotImplemented

    def dynamic_attribute(self, name: str) -> Staged:
        return NotImplemented


def _part_at(position: int) -> Callable[[StandIn], Staged]:
    return lambda self: self.parts[position]
