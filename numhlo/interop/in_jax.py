"""A NumPy function called on JAX's arrays and tracers. Its graph becomes one operation of the JAX program."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo import thresholds
from numhlo.api.cache import detached
from numhlo.api.compiled import Compiled
from numhlo.api.exporting.capture import require_self_contained
from numhlo.api.transforming.templates import map_tree, with_one_type
from numhlo.errors import NumhloError
from numhlo.interop.graph_function import GraphFunction
from numhlo.ir import Type, Value, dtypes, ops
from numhlo.ir.copying import Copier
from numhlo.program.backends.interface import Options
from numhlo.program.launcher import ProgramError
from numhlo.program.plan import Planner, arrays_in
from numhlo.program.results import ResultWriter
from numhlo.program.script import MISS, Launch, Script
from numhlo.program.tracing import StorageInput, trace_call
from numhlo.runtime.jaxlib_adapter import jax_bridge
from numhlo.runtime.jaxlib_adapter.jax_bridge import jax
from numhlo.staging.context import Staging, current_staging
from numhlo.staging.values.outside import Outside
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import Cell
from numhlo.tracer.guards import EQUALS, IS, PYTHON_DTYPES
from numhlo.tracer.state import OUTSIDE, ErrorSite, Experience, refusal
from numhlo.tracer.terms import Term, applied
from numhlo.tracer.values import TracedArray, TracedScalar, new_array
from numhlo.transforms.editing import inserting

RULE_DEPTH = 4  # JAX may differentiate the call later, so custom rules are kept for derivatives up to this order
_WORD = np.dtype(np.uint32)
_WEAK_TYPES: dict[str, type] = {"i": int, "f": float, "c": complex}
_of_compiled: weakref.WeakKeyDictionary[Any, JaxCallable] = weakref.WeakKeyDictionary()


class JaxCallable:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._options = function.options if isinstance(function, Compiled) else Options()
        self._function = function.function if isinstance(function, Compiled) else function
        functools.update_wrapper(self, self._function, updated=())
        self._name = getattr(function, "__name__", type(function).__name__)
        self._launchers: list[Launch] = []
        self._experience = Experience(may_stack=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for launcher in self._launchers:
            if (result := launcher(self._function, args, kwargs)) is not MISS:
                return result
        traced = trace_call(self._function, args, kwargs, self._experience, self._options.checks, self._trace)
        if traced.refusal:
            raise detached(traced.refusal)
        self._launchers = [traced.result, *self._launchers][: thresholds.PROGRAMS_KEPT]
        if (result := traced.result(self._function, args, kwargs)) is MISS:
            raise NumhloError(f"The inputs of `{self._name}` changed while it was being compiled.")
        return result

    def _trace(self, run: Callable[[], Any]) -> Launch:
        staging = current_staging()
        staging.outside, staging.derivative_order = _WithJaxArrays(staging, staging.outside.spans), RULE_DEPTH
        staging.open_rules = rules = _OpenRules()
        guards, script = staging.guards, Script(staging.guards)
        guards.require(applied(_has_x64), IS, _has_x64())
        result = run()
        require_self_contained(staging, result, "called from JAX")
        _require_no_writes(staging, result)
        after = ResultWriter(script, None)
        ending = after.code(Planner(staging, []).plan(map_tree(_as_new_array, result)))
        may_fail = staging.may_have_failed()
        outputs = [output.value for output in after.outputs]
        if may_fail:
            outputs += [staging.error.value, staging.error_detail.value]
        graph, graph.results = staging.graph, [ops.convert(x, _canonical(x.dtype)) for x in outputs]
        types = [param.type for param in graph.params]

        def emit(*operands: Value) -> list[Value]:
            return Copier().inline(graph, list(map(_from_words, operands, types)))

        operand_types, result_types = list(map(_as_operand_type, types)), [x.type for x in graph.results]
        function = GraphFunction(self._name, operand_types, result_types, emit, self._options.precision)
        function.order_limit = RULE_DEPTH if rules.is_cut_short else math.inf
        launch = script.constant(functools.partial(_launch, function, types, staging.sites if may_fail else None))
        sources = {cell.initial: _source_of(script, cell) for cell in staging.outside.cells}
        sources |= {param: script.variable(host.term) for param, host in guards.scalar_inputs.items()}
        names, operands = ", ".join(x.name for x in after.outputs), ", ".join(sources[x] for x in graph.params)
        return script.launcher([f"[{names}] = {launch}([{operands}])", *after.lines, f"return {ending}"]).launch


def call_compiled(compiled: Compiled[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a compiled function does when JAX's tracers are among its arguments."""
    if compiled not in _of_compiled:
        _of_compiled[compiled] = JaxCallable(compiled)
    return _of_compiled[compiled](*args, **kwargs)


