"""A compiled function, bound to an instance."""

from __future__ import annotations

import functools
import inspect
import types
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar

from numhlo.api.inspection import CacheInfo, Lowered
from numhlo.staging.values.objects import BoundCall
from numhlo.staging.values.outside import Outside
from numhlo.tracer.terms import Term

P = ParamSpec("P")
R = TypeVar("R")


class Method(functools.partial, Generic[P, R]):  # type: ignore[type-arg]
    # As a `partial`, it is made and called with no Python frame. Its `__doc__` is the function's.

    func: Any

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    __func__ = property(lambda self: self.func)
    __self__ = property(lambda self: self.args[0])
    __name__ = property(lambda self: self.func.name)
    __doc__ = property(lambda self: self.func.__doc__)  # type: ignore[assignment]
    __signature__ = property(lambda self: inspect.signature(types.MethodType(self.func, self.__self__)))

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self  # it is bound already; and with this, `help` takes it for a function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self.func is other.func and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.func, id(self.__self__)))

    def __repr__(self) -> str:
        return f"<compiled method {self.__name__} of {self.__self__!r}>"

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> Lowered:
        return self.func.lower(self.__self__, *args, **kwargs)

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return self.func.explain(self.__self__, *args, **kwargs)

    def cache_info(self) -> CacheInfo:
        return self.func.cache_info()


def _import_method(outside: Outside, term: Term, example: Method[..., object]) -> Any:
    return BoundCall.of(
        outside.read(term.attribute("func"), example.func),
        outside.read(term.attribute("args").item(0), example.__self__, "self"),
    )


Outside.importers[Method] = _import_method
