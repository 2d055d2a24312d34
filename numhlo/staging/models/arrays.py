"""The attributes of an array that are objects of their own, and those that can be assigned."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numhlo.functions import flat
from numhlo.staging.context import current_staging
from numhlo.staging.language import calls
from numhlo.staging.language.iteration import Indexed, IteratorValue
from numhlo.staging.models import direct
from numhlo.staging.values.objects import Record, models, raised
from numhlo.staging.values.structure import Staged
from numhlo.tracer import strides as layouts
from numhlo.tracer.cells import DetachedCell
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedArray, as_array

_FLAGS = type(np.zeros(0).flags)


class FlatValue(IteratorValue):
    """What `.flat` gives: an iterator that can also be indexed."""

    stands_for = np.flatiter

    def __init__(self, array: TracedArray) -> None:
        super().__init__(Indexed(array.size, lambda index: calls.call(flat.read_flat, array, index)))
        self.array = array

    def whole(self) -> TracedArray:
        position = self.position.get()
        if type(position) is not int or position or not isinstance(self.source, Indexed):
            raise refusal("This `.flat` is both iterated over and indexed.", "Write `.flat` again for each use.")
        return self.array

    def as_vector(self) -> TracedArray:
        """What NumPy's functions make of it, which may be a view."""
        cell = DetachedCell(self.whole().flatten().value, self.array.cell, "an array made from `.flat`")
        return TracedArray(cell, (), (1,))


models(np.ndarray.flat)(lambda array: FlatValue(as_array(array).unpadded()))
models(np.flatiter.__getitem__)(lambda self, key: direct.call_table(flat.read_flat, (self.whole(), key), {}))
models(np.flatiter.copy)(lambda self: self.array.flatten())


@models(np.flatiter.__setitem__)
def _set_flat(self: FlatValue, key: Staged, value: Staged) -> None:
    direct.call_table(flat.write_flat, (self.whole(), key, value), {})


class FlagsValue(Record):
    """What `.flags` gives. Its one part is the array."""

    stands_for = _FLAGS


models(np.ndarray.flags)(lambda array: FlagsValue(None, as_array(array)))


@models(_FLAGS.__getitem__)
def _flag(flags: FlagsValue, name: str) -> bool:
    (x,) = flags.parts
    if name in ("W", "WRITEABLE") and x.cell.sources == (x.cell,):
        x.cell.write_attempted = True  # so that an argument's flag is guarded
        return bool(x.writeable)
    if x.layout is None or x.lengths or name not in ("C", "C_CONTIGUOUS", "CONTIGUOUS", "F", "F_CONTIGUOUS", "FORTRAN"):
        raise refusal(f"The flag {name} of this array is not known when compiling.")
    return (layouts.is_c_contiguous if name[0] == "C" else layouts.is_f_contiguous)(x.bounds, x.layout)


for _name in ("writeable", "c_contiguous", "contiguous", "f_contiguous", "fortran"):
    models(getattr(_FLAGS, _name))(lambda flags, name=_name: _flag(flags, name.upper()))


def set_attribute(x: TracedArray | FlagsValue, name: str, value: Any) -> None:
    if isinstance(x, FlagsValue):
        if name != "writeable" or value is None:
            raise refusal(f"Setting the flag `{name}` cannot be compiled.")
        _setflags(x.parts[0], value)
    elif name == "shape":
        _set_shape(x, value)
    elif name == "flat":
        _set_flat(FlatValue(x.unpadded()), slice(None), value)
    elif name == "real" or (name == "imag" and x.dtype.kind == "c"):
        calls.call(operator.setitem, getattr(x, name), ..., value)
    elif name == "imag":
        raise raised(TypeError, "array does not have imaginary part to set")
    else:
        raise refusal(f"Setting `{name}` of an array cannot be compiled.")


def _require_changeable(x: TracedArray, what: str, remedy: str) -> None:
    """The tracer itself changes, which cannot be undone. So it must be new, and under no other guise."""
    if not current_staging().is_newer_than_undo_log(x.born) or x.cell.is_merged or x.cell.sources != (x.cell,):
        raise refusal(f"The {what} of an argument, or of an array from another branch or loop, cannot change.", remedy)


@models(np.ndarray.setflags)
def _setflags(x: TracedArray, write: Staged = None) -> None:
    if write is not None and calls.call(bool, write) is not False:
        raise refusal("Making an array writable cannot be compiled.", "Use a `.copy()`.")
    if write is not None:
        _require_changeable(x, "flags", "Set them outside the compiled function.")
        x.writeable = False


def _set_shape(x: TracedArray, shape: Staged) -> None:
    _require_changeable(x, "shape", "Use `a = a.reshape(...)`.")
    view = calls.call(np.reshape, x, shape)
    if view.cell is not x.cell:
        if x.layout is None or x.lengths:
            raise refusal("Whether this array can take another shape in place is not known when compiling.")
        raise raised(AttributeError, "Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
    x.path, x.bounds, x.layout, x.lengths = view.path, view.bounds, view.layout, view.lengths
