"""Subscripts. The basic part of an index becomes a view first, so that no program depends on its numbers."""

import operator
from typing import Any

import numpy as np

from numhlo.api.eager import programs
from numhlo.api.eager.views import NO_VIEW, view
from numhlo.arrays.array import Array, from_numpy
from numhlo.tracer.cells import READ_ONLY

_ALL = slice(None)


def _position(value: Any) -> object:
    """An integer scalar of any kind as an int."""
    if type(value) is Array:
        return operator.index(value) if value.form.is_scalar and value.dtype.kind in "iu" else value
    is_integer = hasattr(value, "__index__") and not isinstance(value, (bool, np.bool_, np.ndarray))
    return operator.index(value) if is_integer else value


def _item(item: Any) -> object:
    if type(item) is int or item is None or item is Ellipsis:
        return item
    if type(item) is slice:
        ends = item.start, item.stop, item.step
        return slice(*(operator.index(end) if hasattr(end, "__index__") else end for end in ends))
    if type(item) in (list, tuple, range):
        array = programs.as_ndarray(list(item))
        return array.astype(np.intp) if type(array) is np.ndarray and not array.size else array
    return _position(item)


def _items(key: object) -> tuple[object, ...]:
    return tuple(map(_item, key)) if isinstance(key, tuple) else (_item(key),)


def _is_element(array: Array, items: tuple[object, ...]) -> bool:
    return len(items) == array.ndim and all(type(item) is int for item in items)


def _is_basic(items: tuple[object, ...]) -> bool:
    return all(type(item) in (int, slice) or item is None or item is Ellipsis for item in items)


def _subscript(array: Array, items: tuple[object, ...]) -> Any:
    return view(operator.getitem, array, (items,), {})


def _sliced(array: Array, items: tuple[Any, ...]) -> tuple[Array, tuple[object, ...]]:
    """An advanced index as the view that its slices make, and the same index with `:` in their place."""
    if all(type(item) is not slice or item == _ALL for item in items) or any(type(item) is list for item in items):
        return array, items
    slices: list[object] = []
    for item in items:
        if type(item) is slice or item is Ellipsis:
            slices.append(item)
        elif item is not None:
            is_mask = type(item) is bool or getattr(item, "dtype", None) == np.bool_
            slices += [_ALL] * (getattr(item, "ndim", 0) if is_mask else 1)
    narrowed = _subscript(array, tuple(slices))
    if narrowed is NO_VIEW:
        return array, items
    return narrowed, tuple(_ALL if type(item) is slice else item for item in items)


def get_item(array: Array, key: object) -> Any:
    items = _items(key)
    if _is_element(array, items):
        if array.form.is_scalar:
            return array
        if array.device.platform == "cpu" and array.device.mesh is None:
            return from_numpy(np.asarray(array.on_host()[items]), array.device, is_scalar=True)
        array, items = _subscript(array, (*items, ...)), ()
    elif not _is_basic(items):
        array, items = _sliced(array, items)
    elif (result := _subscript(array, items)) is not NO_VIEW:
        return result
    return programs.run(operator.getitem, (array, items), {})


def set_item(array: Array, key: object, value: object) -> None:
    if not array.form.writeable and not array.form.is_scalar:
        raise ValueError(READ_ONLY)
    items = _items(key)
    if not _is_basic(items):
        array, items = _sliced(array, items)
    elif _is_element(array, items):
        array, items = _subscript(array, (*items, ...)) if items else array, ()
    elif (target := _subscript(array, items)) is not NO_VIEW:
        if _is_same_view(target, value):  # the second half of `x[i] += y`
            return
        array, items = target, (...,)
    if type(value) is list and items:
        value = programs.as_ndarray(value, array.dtype)
    programs.run(operator.setitem, (array, items, value), {})


def _is_same_view(target: Array, value: object) -> bool:
    if type(value) is not Array:
        return False
    return value.storage is target.storage and value.form is target.form and value.starts == target.starts
