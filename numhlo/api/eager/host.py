"""What runs in NumPy on the host: questions about shapes, output, and functions that have no program."""

import operator
import sys
import traceback
import types
import warnings
from collections import UserList, deque
from collections.abc import Callable, ValuesView
from typing import Any

import numpy as np

from numhlo.api import switches
from numhlo.api.compiled import Compiled
from numhlo.arrays.array import Array, Form, Storage, device_view, from_numpy, with_access
from numhlo.arrays.views import view_of
from numhlo.errors import FallbackWarning
from numhlo.functions.operators import IN_PLACE
from numhlo.ir import dtypes
from numhlo.runtime.memory import address
from numhlo.tracer.table import display_name, lookup, unbind
from numhlo.tracer.windows import Window

# These look at shapes and dtypes only.
QUERIES = (np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj)
# These answer with text, a file or a fact about memory, which is the host's business.
EXPORTS = (
    *(np.save, np.savez, np.savez_compressed, np.savetxt, np.array2string, np.array_repr, np.array_str),
    *(np.shares_memory, np.may_share_memory, np.min_scalar_type, np.einsum_path),
)
_CONTAINERS = (tuple, list, deque, UserList, ValuesView)
_WRITES = {operator.setitem, *IN_PLACE}
_warned: set[object] = set()


def as_callable(function: Any) -> Callable[..., object]:
    """`function`, or what reads the property or calls the method of that name, which NumPy's scalars have too."""
    if isinstance(function, types.GetSetDescriptorType):
        return lambda owner: getattr(owner, function.__name__)
    if isinstance(function, types.MethodDescriptorType):
        return lambda owner, /, *args, **kwargs: getattr(owner, function.__name__)(*args, **kwargs)
    return function


def stand_in(form: Form) -> object:
    """Zeros of this shape and dtype that take no memory."""
    zero = np.zeros((), form.stored.dtype)
    return zero[()] if form.is_scalar else np.broadcast_to(zero, form.shape)


def mapped(function: Callable[[object], object], value: Any) -> Any:
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return tuple.__new__(type(value), [mapped(function, item) for item in value])
    if type(value) is list or _holds_arrays(value):
        return [mapped(function, item) for item in value]
    return function(value)


def _holds_arrays(value: object) -> bool:
    """Whether NumPy would find an `Array` in this container, such as a deque, and so pass the call back to us."""
    return isinstance(value, _CONTAINERS) and any(isinstance(item, Array) for item in value)


def _call(function: object, args: tuple[Any, ...], kwargs: dict[str, Any], replace: Callable[[Array], Any]) -> object:
    args, values = mapped(lambda x: replace(x) if isinstance(x, Array) else x, (args, tuple(kwargs.values())))
    return as_callable(function)(*args, **dict(zip(kwargs, values, strict=True)))


def query(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    return _call(function, args, kwargs, lambda array: stand_in(array.form))


def export(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    return _call(function, args, kwargs, _Copies().fetch)


def fall_back(function: object, args: tuple[object, ...], kwargs: dict[str, object], cause: str) -> object:
    _warn(function, cause)
    copies = _Copies()
    try:
        return mapped(copies.send, _call(function, args, kwargs, copies.fetch))
    finally:
        copies.write_back()


def at_once(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """NumPy's result on the memory of CPU `Array`s, or `NotImplemented` where only a program gives the right one."""
    arrays: list[Array] = []
    mapped(lambda x: arrays.append(x) if isinstance(x, Array) else None, (args, tuple(kwargs.values())))
    device = arrays[0].device if arrays else None
    if not device or device.platform != "cpu" or device.mesh or any(x.device is not device for x in arrays):
        return NotImplemented
    # Before NumPy 2.5, `ufunc.at` writes even to an array that is read-only.
    is_write = function in _WRITES or kwargs.get("out") is not None or getattr(function, "__name__", "") == "at"
    if switches.current() or not lookup(unbind(function, args)[0]) or (is_write and not isinstance(args[0], Array)):
        return NotImplemented
    copies, results = _Copies(may_write=is_write), list[object]()
    try:
        with np.errstate(all="ignore"):
            found = _call(function, args, kwargs, copies.fetch)
    except Exception:  # The program raises it too, in its own words, or makes the write that NumPy could not.
        return NotImplemented
    mapped(results.append, found)
    if not is_write and not all(map(copies.is_fresh, results)):
        return NotImplemented
    copies.write_back()
    return mapped(copies.send, found)


def _warn(function: object, cause: str) -> None:
    if function in _warned or switches.is_plain():
        return
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    if any(frame.f_code is Compiled.__call__.__code__ for frame in frames):
        return  # A compiled function is running in Python, and has said so.
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    depth = next((i for i, package in enumerate(packages) if package not in ("numhlo", "numpy")), 0)
    message = f"`{display_name(function)}` runs in NumPy on the host, on copies of its `Array`s. {cause}"
    warnings.warn(FallbackWarning(message), stacklevel=depth + 1)
    _warned.add(function)


class _Copies:
    """Host copies of the `Array`s of one call. Views of one buffer are views of one copy."""

    def __init__(self, may_write: bool = True) -> None:
        self._may_write = may_write  # If not, they are no copies, but read-only views.
        self._wholes: dict[Storage, tuple[Array, np.ndarray]] = {}
        self._snapshots: dict[Storage, np.ndarray] = {}  # a callback may write to the `Array` itself meanwhile
        self._pairs: list[tuple[Array, object]] = []

    def fetch(self, array: Array) -> object:
        if array.storage not in self._wholes:
            snapshot = self._snapshots[array.storage] = array.storage.read()
            self._wholes[array.storage] = array, snapshot.copy() if self._may_write else snapshot
        whole = self._wholes[array.storage][1]
        copy = whole[()] if array.form.is_scalar else view_of(whole, array.path(), array.form.writeable)
        self._pairs.append((array, copy))
        return copy

    def write_back(self) -> None:
        for storage, (array, whole) in self._wholes.items():
            if self._may_write and whole.tobytes() != self._snapshots[storage].tobytes():
                storage.buffer = array.device.put(whole)

    def is_fresh(self, result: object) -> bool:
        """Whether it is a number, or an array with memory of its own."""
        if type(result) is not np.ndarray:
            return type(result) in (bool, int, float, complex) or isinstance(result, (np.number, np.bool_))
        shares = any(np.may_share_memory(result, whole) for _, whole in self._wholes.values())
        return result.flags.writeable and dtypes.is_supported(result.dtype) and not shares

    def send(self, result: Any) -> object:
        """The `Array` for one of NumPy's results, if there can be one."""
        is_numeric = type(result) is np.ndarray or isinstance(result, np.generic)
        if not is_numeric or not self._pairs or not dtypes.is_supported(result.dtype):
            return result
        for array, copy in self._pairs:
            if copy is result:
                return array
        for array, whole in self._wholes.values():
            if np.may_share_memory(result, whole):
                return _as_view(result, array, whole)
        return from_numpy(np.asarray(result), self._pairs[0][0].device, isinstance(result, np.generic))


def _as_view(result: np.ndarray, array: Array, whole: np.ndarray) -> Array:
    places = [divmod(each, whole.itemsize) for each in (address(result) - address(whole), *result.strides)]
    if result.dtype != whole.dtype or any(rest for _, rest in places):
        copy = from_numpy(result, array.device)
        copy.form = with_access(copy.form, False)  # so that no write is lost in it
        return copy
    start, *strides = (count for count, _ in places)
    window = Window((whole.size,), (start,), tuple((stride,) for stride in strides), result.shape)
    return device_view(array, (window,), tuple(strides), result.flags.writeable)
