"""The operators, methods and NumPy protocols that `Array` and the tracers share."""

import operator
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = ("neg", "pos", "abs", "invert")
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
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
    # Whether an error's traceback ends at the caller. A bare `raise` adds no frame, so each entry point has its own.
    _hides_frames = False
    _namespace: ClassVar[Callable[[], ModuleType]]

    @staticmethod
    def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _tidy(self, error: Exception) -> None:
        if self._hides_frames:
            error.__traceback__ = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        try:
            if method == "__call__":
                return self._apply(ufunc, *inputs, **kwargs)
            return self._apply(getattr(np.ufunc, method), ufunc, *inputs, **kwargs)
        except Exception as error:
            self._tidy(error)
            raise

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._apply(function, *args, **kwargs)
        except Exception as error:
            self._tidy(error)
            raise

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"Version {api_version!r} of the array API standard is not supported.")
        return NumpyOperators._namespace()

    def __setitem__(self, key: Any, value: Any) -> None:
        try:
            self._apply(operator.setitem, self, key, value)
        except Exception as error:
            self._tidy(error)
            raise

    if TYPE_CHECKING:  # the rest is filled in below, from tables

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __getitem__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __getitem__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = __getitem__
        __lt__ = __le__ = __gt__ = __ge__ = __getitem__

        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def __neg__(self) -> Any: ...
        def __abs__(self) -> Any: ...
        def __invert__(self) -> Any: ...


def set_namespace(load: Callable[[], ModuleType]) -> None:
    """Say where the array API is, which lies above this layer."""
    NumpyOperators._namespace = load


def _forward(function: Any) -> Callable[..., Any]:
    def method(self: NumpyOperators, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._apply(function, self, *args, **kwargs)
        except Exception as error:
            self._tidy(error)
            raise

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    return method


def _binary(function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: NumpyOperators, other: Any, /) -> Any:
        if getattr(other, "__array_ufunc__", True) is None:  # NumPy's way to ask for the other side's operator
            return NotImplemented
        try:
            return self._apply(function, other, self) if reflected else self._apply(function, self, other)
        except Exception as error:
            self._tidy(error)
            raise

    return method


for _name in (*UNARY, "getitem", *(f"i{name}" for name in BINARY)):
    setattr(NumpyOperators, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
for _name in (*BINARY, *COMPARISONS, "divmod"):
    _function = getattr(operator, f"__{_name}__", divmod)
    setattr(NumpyOperators, f"__{_name}__", _binary(_function))
    if _name not in COMPARISONS:
        setattr(NumpyOperators, f"__r{_name}__", _binary(_function, reflected=True))
NumpyOperators.__hash__ = None  # type: ignore[assignment, method-assign]
for _name in METHODS:
    setattr(NumpyOperators, _name, _forward(getattr(np.ndarray, _name)))
for _name in PROPERTIES:
    setattr(NumpyOperators, _name, property(_forward(getattr(np.ndarray, _name))))
