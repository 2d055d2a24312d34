"""The attributes of an `Array` that are objects of their own, and those that can be assigned."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numhlo.api.eager import programs
from numhlo.arrays.array import Array
from numhlo.arrays.views import view_of
from numhlo.functions.flat import read_flat, write_flat
from numhlo.tracer import strides as layouts

_SHORT_FLAGS = {"W": "writeable", "C": "c_contiguous", "F": "f_contiguous"}


class Flags:
    """What `.flags` gives."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    def _is_laid_out(self, test: Callable[..., bool]) -> bool:
        form = self._array.form
        return form.layout is not None and test(form.shape, form.layout)

    writeable = property(lambda self: self._array.form.writeable, lambda self, value: self._array.setflags(value))
    c_contiguous = contiguous = property(lambda self: self._is_laid_out(layouts.is_c_contiguous))
    f_contiguous = fortran = property(lambda self: self._is_laid_out(layouts.is_f_contiguous))

    def __getitem__(self, name: str) -> bool:
        if not hasattr(Flags, attribute := _SHORT_FLAGS.get(name, name.lower())):
            raise KeyError(name)
        return getattr(self, attribute)


class Flat:
    """What `.flat` gives: an iterator over the elements in C order, which can also be indexed."""

    def __init__(self, base: Array) -> None:
        self.base = base
        self._rest = np.ndindex(base.shape)

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return self

    def __next__(self) -> Array:
        return self.base[next(self._rest)]

    def __getitem__(self, key: Any) -> Array:
        return programs.run(read_flat, (self.base, key), {})

    def __setitem__(self, key: object, value: object) -> None:
        programs.run(write_flat, (self.base, key, value), {})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.base, dtype).ravel()

    def copy(self) -> Array:
        return self.base.flatten()


def _strides(array: Array) -> tuple[int, ...]:
    """Those of its snapshot."""
    return view_of(np.empty(*array.form.stored), array.path()).strides


def _set_shape(array: Array, shape: object) -> None:
    view = array.reshape(shape)
    if view.storage is not array.storage:
        raise AttributeError("This array cannot take that shape in place; use `reshape`.")
    array.form, array.starts = view.form, view.starts


def _assigned(name: str) -> Callable[[Array, object], None]:
    return lambda array, value: programs.run(setattr, (array, name, value), {})


PROPERTIES = {
    "flags": property(Flags),
    "strides": property(_strides),
    "shape": vars(Array)["shape"].setter(_set_shape),
    "flat": property(Flat, _assigned("flat")),
    **{name: getattr(Array, name).setter(_assigned(name)) for name in ("real", "imag")},
}
