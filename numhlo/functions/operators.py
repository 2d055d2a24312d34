"""Python's operators: ufuncs on arrays and NumPy scalars, Python's own arithmetic on its numbers."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.functions.arithmetic import c_power, power_or_root
from numhlo.functions.python_numbers import modular_power, python_operator, python_type
from numhlo.functions.ufuncs import call_ufunc, deliver
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import NUMBERS, TracedArray, TracedScalar, Tracer, concrete, result_type

UFUNCS: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
}
IN_PLACE = {
    getattr(operator, name): function
    for function in UFUNCS
    if hasattr(operator, name := f"i{function.__name__.rstrip('_')}")
}


def _power(base: Any, exponent: Any, out: Any = None) -> Any:
    """Scalars use C's `pow`, and an array has shortcuts for some Python numbers."""
    if isinstance(base, TracedArray) and type(exponent) is int and out is None:
        dtype = (np.ones(1, base.dtype) ** min(exponent, 3)).dtype  # a boolean's square is an int8
        return apply(np.power, base, exponent, dtype=dtype)
    if isinstance(base, TracedArray) and base.dtype.kind in "fc" and python_type(exponent) is float:
        return call_ufunc(np.power, power_or_root, base, exponent, out=out)
    if all(isinstance(x, (TracedScalar, *NUMBERS)) for x in (base, exponent)):
        own = [x.dtype for x in (base, exponent) if not python_type(x)]
        if result_type(base, exponent) in own:  # or neither scalar can hold the other, and the ufunc is called
            return call_ufunc(np.power, c_power, base, exponent)
    return apply(np.power, base, exponent, **({} if out is None else {"out": out}))


def _operate(function: Callable[..., Any], *operands: Any) -> Any:
    if all(map(python_type, operands)):
        return python_operator(function, *operands) if function is not operator.matmul else function(1, 1)
    if all(python_type(x) or isinstance(x, range) for x in operands):  # only NumPy takes a range for an array
        return _with_other_object(function, *operands)
    if not all(isinstance(x, (Tracer, np.ndarray, list, tuple, range, *NUMBERS)) for x in operands):
        return _with_other_object(function, *operands)
    if python_type(operands[0]) is complex and getattr(operands[1], "type", type(operands[1])) is np.float64:
        return _operate(function, operands[0], apply(float, operands[1]))  # it is a float, so complex answers first
    return _power(*operands) if function is operator.pow else apply(UFUNCS[function], *operands)


def _with_other_object(function: Callable[..., Any], *operands: Any) -> Any:
    """A number never equals None or a string."""
    if function not in (operator.eq, operator.ne):
        if not any(isinstance(x, TracedArray) for x in operands) and any(isinstance(x, range) for x in operands):
            function(*(x.type(1) if isinstance(x, TracedScalar) else x for x in operands))  # Python's own TypeError
        return function(*concrete(operands))
    number, other = operands if isinstance(operands[0], Tracer) else operands[::-1]
    if not isinstance(number, TracedArray):
        return function(number.type(1), other)
    if other is None or isinstance(other, str):
        return deliver(apply(np.full_like, number, function is operator.ne, bool), None)
    return function(*concrete(operands))


def _register(function: Callable[..., Any], *aliases: Callable[..., Any]) -> None:
    implements(function, *aliases, padded=True)(lambda *operands: _operate(function, *operands))


def _register_in_place(in_place: Callable[..., Any], function: Callable[..., Any]) -> None:
    @implements(in_place, padded=True)
    def update(target: Any, other: Any) -> Any:
        if isinstance(target, TracedArray) and function is operator.pow:
            return _power(target, other, out=target)
        if isinstance(target, TracedArray):
            return apply(UFUNCS[function], target, other, out=target)
        return _operate(function, target, other)


for _function in UFUNCS:
    _register(_function, *([abs] if _function is operator.abs else []))
for _in_place, _function in IN_PLACE.items():
    _register_in_place(_in_place, _function)


@implements(pow, padded=True)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return _operate(operator.pow, base, exp) if mod is None else modular_power(base, exp, mod)


@implements(divmod, padded=True)
def _divmod(a: Any, b: Any) -> Any:
    return _operate(operator.floordiv, a, b), _operate(operator.mod, a, b)
