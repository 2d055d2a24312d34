"""JAX functions and StableHLO modules as parts of a traced function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.api.compiled import Compiled
from numhlo.ir import Type
from numhlo.ir.copying import Copier
from numhlo.lowering.reading import read_module
from numhlo.program.backends.interface import Options
from numhlo.staging.context import current_staging
from numhlo.staging.values.objects import own_model, raised, run_now, type_of
from numhlo.staging.values.outside import Outside
from numhlo.tracer.values import NUMBERS, Tracer, as_array, new_result, result_type, weak_type


class _Splice:
    """Holds a function over the interpreter's values, which the interpreter must call and not look into."""

    def __init__(self, trace: Callable[..., Any]) -> None:
        self.trace = trace


Outside.importers[_Splice] = Outside.constant


@own_model
def _call_splice(splice: _Splice, /, *args: Any, **kwargs: Any) -> Any:
    return splice.trace(*args, **kwargs)


def _compiled(name: str, trace: Callable[..., Any]) -> Compiled[..., Any]:
    function: Any = functools.partial(_call_splice, _Splice(trace))
    function.__name__ = function.__qualname__ = name
    return Compiled(function, Options(strict=True))


def of_jax(function: Callable[..., Any]) -> Compiled[..., Any]:
    from numhlo.interop.from_jax import trace_jax_call

    name = getattr(function, "__name__", type(function).__name__)
    return _compiled(name, functools.partial(trace_jax_call, function, name))


def of_module(code: str | bytes) -> Compiled[..., Any]:
    try:
        graph = read_module(code)
    except ValueError as error:
        raise ValueError(f"This module cannot be spliced in: {error}") from None

    def trace(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(graph.params):
            raise raised(TypeError, f"the module takes {len(graph.params)} positional arguments, and no others")
        inputs = [_fitted(args[position], param.type, position) for position, param in enumerate(graph.params)]
        staging = current_staging()
        location = staging.location
        outputs = tuple(map(new_result, Copier().inline(graph, inputs)))
        staging.location = location
        return outputs[0] if len(outputs) == 1 else outputs

    return _compiled("main", trace)


def _fitted(value: Any, type: Type, position: int) -> Any:
    """A Python number takes on the parameter's dtype, as it would beside an array. Nothing else is converted."""
    if not isinstance(value, (Tracer, *NUMBERS)):
        raise raised(TypeError, f"argument {position} of the module must be {type}, not {type_of(value).__name__}")
    adapts = weak_type(value) and result_type(value, np.zeros((), type.dtype)) == type.dtype
    found = run_now(as_array, value, type.dtype if adapts else None).value
    if found.type != type:
        raise raised(TypeError, f"argument {position} of the module must be {type}, not {found.type}")
    return found
