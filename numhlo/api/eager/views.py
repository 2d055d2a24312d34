"""Views, which need no program: their function is traced once, only to learn the window that it makes."""

import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from numhlo.api.eager import host, programs
from numhlo.arrays.array import Array, Form, view_form, with_access
from numhlo.arrays.reinterpreted import Reinterpreted
from numhlo.errors import TraceError
from numhlo.ir.graph import Shape
from numhlo.tracer import table
from numhlo.tracer.cells import Cell
from numhlo.tracer.state import Experience, Marker, Trace
from numhlo.tracer.values import TracedArray

_BOTH = ("reshape", "ravel", "transpose", "swapaxes", "squeeze", "diagonal", "astype")
# Functions that may return views of their first argument.
FUNCTIONS = (
    *(getattr(owner, name) for owner in (np, np.ndarray) for name in _BOTH),
    *(np.ndarray.T, np.ndarray.mT, np.matrix_transpose, np.linalg.matrix_transpose, np.linalg.diagonal),
    *(np.moveaxis, np.rollaxis, np.expand_dims, np.broadcast_to, np.atleast_1d, np.atleast_2d, np.atleast_3d),
    *(np.flip, np.flipud, np.fliplr, np.rot90, np.lib.stride_tricks.sliding_window_view),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack),
)
# In NumPy these are views even when they change the dtype.
REINTERPRETATIONS = (np.real, np.imag, np.ndarray.real, np.ndarray.imag, np.ndarray.view)

NO_VIEW = Marker("NO_VIEW")
_SAME = Marker("SAME")
_PLAIN = {int, bool, str, type(None), type(...), type}


@dataclasses.dataclass(frozen=True, slots=True)
class _ViewRecipe:
    form: Form
    moves: tuple[Shape, ...]  # the starts of its windows, if those of the original are all zero


def _frozen(value: Any) -> object:
    """A hashable key that `_thawed` turns back. Raises `TypeError` for what is not plain and constant."""
    cls = type(value)
    if cls in _PLAIN or isinstance(value, (np.integer, np.dtype)):
        return cls, value  # with its class, since 1 == True
    if cls is tuple or cls is list:
        return cls, tuple(map(_frozen, value))
    if cls is slice:
        return cls, (_frozen(value.start), _frozen(value.stop), _frozen(value.step))
    raise TypeError


def _thawed(key: Any) -> Any:
    cls, value = key
    if cls is slice:
        return slice(*map(_thawed, value))
    return cls(map(_thawed, value)) if cls in (tuple, list) else value


@functools.lru_cache(maxsize=4096)
def _plan(function: object, form: Form, frozen: Any, keywords: tuple[str, ...]) -> object:
    """What `function` returns for an array of this form, with a `_ViewRecipe` for each array; or `NO_VIEW`."""
    args, values = _thawed(frozen)
    kwargs = dict(zip(keywords, values, strict=True))
    with Trace(Experience()) as trace:
        path = tuple(dataclasses.replace(window, starts=(0,) * len(window.source)) for window in form.path)
        cell = Cell(trace.graph.add_param(form.stored, "array"))
        original = TracedArray(cell, path, form.layout, writeable=form.writeable)
        try:
            result = table.apply(function, original, *args, **kwargs)
        except TraceError:
            return NO_VIEW
        except Exception:
            result = NO_VIEW
    if result is NO_VIEW:  # NumPy words the error, if it is one
        host.as_callable(function)(host.stand_in(form), *args, **kwargs)
    several = type(result) in (tuple, list)
    arrays = result if several else [result]
    if not all(type(x) is TracedArray and x.cell is cell and not x.lengths for x in arrays):
        return NO_VIEW
    views = [_SAME if x is original else _ViewRecipe(*view_form(form, x.path, x.layout, x.writeable)) for x in arrays]
    return type(result)(views) if several else views[0]


def _made(array: Array, plan: Any) -> object:
    if type(plan) is not _ViewRecipe:
        return array if plan is _SAME else type(plan)(_made(array, each) for each in plan)
    starts = plan.moves
    for position, own in enumerate(array.starts):
        if any(own):  # such a window is never dropped from the path
            starts = (*starts[:position], tuple(map(operator.add, own, starts[position])), *starts[position + 1 :])
    return Array(array.storage, plan.form, starts)


def view(function: object, array: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    """`function(array, *args, **kwargs)` if that gives views of `array`, and otherwise `NO_VIEW`."""
    if type(array) is not Array or array.form.is_scalar:
        return NO_VIEW
    array.storage.live_buffer()
    try:
        frozen = _frozen((args, tuple(kwargs.values())))
    except TypeError:
        return NO_VIEW
    plan = _plan(function, array.form, frozen, tuple(kwargs))
    return plan if plan is NO_VIEW else _made(array, plan)


def run(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    result = view(function, args[0], args[1:], kwargs) if args else NO_VIEW
    return programs.run(function, args, kwargs) if result is NO_VIEW else result


def reinterpret(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """A view in another dtype is read-only, since a write would not reach the original."""
    result = run(function, args, kwargs)
    (original, *_), keywords = (*args, *kwargs.values()), kwargs if args else {}
    if type(result) is not Array or result.storage is original.storage or result.form.is_scalar:
        return result
    if isinstance(result.storage, Reinterpreted):
        return result
    copy = result.copy() if result.form.path else result
    storage = Reinterpreted(copy, original, lambda x: host.as_callable(function)(x, *args[1:], **keywords))
    return Array(storage, with_access(copy.form, False))
