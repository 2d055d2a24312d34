"""`Array`: a mutable handle on a buffer on a device."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from numhlo.api.views import view_of
from numhlo.errors import DonatedArrayError
from numhlo.ir import Type, dtypes
from numhlo.ir.graph import Shape
from numhlo.runtime.devices import Device
from numhlo.tracer import strides as layouts
from numhlo.tracer.operators import NumpyOperators
from numhlo.tracer.windows import Path


class Storage:
    """The buffer behind an array and its views. A write rebinds it. Once it is donated, it has no `buffer`."""

    __slots__ = ("buffer", "donation")

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer

    def give_up(self, donation: str) -> None:
        self.donation = donation
        del self.buffer

    def live_buffer(self, what: str = "This array") -> Any:
        try:
            return self.buffer
        except AttributeError:
            pass
        raise DonatedArrayError(f"{what} was donated {self.donation}.\nUse that call's result, or do not donate it.")


class Form(NamedTuple):
    """All that a program is specialised on in an `Array`. Where its windows start is not part of it."""

    device: Device
    stored: Type
    path: Path
    layout: Shape | None
    writeable: bool = True
    is_scalar: bool = False  # it stands for a NumPy scalar

    @property
    def shape(self) -> Shape:
        return self.path[-1].shape if self.path else self.stored.shape


@functools.lru_cache(maxsize=4096)
def interned(form: Form) -> Form:
    """Equal forms as one object, which a guard can compare by identity."""
    return form


def whole_form(device: Device, type: Type, is_scalar: bool = False) -> Form:
    return interned(Form(device, type, (), layouts.dense(type.shape), not is_scalar, is_scalar))


class Array(NumpyOperators):
    """An array on a device, made by `to_device` or by a compiled function.

    It behaves like an ndarray: it is mutable, and its views follow its writes.
    """

    __slots__ = ("__weakref__", "_form", "_starts", "_storage")

    def __init__(self, storage: Storage, form: Form, starts: tuple[Shape, ...] = ()) -> None:
        self._storage = storage
        self._form = form
        self._starts = starts

    @staticmethod
    def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        from numhlo.api.eager import run

        return run(function, args, kwargs)

    @property
    def shape(self) -> Shape:
        return self._form.shape

    @property
    def dtype(self) -> np.dtype:
        return self._form.stored.dtype

    @property
    def device(self) -> Device:
        return self._form.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A read-only snapshot. While it lives, XLA copies the buffer before it writes."""
        from numhlo.runtime.jaxlib_adapter import read_buffer

        path = [
            dataclasses.replace(window, starts=at) for window, at in zip(self._form.path, self._starts, strict=True)
        ]
        snapshot = view_of(read_buffer(self._storage.live_buffer()), path, writeable=False)
        return np.array(snapshot, dtype, copy=copy)

    def item(self, *index: Any) -> Any:
        return np.asarray(self).item(*index)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return value in np.asarray(self)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(np.asarray(self)[()], ndigits)  # type: ignore[call-overload]

    def __format__(self, specification: str) -> str:
        return format(np.asarray(self), specification)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        if not hasattr(self._storage, "buffer"):
            return f"Array(donated {self._storage.donation})"
        text = np.array2string(np.asarray(self), separator=", ", prefix="Array(")
        return f"Array({text}, dtype={self.dtype}, device={self.device})"

    def __copy__(self) -> Array:
        return from_numpy(np.asarray(self), self.device, self._form.is_scalar)

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()


def from_numpy(array: np.ndarray, device: Device, is_scalar: bool = False) -> Array:
    type = Type(array.shape, dtypes.native(array.dtype))
    return Array(Storage(device.put(array)), whole_form(device, type, is_scalar))


def device_view(base: Array, path: Path, layout: Shape | None, writeable: bool) -> Array:
    """A view, by a path with constant starts, of the whole storage of `base`."""
    windows = tuple(dataclasses.replace(window, starts=()) for window in path)
    form = interned(Form(base.device, base._form.stored, windows, layout, writeable))
    return Array(base._storage, form, tuple(window.starts for window in path))  # type: ignore[misc]
