"""Immutable values and classes as JSON. Reading them imports nothing, and runs no code that the file chooses."""

import collections
import enum
import operator
import sys
import types
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.ir import dtypes
from numhlo.staging.language import text

_DTYPES = {dtype.name: dtype for dtype in dtypes.SHORT_NAMES}
# The functions that make a string of run-time values.
FORMATTERS = {
    "concatenate": text.join,
    "field": text.format_field,
    "+": operator.add,
    "%": operator.mod,
    "str": str,
    "repr": repr,
    "format": format,
    "str.format": str.format,
    "str.format with keywords": text._format_method,
    "str.join": str.join,
}


class NotConstant(ValueError):
    """The value has no form in the file, or the file names something that this process does not have."""


def dtype(name: str) -> np.dtype:
    return _DTYPES[name]


def encode(value: Any) -> Any:
    """Two values have equal encodings only if code cannot tell them apart."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value if kind is not bool else {"bool": value}
    if kind is float:
        return {"float": value.hex()}
    if kind is complex:
        return {"complex": [value.real.hex(), value.imag.hex()]}
    if kind is bytes:
        return {"bytes": value.hex()}
    if isinstance(value, np.generic) and dtypes.is_supported(value.dtype):
        return {"numpy": [value.dtype.name, value.tobytes().hex()]}
    if isinstance(value, np.dtype) and dtypes.is_supported(value):
        return {"dtype": value.name}
    if kind in (slice, range):
        return {kind.__name__: [encode(part) for part in (value.start, value.stop, value.step)]}
    if kind in (tuple, set, frozenset):
        items = [encode(item) for item in value]
        return {kind.__name__: items if kind is tuple else sorted(items, key=repr)}
    if value is ...:
        return {"ellipsis": None}
    if isinstance(value, enum.Enum):
        return {"member": [*name_of(kind), value.name]}
    if isinstance(value, types.ModuleType):
        return {"module": value.__name__}
    if isinstance(value, np.ufunc):
        return {"ufunc": value.__name__}
    if callable(value) and hasattr(value, "__qualname__"):
        return {"class" if isinstance(value, type) else "function": name_of(value)}
    raise NotConstant(f"a value of type `{kind.__name__}`")


def decode(stored: object) -> Any:
    if not isinstance(stored, dict):
        return stored
    ((kind, parts),) = stored.items()
    match kind:
        case "bool":
            return bool(parts)
        case "float":
            return float.fromhex(parts)
        case "complex":
            return complex(*map(float.fromhex, parts))
        case "bytes":
            return bytes.fromhex(parts)
        case "numpy":
            return np.frombuffer(bytes.fromhex(parts[1]), dtype(parts[0]))[0]
        case "dtype":
            return dtype(parts)
        case "slice" | "range":
            return (slice if kind == "slice" else range)(*map(decode, parts))
        case "tuple" | "set" | "frozenset":
            return {"tuple": tuple, "set": set, "frozenset": frozenset}[kind](map(decode, parts))
        case "ellipsis":
            return ...
        case "class" if cls := find_class(parts):
            return cls
        case "member" if isinstance(cls := find_class(parts[:2]), enum.EnumType) and parts[2] in cls.__members__:
            return cls.__members__[parts[2]]
    raise NotConstant(shown(stored))


def shown(stored: object) -> str:
    """How a message names an encoded value."""
    if isinstance(stored, dict) and (kind := next(iter(stored))) in ("class", "function", "member", "module", "ufunc"):
        return f"the {kind} `{stored[kind] if isinstance(stored[kind], str) else '.'.join(stored[kind])}`"
    try:
        return repr(decode(stored))
    except NotConstant:
        return str(stored)


def name_of(value: Any) -> list[str]:
    return [getattr(value, "__module__", None) or "", value.__qualname__]


def find_class(name: list[str]) -> type | None:
    """The class of this name, if its module is already imported."""
    found: Any = sys.modules.get(name[0])
    for part in name[1].split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def exception_class(lineage: list[list[str]]) -> type[BaseException]:
    """The first class of a method resolution order, or else a namesake that derives from all that are at hand."""
    found = [find_class(name) for name in lineage]
    known = [cls for cls in found if cls is not None and issubclass(cls, BaseException)]
    if known and known[0] is found[0]:
        return known[0]
    bases = tuple(cls for cls in known if not any(other is not cls and issubclass(other, cls) for other in known))
    return type(lineage[0][1].rpartition(".")[2], bases or (Exception,), {"__module__": lineage[0][0]})


def lineage_of(cls: type[BaseException]) -> list[list[str]]:
    return [name_of(base) for base in cls.__mro__ if issubclass(base, BaseException)]


def object_class(name: list[str]) -> type:
    cls = find_class(name)
    is_plain = cls and trees.is_ordinary_class(cls) and cls.__new__ is object.__new__ and not hasattr(cls, "__del__")
    return cls if cls and is_plain else types.SimpleNamespace


def tuple_class(name: list[str], fields: list[str]) -> type:
    cls = find_class(name)
    if cls is not None and issubclass(cls, tuple) and getattr(cls, "_fields", None) == tuple(fields):
        return cls
    return collections.namedtuple(name[1].rpartition(".")[2], fields, rename=True)
