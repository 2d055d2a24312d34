"""What all ufuncs share: NumPy 2's promotion, broadcasting, `out=` and `where=`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from numhlo.ir import Value, dtypes, ops
from numhlo.tracer.broadcasting import map_elements, stretch_to
from numhlo.tracer.state import checking_only, current_trace
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_dtype, as_operand, weak_type

F = TypeVar("F", bound=Callable[..., Any])

# A rule maps graph values of one shape, already cast to the dtypes of NumPy's loop, to a value or a tuple of them.
RULES: dict[np.ufunc, Callable[..., Any]] = {}


def ufunc(*functions: np.ufunc) -> Callable[[F], F]:
    def register(rule: F) -> F:
        for function in functions:
            RULES[function] = rule
            implements(function, padded=True)(functools.partial(call_ufunc, function, rule))
        return rule

    return register


def is_half(dtype: np.dtype) -> bool:
    return dtypes.kind(dtype) == "f" and dtype.itemsize == 2


def rounding_once(rule: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy works on 16-bit floats in float32, and rounds only the result."""

    def widened(*inputs: Value) -> Any:
        dtype = inputs[0].dtype
        if not is_half(dtype):
            return rule(*inputs)

        def narrowed(result: Value) -> Value:
            return ops.convert(result, dtype) if result.dtype == dtypes.FLOAT32 else result

        results = rule(*(ops.convert(x, dtypes.FLOAT32) if x.dtype == dtype else x for x in inputs))
        return narrowed(results) if isinstance(results, Value) else tuple(map(narrowed, results))

    return widened


def resolve_loop(
    function: np.ufunc,
    inputs: Sequence[Any],
    outputs: Sequence[TracedArray | None],
    dtype: Any = None,
    casting: Any = "same_kind",
) -> list[np.dtype]:
    """The dtypes that NumPy would compute in: those of the inputs, then those of the results."""
    given = [weak_type(x) or as_operand(x).dtype for x in inputs]
    if all(isinstance(kind, type) for kind in given):
        given = [np.dtype(kind) for kind in given]
    fixed = {} if dtype is None else {"signature": (None,) * function.nin + (np.dtype(dtype),) * function.nout}
    targets = [None if out is None else out.dtype for out in outputs]
    return [as_dtype(each) for each in function.resolve_dtypes((*given, *targets), casting=casting, **fixed)]  # type: ignore[arg-type]


def call_ufunc(
    function: np.ufunc,
    rule: Callable[..., Any],
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str | None = "K",
    subok: bool = True,
) -> Any:
    if not function.nin <= len(args) <= function.nargs:
        raise TypeError(f"{function.__name__}() takes {function.nin} inputs")
    if out is not None and len(args) > function.nin:
        raise TypeError("`out` is given both by position and by name")
    inputs = [x if weak_type(x) else as_operand(x) for x in args[: function.nin]]
    outputs = list(args[function.nin :] or (out if isinstance(out, tuple) else [out]))
    outputs += [None] * (function.nout - len(outputs))
    if not all(each is None or isinstance(each, TracedArray) for each in outputs):
        raise TypeError("return arrays must be of ArrayType")
    loop = resolve_loop(function, inputs, outputs, dtype, casting)[: function.nin]
    if function in _COMPARISONS:
        inputs, loop = _widen_for_comparison(inputs, loop)
    if where is True:
        results = map_elements(rule, inputs, loop)
    else:
        results = map_elements(_masked(rule), [as_mask(where), *inputs], [dtypes.BOOL, *loop])
    if order not in ("K", "A", None):
        results = [apply(np.copy, result, order) for result in results]
    delivered = [deliver(result, target, where) for result, target in zip(results, outputs, strict=True)]
    return delivered[0] if function.nout == 1 else tuple(delivered)


def _masked(rule: Callable[..., Any]) -> Callable[..., Any]:
    """The elements that `where` leaves out cannot raise."""

    def masked(mask: Value, *inputs: Value) -> Any:
        inside = current_trace().checked_elements
        with checking_only(mask if inside is None else mask & inside):
            return rule(*inputs)

    return masked


_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}


def _widen_for_comparison(inputs: list[Any], loop: list[np.dtype]) -> tuple[list[Any], list[np.dtype]]:
    """NumPy compares an integer array with any Python int, even one that its dtype cannot hold."""
    for side, x in enumerate(inputs):
        if weak_type(x) is int and loop[side].kind in "iu":
            limits = np.iinfo(loop[side])
            if isinstance(x, TracedScalar):
                loop = [np.dtype(np.int64) if each != np.uint64 or i == side else each for i, each in enumerate(loop)]
            elif not limits.min <= x <= limits.max:
                inputs[side], loop = np.inf if x > 0 else -np.inf, [np.dtype(np.float64)] * 2
    return inputs, loop


def deliver(result: TracedArray, out: Any, where: Any = True) -> Any:
    """Return `result` as NumPy would: written to `out` if there is one, and as a scalar if it has no axes."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result if result.ndim else TracedScalar(result.value)
    if not isinstance(out, TracedArray):
        raise TypeError("output must be an array")
    out.require_writeable()
    if result.ndim > out.ndim:
        raise ValueError("non-broadcastable output operand")
    value: Value = stretch_to(as_array(result, out.dtype), out.bounds, out.lengths)
    if where is not True:
        value = ops.select(stretch_to(as_mask(where), out.bounds, out.lengths), value, out.padded)
    out.write(value)
    return out


def deliver_exactly(result: TracedArray, out: Any) -> Any:
    """As `deliver`, for functions whose `out` does not broadcast."""
    target = out[0] if isinstance(out, tuple) else out
    if isinstance(target, TracedArray) and target.unpadded().bounds != result.unpadded().bounds:
        raise ValueError("output array has the wrong shape")
    return deliver(result, out)


def as_mask(where: Any) -> TracedArray:
    if isinstance(where, TracedArray) and where.dtype != bool:
        raise TypeError(f"Cannot cast array data from {where.dtype!r} to dtype('bool') according to the rule 'safe'")
    return as_array(where, bool)