class _OpenRules(list[Any]):
    """The custom rules being traced. It notes when one that calls its own function has been followed to the limit."""

    is_cut_short = False

    def append(self, key: Any) -> None:
        super().append(key)
        self.is_cut_short |= self.count(key) >= RULE_DEPTH


class _JaxInput(NamedTuple):
    term: Term


class _WithJaxArrays(Outside):
    def _mutable(self, term: Term, example: Any) -> Any:
        if not isinstance(example, jax.Array):
            return super()._mutable(term, example)
        form = shape, dtype, is_weak = _form_of(example)
        self.guards.require(applied(_form_of, term), EQUALS, form)
        if not isinstance(dtype, np.dtype) or not dtypes.is_supported(dtype):
            return self._unsupported(term, f"an array of dtype {dtype}")
        cell = self.new_cell(Type(shape, dtype), self.label(term), _JaxInput(term))
        if not shape:  # immutable, like a NumPy scalar; and a weak one is what JAX has made of a Python number
            python = _WEAK_TYPES.get(dtype.kind) if is_weak else None
            with inserting(self.trace.graph):  # it may be first read inside a branch
                return TracedScalar(ops.convert(cell.initial, PYTHON_DTYPES[python] if python else dtype), python)
        array = TracedArray(cell, (), layouts.dense(shape))
        array.born = OUTSIDE
        return array


def _form_of(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.weak_type


def _source_of(script: Script, cell: Cell) -> str:
    return script.variable(cell.origin.term) + ".read()" * isinstance(cell.origin, StorageInput)


def _require_no_writes(staging: Staging, result: Any) -> None:
    """JAX may run the call later, many times or never, so only its result can carry anything out."""
    outside = staging.outside
    returned = {cell for array in arrays_in([result]) for cell in array.cell.sources}
    labels = [
        cell.initial.name
        for cell in outside.cells
        if cell.was_written() and not (isinstance(cell.origin, _JaxInput) and cell in returned)
    ]
    labels += [outside.label(each.term) for each in outside.mutables if each.is_written()]
    labels += [outside.label(term) for term, slot in outside.closure_cells.items() if slot.is_written()]
    if labels:
        raise refusal(f"The function writes to `{labels[0]}`, which JAX cannot follow.", "Return the new value.")


def _as_new_array(leaf: Any) -> Any:
    leaf = with_one_type(leaf)
    is_computed = isinstance(leaf, TracedArray) or (isinstance(leaf, TracedScalar) and leaf.host is None)
    return new_array(leaf.value) if is_computed else leaf


def _has_x64() -> bool:
    return _canonical(dtypes.FLOAT64) == dtypes.FLOAT64


def _canonical(dtype: np.dtype) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(dtype)


# Without x64, JAX would round NumPy's 64-bit operands. They pass through it as vectors of 32-bit words.


def _as_operand_type(type: Type) -> Type:
    return type if _canonical(type.dtype) == type.dtype else Type((type.nbytes // _WORD.itemsize,), _WORD)


def _from_words(operand: Value, type: Type) -> Value:
    if operand.type == type:
        return operand

    def pairs(vector: Value) -> list[Value]:
        return [ops.slice_(vector, [min(first, vector.size)], [vector.size], [2]) for first in (0, 1)]

    low, high = (ops.convert(half, dtypes.UINT64) for half in pairs(operand))
    whole = ops.bitcast(low | ops.shl(high, 32), dtypes.real_part(type.dtype))
    return ops.reshape(ops.complex_(*pairs(whole)) if type.dtype.kind == "c" else whole, type.shape)


def _launch(function: GraphFunction, types: Sequence[Type], sites: Sequence[ErrorSite] | None, given: list[Any]) -> Any:
    def operand(value: Any, type: Type, wanted: Type) -> Any:
        if isinstance(value, jax.Array):
            if type != wanted:
                raise TypeError(f"A JAX array of dtype {type.dtype} needs JAX's x64 mode.")
            return value
        copy = np.array(value, type.dtype, order="C")  # JAX may read it after the caller has written to it again
        return copy if type == wanted else copy.reshape(-1).view(_WORD)

    found = jax_bridge.call(function, list(map(operand, given, types, function.inputs)))
    if sites is None:
        return found
    *found, code, detail = found
    report = functools.partial(_raise_if_failed, sites)
    try:
        numbers = int(code), int(detail)
    except jax.errors.JAXTypeError:  # it runs later, and then only a failure calls Python
        jax.lax.cond(code != 0, lambda: jax.debug.callback(report, code, detail), lambda: None)
    else:
        report(*numbers)
    return found


def _raise_if_failed(sites: Sequence[ErrorSite], code: Any, detail: Any) -> None:
    if code:
        site = sites[int(code) - 1]
        raise ProgramError(site, int(detail)).exception.with_traceback(site.location.traceback())
