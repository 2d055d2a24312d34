"""Operations on `Array`s outside `compile`. Most are small programs, traced from the same table as compiled code."""

import operator
from collections.abc import Callable
from typing import Any

from numhlo.api.eager import attributes, host, indexing, programs, views
from numhlo.arrays.array import Array

# The functions that need no program, or that prepare their arguments for one.
_ROUTES: dict[Any, Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]] = {
    **dict.fromkeys(views.FUNCTIONS, views.run),
    **dict.fromkeys(views.REINTERPRETATIONS, views.reinterpret),
    **dict.fromkeys(host.QUERIES, host.query),
    **dict.fromkeys(host.EXPORTS, host.export),
    operator.getitem: lambda _, args, __: indexing.get_item(*args),
    operator.setitem: lambda _, args, __: indexing.set_item(*args),
}


def apply(function: object, /, *args: object, **kwargs: object) -> object:
    return _ROUTES.get(function, programs.run)(function, args, kwargs)


Array._apply = staticmethod(apply)  # type: ignore[method-assign]
for _name, _property in attributes.PROPERTIES.items():
    setattr(Array, _name, _property)
