"""Gives fresh results the order in memory, and of bytes, that NumPy would.

Each function has its own habits, which change between versions, so the real one is run on miniatures of its arguments.
"""

import math
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numhlo.errors import TraceError
from numhlo.ir.graph import Shape
from numhlo.tracer import strides as layouts
from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.state import current_trace, now, refusal
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, new_array

# Axes are cut to the first of these sizes that the other arguments allow.
_SIZES = (4, 32, 256, 4096, 1 << 20)
_MOST_ELEMENTS = 1 << 20
_ELEMENTWISE = set(filter(callable, vars(operator).values())) - {operator.getitem, operator.matmul}
# These are common too, and those with a shape among their arguments have no miniature.
_KNOW_THEIR_ORDER = {
    *(getattr(owner, name) for owner in (np, np.ndarray) for name in ("reshape", "copy", "astype")),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.resize, np.where),
}
_thread = threading.local()


def in_numpys_order(function: Any, implementation: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Trace a call. Those that `implementation` makes in turn are left alone, as nobody sees their results."""
    if getattr(_thread, "inside", False) or _follows_its_operands(function, kwargs):
        return implementation(*args, **kwargs)
    given = list(_leaves((args, tuple(kwargs.values()))))
    arrays = [x for x in given if isinstance(x, TracedArray)]
    if not arrays or not _is_harmless(function, given):
        return implementation(*args, **kwargs)
    start, _thread.inside = now(), True
    try:
        result = implementation(*args, **kwargs)
    finally:
        _thread.inside = False
    swapped = any(map(is_swapped, arrays))
    if function in _KNOW_THEIR_ORDER and not swapped:
        return result

    def is_open(x: Any) -> bool:
        is_fresh = isinstance(x, TracedArray) and x.cell.born > start and not x.cell.behind and x.writeable
        return is_fresh and (swapped or layouts.has_order(x.bounds))

    results = list(_leaves(result))
    if not any(map(is_open, results)):
        return result
    wanted = [x.bounds if is_open(x) else None for x in results]
    models = numpys_results(function, args, kwargs, wanted)
    is_known = all(x.layout is not None or not layouts.has_order(x.bounds) for x in arrays)
    if not is_known and models is not None:  # the order may be the same whatever that of the arguments is
        others = numpys_results(function, args, kwargs, wanted, unknown_by_columns=True)
        is_known = others is not None and list(map(_strides, models)) == list(map(_strides, others))
    if models is None:
        if swapped:
            raise refusal("The byte order of this result is not known when compiling.", "Convert with `astype` first.")
        if is_known and all(x.layout is None or layouts.is_c_contiguous(x.bounds, x.layout) for x in arrays):
            return result
        models, is_known = [None] * len(results), False
    for x, model in zip(results, models, strict=True):
        if is_open(x) and sum(getattr(other, "cell", None) is x.cell for other in results) == 1:
            _follow(x, model, is_known)
    return result


def is_swapped(x: TracedArray) -> bool:
    """Whether NumPy's array has the other byte order. The program's never does."""
    return current_trace().has_swapped_input and any(
        cell.swapped or not getattr(getattr(cell.origin, "example", None), "dtype", x.dtype).isnative
        for cell in x.cell.sources
    )


def _follows_its_operands(function: Any, kwargs: dict[str, Any]) -> bool:
    """Elementwise functions are the commonest, and work their order out themselves."""
    return (not function.signature and not kwargs) if isinstance(function, np.ufunc) else function in _ELEMENTWISE


def _is_harmless(function: Any, given: list[Any]) -> bool:
    """Whether a call runs only NumPy's or SciPy's code."""
    is_ours = (getattr(function, "__module__", None) or "").startswith("numhlo")
    return not is_ours and not any(callable(x) and not isinstance(x, (type, np.ufunc)) for x in given)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _strides(model: Any) -> Shape | None:
    return layouts.canonical(model) if isinstance(model, np.ndarray) else None


def _follow(x: TracedArray, model: np.ndarray | None, is_known: bool) -> None:
    """Change a tracer that nothing else refers to yet."""
    layout: Shape | None = None if layouts.has_order(x.bounds) else layouts.dense(x.bounds)
    if model is not None and is_known and layout is None:
        layout = layouts.resized(model.shape, model.strides, model.itemsize, x.bounds)
    if layout is None or x.layout is None or layouts.significant(x.bounds, x.layout) != layout:
        x.cell, x.path, x.layout = new_array(x.padded, x.lengths, layout).cell, (), layout
    if model is not None and not model.dtype.isnative:
        if len(current_trace().stack) > 1:
            raise refusal("A byte-swapped array is made under a branch or loop on data.", "Convert it with `astype`.")
        x.cell.swapped = True


def numpys_results(
    function: Any,
    args: Any,
    kwargs: dict[str, Any],
    wanted: list[Shape | None],
    unknown_by_columns: bool = False,
) -> list[Any] | None:
    """The leaves of the real function's result, if miniatures can be found that show the order of those `wanted`."""
    if function is np.einsum and kwargs.get("optimize"):  # its plan depends on the true sizes
        sized = [np.broadcast_to(0.0, x.bounds) if isinstance(x, TracedArray) else x for x in args]
        try:
            kwargs = {**kwargs, "optimize": np.einsum_path(*sized, optimize=kwargs["optimize"])[0]}
        except (ValueError, TypeError, TraceError):
            return None
    if function is operator.getitem:
        args = args[0], _at_the_start(args[1])
    arrays = [x for x in _leaves((args, tuple(kwargs.values()))) if isinstance(x, TracedArray)]
    for most in _SIZES:
        if sum(math.prod(min(size, most) for size in x.bounds) for x in arrays) > _MOST_ELEMENTS:
            break
        for integer in (1, 0):
            shrink = _Miniatures(most, integer, unknown_by_columns)
            try:
                with without_warnings(), np.errstate(all="ignore"):
                    found = list(_leaves(function(*shrink(args), **{k: shrink(x) for k, x in kwargs.items()})))
            except Exception:  # the sizes or the contents do not suit the other arguments
                continue
            if len(found) == len(wanted) and all(map(_shows_order, found, wanted)):
                return found
        if all(size <= most for x in arrays for size in x.bounds):
            break
    return None


def _at_the_start(key: Any) -> Any:
    """An index of the same form whose positions need no long axis."""
    if isinstance(key, tuple):
        return tuple(map(_at_the_start, key))
    if isinstance(key, (list, range, np.ndarray)) and len(key):
        return as_array(key)
    is_integer = isinstance(key, (int, np.integer, TracedScalar)) and getattr(key, "dtype", type(key)) != np.dtype(bool)
    return 0 if is_integer else key


def _shows_order(model: Any, bounds: Shape | None) -> bool:
    if bounds is None:
        return True
    if not isinstance(model, np.ndarray) or model.ndim != len(bounds):
        return False
    return not layouts.has_order(bounds) or all(own > 1 or n == 1 for own, n in zip(model.shape, bounds, strict=True))


class _Miniatures:
    """Real values for traced ones, with no axis longer than `most`. Integers of unknown value are `integer`."""

    def __init__(self, most: int, integer: int, unknown_by_columns: bool) -> None:
        self.most, self.integer, self.unknown_by_columns = most, integer, unknown_by_columns

    def __call__(self, value: Any) -> Any:
        if isinstance(value, TracedArray):
            return self._array(value)
        if isinstance(value, TracedScalar):
            if value.host is not None:
                return value.host.example
            folded = value.folded()
            return value.type(2 * self.integer if value.dtype.kind in "iu" else 1) if folded is value else folded
        if isinstance(value, slice):  # which elements it takes does not matter
            is_single = isinstance(value.start, int) and isinstance(value.stop, int) and value.stop - value.start == 1
            return slice(1 if is_single else 2) if value.step is None else slice(None, None, self(value.step))
        if isinstance(value, np.ndarray):
            return value.copy("K")
        if isinstance(value, (tuple, list)):
            return (tuple if isinstance(value, tuple) else list)(map(self, value))
        return value

    def _array(self, x: TracedArray) -> np.ndarray:
        shape = tuple(min(size, self.most) for size in x.bounds)
        dtype = x.dtype.newbyteorder() if is_swapped(x) else x.dtype
        if x.layout is None:
            array = np.empty(shape, dtype, "F" if self.unknown_by_columns else "C")
        else:
            array = layouts.allocate(shape, layouts.resized(x.bounds, x.layout, 1, shape, gap=2), dtype)
        array[...] = self._contents(shape, x.dtype)
        return array

    def _contents(self, shape: Shape, dtype: np.dtype) -> Any:
        """At first vectors rise and matrices are positive definite, which suits most functions that mind."""
        if dtype.kind == "b":
            return self.integer or np.indices(shape).sum(0) % 2
        if dtype.kind in "iu" and shape[-1:] == (1,):
            return 0  # LAPACK does not check that pivots are in range
        if dtype.kind in "iu":
            return np.eye(shape[-2], shape[-1]) if len(shape) > 1 and self.integer else self.integer
        if not self.integer:
            return np.sin(np.arange(math.prod(shape)) ** 2 + 1).reshape(shape)
        if len(shape) > 1:
            return np.eye(shape[-2], shape[-1]) + 1
        return np.linspace(0.25, 0.75, math.prod(shape)).reshape(shape)
