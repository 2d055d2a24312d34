"""A function's parameters and defaults, as JSON."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from numhlo.api.exporting import constants
from numhlo.errors import is_own_file
from numhlo.tracer import table
from numhlo.tracer.state import Marker

_KINDS = {kind.name.lower(): kind for kind in inspect._ParameterKind}
CAPTURED = Marker("<captured>")  # stands for a default that the file holds only as part of the program


def describe(function: Callable[..., Any]) -> list[dict[str, object]]:
    described: list[dict[str, object]] = []
    for name, parameter in _true_signature(function).parameters.items():
        described.append({"name": name, "kind": parameter.kind.name.lower()})
        if parameter.default is parameter.empty:
            continue
        if is_plain(parameter.default):
            described[-1]["default"] = constants.encode(parameter.default)
        else:
            described[-1]["captured"] = True
    return described


def _true_signature(function: Any) -> inspect.Signature:
    """One by which a call can be respelled safely. A user's decorator or a library may treat spellings differently."""

    def is_users(each: object) -> bool:
        return hasattr(each, "__code__") and not is_own_file(each.__code__.co_filename)

    inner = inspect.unwrap(function, stop=is_users)
    if not hasattr(inner, "__wrapped__") and not table.lookup(inner):
        with contextlib.suppress(TypeError, ValueError):
            return inspect.signature(function)
    return inspect.signature(lambda *args, **kwargs: None)


def is_plain(value: Any) -> bool:
    """Whether any process can make it again."""
    if type(value) in (tuple, frozenset):
        return all(map(is_plain, value))
    home = (value if isinstance(value, type) else type(value)).__module__.partition(".")[0]
    try:
        constants.decode(constants.encode(value))
    except constants.NotConstant:
        return False
    return home in ("builtins", "numpy", "ml_dtypes") and type(value) is not set


def restore(described: list[dict[str, Any]]) -> inspect.Signature:
    def default(each: dict[str, object]) -> Any:
        if "default" in each:
            return constants.decode(each["default"])
        return CAPTURED if "captured" in each else inspect.Parameter.empty

    return inspect.Signature([inspect.Parameter(x["name"], _KINDS[x["kind"]], default=default(x)) for x in described])


def normalised(signature: inspect.Signature, args: Any, kwargs: Any) -> tuple[tuple[object, ...], dict[str, object]]:
    """The one way to spell this call, with its defaults filled in. Raises `TypeError` if it does not fit."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    for name in [name for name, value in bound.arguments.items() if value is CAPTURED]:
        del bound.arguments[name]
    return bound.args, bound.kwargs
