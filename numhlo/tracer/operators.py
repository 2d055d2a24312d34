"""The operators, methods and NumPy protocols that `Array` and the tracers share."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = ("neg", "pos", "abs", "invert")
PROPERTIES = ("T", "mT", "real", "imag")
METHODS = tuple(
    name
    for name, member in vars(np.ndarray).items()
    if callable(member) and not name.startswith("_") and name != "to_device"
)


class NumpyOperators:
    """Sends everything to `_apply`, with the real function that an ndarray would have run."""

    __slots__ = ()
    __array_priority__ = 100

    @staticmethod
    def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return self._apply(ufunc, *inputs, **kwargs)
        return self._apply(getattr(np.ufunc, method), ufunc, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._apply(function, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._apply(operator.setitem, self, key, value)

    if TYPE_CHECKING:  # the rest is filled in below, from tables

        def __getattr__(self, name: str) -> Any: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __getitem__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __getitem__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = __getitem__
        __lt__ = __le__ = __gt__ = __ge__ = __getitem__

        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def __neg__(self) -> Any: ...
        def __abs__(self) -> Any: ...
        def __invert__(self) -> Any: ...


def _forward(function: Any) -> Callable[..., Any]:
    def method(self: NumpyOperators, *args: Any, **kwargs: Any) -> Any:
        return self._apply(function, self, *args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    return method


def _reflected(function: Any) -> Callable[..., Any]:
    return lambda self, other: self._apply(function, other, self)


for _name in (*BINARY, *COMPARISONS, *UNARY, *(f"i{name}" for name in BINARY)):
    setattr(NumpyOperators, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
for _name in BINARY:
    setattr(NumpyOperators, f"__r{_name}__", _reflected(getattr(operator, f"__{_name}__")))
for _name, _method in {"__divmod__": _forward(divmod), "__rdivmod__": _reflected(divmod), "__hash__": None}.items():
    setattr(NumpyOperators, _name, _method)
for _name in METHODS:
    setattr(NumpyOperators, _name, _forward(getattr(np.ndarray, _name)))
for _name in PROPERTIES:
    setattr(NumpyOperators, _name, property(_forward(getattr(np.ndarray, _name))))
