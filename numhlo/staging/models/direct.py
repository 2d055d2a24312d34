"""The border between the interpreter's values and code that runs now: the table, and pure functions."""

from __future__ import annotations

import cmath
import enum
import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.errors import TraceError
from numhlo.ir import IRError, ops
from numhlo.staging.arena import protocol
from numhlo.staging.control.branches import branch, split
from numhlo.staging.control.growth import Appended
from numhlo.staging.control.merging import narrow
from numhlo.staging.language import calls
from numhlo.staging.models import arrays, lists
from numhlo.staging.values.containers import DictValue, ListValue
from numhlo.staging.values.families import Handle
from numhlo.staging.values.kinds import BY_EQUALITY, BY_IDENTITY
from numhlo.staging.values.objects import Choice, Record, Unsettled, options_of, raised, run_now
from numhlo.staging.values.structure import Composite, Staged, map_parts, take_apart
from numhlo.tracer import table
from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.state import refusal
from numhlo.tracer.values import (
    NUMBERS,
    TracedArray,
    TracedScalar,
    Tracer,
    as_array,
    as_operand,
    concrete,
    host_result,
)

IMMUTABLE = (*BY_EQUALITY, *BY_IDENTITY, *NUMBERS, tuple)
_SET_QUERIES = {"union", "intersection", "difference", "issubset", "issuperset", "isdisjoint"}
# Functions with no effects whose result depends on their arguments alone. With constant arguments, they run now.
PURE: set[object] = {
    *(
        value
        for module in (math, cmath)
        for value in vars(module).values()
        if isinstance(value, types.BuiltinFunctionType)
    ),
    *(chr, ord, bin, hex, oct, ascii, slice, frozenset, issubclass, bytes),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.can_cast, np.promote_types, np.broadcast_shapes, np.isdtype),
}


def is_pure(function: Staged) -> bool:
    if isinstance(function, types.MethodDescriptorType):
        owner = function.__objclass__
        return (
            issubclass(owner, IMMUTABLE) or owner is np.generic or (owner is set and function.__name__ in _SET_QUERIES)
        )
    if isinstance(function, type) and issubclass(function, enum.Enum):
        return True
    if isinstance(function, np.ufunc):
        return not all("O" in loop for loop in function.types)  # or it wraps a Python function
    return (
        isinstance(function, (type, types.BuiltinFunctionType, types.FunctionType, type(np.sum))) and function in PURE
    )


class _Undecided(Exception):
    def __init__(self, choice: Choice) -> None:
        self.choice = choice


def _exported(value: Staged, decided: dict[int, Any]) -> Any:
    """`value` as native code sees it: real lists and tuples, with tracers at the leaves."""
    while type(value) is Choice:
        if id(value) not in decided and type(narrow(value)) is Choice:
            raise _Undecided(value)
        value = decided[id(value)] if id(value) in decided else narrow(value)
    if isinstance(value, ListValue):
        return lists.exported(value, lambda items: _exported(items, decided), _as_elements)
    if isinstance(value, (tuple, slice)):
        return map_parts(lambda part: _exported(part, decided), value)
    if isinstance(value, Handle):
        return protocol.as_rows(value)
    if isinstance(value, arrays.FlatValue):
        return value.as_vector()
    if isinstance(value, Composite) and not isinstance(value, Appended):
        if isinstance(value, Record) and value.stands_for is range:
            return range(*concrete(value.parts, "This range"), *[value.tag] * (value.tag is not None))  # type: ignore[attr-defined, call-overload]
        raise calls.unsupported(value, "Passing NumPy or a built-in function")
    return value


def _as_elements(items: tuple[Staged, ...]) -> tuple[Staged, ...]:
    """In a list on its way to an array, a number of uncertain type takes the one that the array gives it anyway."""

    groups = [options_of(item) for item in items]
    if all(len(group) == 1 for group in groups) or not all(
        isinstance(x, (TracedScalar, *NUMBERS)) for g in groups for x in g
    ):
        return items
    dtypes = [{as_operand(x).dtype for x in group} for group in groups]
    widest = np.result_type(*set().union(*dtypes))
    if {widest} not in dtypes:
        return items
    return tuple(split(lambda x: TracedScalar(ops.convert(as_operand(x).value, widest)), item) for item in items)


def with_exported(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], decided: Any = None) -> Any:
    """`function(args, kwargs)` on exported values, traced once for each way that the choices in them can go."""
    decided = decided or {}
    try:
        plain, keywords = _exported((args, tuple(kwargs.values())), decided)
    except _Undecided as undecided:
        choice = undecided.choice
    else:
        return function(plain, dict(zip(kwargs, keywords, strict=True)))
    if len(decided) >= thresholds.CHOICES_PER_CALL:
        raise Unsettled("The types of too many values in this call depend on the data.")
    return split(lambda option: with_exported(function, args, kwargs, decided | {id(choice): option}), choice)


def adopted(value: Staged) -> Any:
    """The interpreter's value for a fresh result of native code."""
    if isinstance(value, TracedScalar):
        return value.folded()
    if isinstance(value, np.ndarray):
        return as_array(value)
    if isinstance(value, table.Either):
        return branch(value.when, lambda: adopted(value.taken), lambda: adopted(value.otherwise))
    if isinstance(value, tuple):
        return map_parts(adopted, value)
    if type(value) is dict:
        return DictValue.of({key: adopted(item) for key, item in value.items()})
    return ListValue(map(adopted, value)) if type(value) is list else value


def call_pure(function: Any, args: Any, kwargs: dict[str, Staged]) -> Staged:
    def run(args: Any, kwargs: dict[str, Staged]) -> Any:
        if not kwargs and (hosted := host_result(function, args)) is not None:
            return hosted
        purpose = f"An argument of `{table.display_name(function)}`"
        args, keywords = concrete((args, list(kwargs.values())), purpose)
        with np.errstate(all="ignore"):
            return adopted(run_now(function, *args, **dict(zip(kwargs, keywords, strict=True))))

    return with_exported(run, args, kwargs)


def call_table(function: Staged, args: Staged, kwargs: dict[str, Staged]) -> Staged:
    return with_exported(lambda args, kwargs: _apply(function, args, kwargs), args, kwargs)


def _apply(function: Any, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Staged:
    if getattr(function, "__objclass__", None) is np.ndarray and args and isinstance(args[0], np.generic):
        args = as_operand(args[0]), *args[1:]  # a NumPy scalar's methods are traced as an array's, but give scalars
    scalars = not kwargs and all(isinstance(x, (*NUMBERS, str)) for x in args)
    runs_now = isinstance(function, (np.ufunc, type)) or getattr(function, "__module__", None) != "numpy"
    if scalars and runs_now and function is not np.ndarray:
        with np.errstate(all="ignore"):
            return adopted(run_now(function, *args))
    try:
        result = table.apply(function, *args, **kwargs)
    except TraceError as refused:
        refused.is_final = function is not np.ndarray.tolist
        raise
    except RecursionError:
        raise
    except Exception as error:
        raise _confirmed(function, args, kwargs, error) from None
    if isinstance(result, TracedScalar) and result.host is None and not kwargs and not any(result is x for x in args):
        hosted = host_result(function, args)  # so that a shape can be computed from it
        result.host = hosted.host if hosted is not None and hosted.type is result.type else None
    return adopted(result)


def _stand_in(value: Staged, from_host: Callable[[Any], object]) -> Any:
    """`from_host` gives a value to each scalar that Python passes in."""
    if isinstance(value, TracedScalar):
        return from_host(value) if value.host else value.type(value.dtype.kind not in "iu")
    if isinstance(value, TracedArray):
        known = value.padded.known
        array = np.zeros(value.bounds, value.dtype) if known is None else known.copy()
        array.flags.writeable = value.writeable
        return array
    each = functools.partial(_stand_in, from_host=from_host)
    return list(map(each, value)) if type(value) is list else map_parts(each, value)


def _numpys_error(
    function: Any, args: Any, kwargs: dict[str, Any], from_host: Callable[[Any], object]
) -> Exception | None:
    given, keywords = _stand_in((args, [*kwargs.values()]), from_host)
    if isinstance(function, types.GetSetDescriptorType):
        function = function.__get__
    elif isinstance(function, types.MethodDescriptorType) and not isinstance(args[0], (TracedArray, np.ufunc)):
        function, given = getattr(given[0], function.__name__), given[1:]
    try:
        with without_warnings(), np.errstate(all="ignore"):
            function(*given, **dict(zip(kwargs, keywords, strict=True)))
    except Exception as error:
        return error
    return None


def _confirmed(function: Any, args: Any, kwargs: dict[str, Any], ours: Exception) -> Exception:
    """Ask NumPy about a call that we could not trace. If it raises too, so does the program, in NumPy's words."""
    ask = functools.partial(_numpys_error, function, args, kwargs)
    if (theirs := ask(lambda x: x.host.example)) is not None:
        related = isinstance(theirs, type(ours)) or isinstance(ours, type(theirs))
        if related or (
            not isinstance(theirs, (np.linalg.LinAlgError, ArithmeticError, MemoryError))
            and not isinstance(ours, TypeError)
        ):
            if {repr(ask(lambda x: x.type(0))), repr(ask(lambda x: x.type(1)))} != {repr(theirs)}:
                # The exception depends on this call's numbers, so the program must not serve a call with others.
                _stand_in((args, [*kwargs.values()]), lambda x: concrete(x, "This number"))
            return raised(type(theirs), *theirs.args)
    detail = f"{ours}" if isinstance(ours, (IRError, TypeError)) else f"{type(ours).__name__}: {ours}"
    error = refusal(f"This use of `{table.display_name(function)}` is not supported ({detail}).")
    error.internal = ours
    return error


def is_constant(value: Staged) -> bool:
    """Whether native code can be given `value` as it is."""
    if isinstance(value, (Tracer, Choice, Composite)):
        return False
    return not (apart := take_apart(value)) or all(map(is_constant, apart[1]))
