"""The two tracer types, and conversions to them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numhlo.errors import TraceError
from numhlo.ir import IRError, Type, Value, current_builder, dtypes, ops
from numhlo.ir.graph import Shape
from numhlo.ir.intervals import contains
from numhlo.tracer import strides as layouts
from numhlo.tracer import table
from numhlo.tracer.cells import READ_ONLY, Cell, DetachedCell
from numhlo.tracer.concrete import evaluate
from numhlo.tracer.guards import AT_LEAST, AT_MOST, INT64_RANGE, PYTHON_DTYPES, Host
from numhlo.tracer.operators import NumpyOperators
from numhlo.tracer.state import check, current_trace, now, refusal
from numhlo.tracer.windows import Lengths, Path, Window, extend, real_elements, unit_steps

NUMBERS = (bool, int, float, complex, np.bool_, np.number, dtypes.BFLOAT16.type)
_CANNOT_RAISE = (operator.add, operator.sub, operator.mul, operator.neg, operator.lt, operator.gt, operator.eq, bool)


class Tracer(NumpyOperators):
    __slots__ = ()

    @staticmethod
    def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_tracing():
            raise escaped((args, tuple(kwargs.values())))
        return table.apply(function, *args, **kwargs)

    def _tidy(self, error: Exception) -> None:
        if not _is_tracing():
            error.__traceback__ = None

    def __bool__(self) -> bool:
        return bool(concrete(self, "A condition"))

    def __index__(self) -> int:
        return operator.index(concrete(self, "A size or position"))

    def __int__(self) -> int:
        return int(concrete(self))

    def __float__(self) -> float:
        return float(concrete(self))

    def __complex__(self) -> complex:
        return complex(concrete(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(concrete(self), dtype)


class TracedScalar(Tracer):
    """Stands for a NumPy scalar or, when `python` is a type, for a Python number with Python's arithmetic."""

    __slots__ = ("_value", "dtype", "host", "python")
    shape: Shape = ()
    ndim = 0
    size = 1
    __iter__ = None  # or Python would iterate by `__getitem__`

    def __init__(self, value: Value | None, python: type | None = None, host: Host | None = None) -> None:
        self._value = value
        self.python = python
        self.host = host
        if value is None:
            assert host is not None
            self.dtype = PYTHON_DTYPES[python] if python else host.example.dtype
        else:
            self.dtype = value.dtype

    @staticmethod
    def from_host(host: Host) -> TracedScalar:
        kind = type(host.example)
        return TracedScalar(None, kind if kind in PYTHON_DTYPES else None, host)

    @property
    def value(self) -> Value:
        if self._value is None:
            assert self.host is not None
            guards = current_trace().guards
            if self.python is int and not contains(INT64_RANGE, (self.host.example,) * 2):
                term, is_high = guards.bind(self.host.term, self.host.label), self.host.example > 0
                guards.require(term, *((AT_LEAST, 2**63) if is_high else (AT_MOST, -(2**63) - 1)))
                raise refusal(f"The integer `{self.host.label}` does not fit in 64 bits.")
            self._value = guards.input(self.host)
        return self._value

    @property
    def type(self) -> Any:
        """The class of the scalar that this stands for."""
        return self.python or self.dtype.type

    def for_any_region(self) -> TracedScalar:
        """One that Python computes needs no value from the branch or loop that made it."""
        is_local = self._value is not None and self._value.region is not current_trace().graph
        return TracedScalar.from_host(self.host) if self.host and is_local else self

    def folded(self) -> Any:
        """The plain scalar if it is a constant, and otherwise this tracer."""
        known = None if self._value is None else self._value.known
        return self if known is None else known.item() if self.python else known[()]

    def __repr__(self) -> str:
        return f"TracedScalar({self.type.__name__})"


class TracedArray(Tracer):
    """Stands for an ndarray: a view, by `path`, of the contents of a cell.

    `bounds` is the static shape. Along an axis with an entry in `lengths`, only that many elements are real.
    """

    __slots__ = ("born", "bounds", "cell", "dtype", "layout", "lengths", "path", "writeable")

    def __init__(
        self, cell: Cell, path: Path, layout: Shape | None, lengths: Lengths = (), writeable: bool = True
    ) -> None:
        self.cell = cell
        self.path = path
        self.bounds: Shape = path[-1].shape if path else cell.slot.value.shape
        self.dtype: np.dtype = cell.slot.value.dtype
        self.layout = layout  # NumPy's strides, in elements; None if they depend on the data
        self.lengths = lengths if any(length is not None for length in lengths) else ()
        self.writeable = writeable
        self.born = now()

    @property
    def ndim(self) -> int:
        return len(self.bounds)

    @property
    def shape(self) -> tuple[Any, ...]:
        if not self.lengths:
            return self.bounds
        return tuple(n if x is None else TracedScalar(x, int) for n, x in zip(self.bounds, self.lengths, strict=True))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def length(self, axis: int) -> Value | int:
        length = self.lengths[axis] if self.lengths else None
        return self.bounds[axis] if length is None else length

    @property
    def padded(self) -> Value:
        """The contents now, with arbitrary elements past the run-time lengths."""
        return self.cell.read(self.path, self.lengths)

    @property
    def value(self) -> Value:
        """The contents now."""
        return self.unpadded().padded

    def filled(self, fill: Any) -> Value:
        """The contents now, with `fill` past the run-time lengths."""
        inside = real_elements(self.bounds, self.lengths)
        return self.padded if inside is None else ops.select(inside, self.padded, fill)

    def unpadded(self) -> TracedArray:
        if not self.lengths:
            return self
        sizes = [self.length(axis) for axis in range(self.ndim)]
        shape = tuple(int(evaluate(n, "This array's length")) if isinstance(n, Value) else n for n in sizes)
        return self.window((0,) * self.ndim, unit_steps(self.ndim), shape)

    def dense_layout(self, order: str | None = "K") -> Shape | None:
        """The strides of a copy in this order."""
        return layouts.of_copy(self.bounds, self.layout, order, self.bounds)

    def require_writeable(self) -> None:
        self.cell.write_attempted = True
        if not self.writeable:
            raise ValueError(READ_ONLY)

    def write(self, value: Value, after_errors: bool = False) -> None:
        """Replace the contents with a value of the same bounds and dtype."""
        self.require_writeable()
        assert value.type == (self.bounds, self.dtype)
        self.cell.write(self.path, self.lengths, value, None, after_errors)

    def window(
        self, starts: Sequence[Value | int], steps: Sequence[Shape], shape: Sequence[int], lengths: Lengths = ()
    ) -> TracedArray:
        """A view that begins at `starts`, and whose axis `i` moves by `steps[i]` along this array's axes."""
        window = Window(self.bounds, tuple(starts), tuple(steps), tuple(shape))
        own = self.layout
        layout = None if own is None else tuple(sum(map(operator.mul, step, own)) for step in steps)
        return TracedArray(self.cell, extend(self.path, [window]), layout, lengths, self.writeable)

    def rearranged(self, axes: Sequence[int | None]) -> TracedArray:
        """A view with these of our axes, in this order; None adds an axis. Those left out must have size one."""
        units, still = unit_steps(self.ndim), (0,) * self.ndim
        steps = [still if axis is None else units[axis] for axis in axes]
        shape = [1 if axis is None else self.bounds[axis] for axis in axes]
        lengths = tuple(None if axis is None else self.lengths[axis] for axis in axes) if self.lengths else ()
        return self.window(still, steps, shape, lengths)

    def reshaped(self, shape: Shape) -> TracedArray:
        """A view where NumPy gives one, and otherwise a copy."""
        assert not self.lengths
        if math.prod(shape) != math.prod(self.bounds):
            raise ValueError(f"cannot reshape array of shape {self.bounds} into shape {shape}")
        axes = [axis for axis, size in enumerate(self.bounds) if size != 1]
        if [self.bounds[axis] for axis in axes] == [size for size in shape if size != 1]:
            return self.rearranged([None if size == 1 else axes.pop(0) for size in shape])
        if self.layout is None:
            cell = DetachedCell(ops.reshape(self.value, shape), self.cell, "a reshape whose strides depend on the data")
            return TracedArray(cell, (), layouts.dense(shape))
        layout = layouts.after_reshape(self.bounds, self.layout, shape)
        if layout is None:
            return new_array(ops.reshape(self.value, shape))
        return TracedArray(self.cell, extend(self.path, [Window.whole(shape)]), layout, (), self.writeable)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"TracedArray({Type(self.bounds, self.dtype)})"


def _is_tracing() -> bool:
    try:
        current_builder()
    except IRError:
        return False
    return True


def escaped(values: Any) -> TraceError:
    """The error for using the first tracer among `values` after its trace has ended."""
    while not isinstance(values, Tracer):
        values = next(filter(has_tracers, values))
    value = values.cell.slot.value if isinstance(values, TracedArray) else values._value
    cause = "A traced value was used outside the call that made it."
    remedy = "It has no contents. Return it from the compiled function, or read it there with `host_call`."
    if value is not None and value.node is not None:
        return TraceError(f"{cause} It was made here:", remedy, (value.node.location,))
    name = values.host.label if value is None else value.name
    return TraceError(f"{cause} It stood for {f'`{name}`' if name else 'a variable of a loop'}.", remedy)


def new_array(value: Value, lengths: Lengths = (), layout: Shape | None = ()) -> TracedArray:
    """A fresh array, by default in C order."""
    cell = Cell(value)
    cell.layout = layouts.dense(value.shape) if layout == () else layout
    return TracedArray(cell, (), cell.layout, lengths)


def new_result(value: Value, lengths: Lengths = (), layout: Shape | None = ()) -> Any:
    """A fresh array, or a NumPy scalar in place of one with no axes, as most of NumPy's functions return."""
    return new_array(value, lengths, layout) if value.shape else TracedScalar(value)


def concrete(x: Any, purpose: str = "This value") -> Any:
    """`x` with tracers, also in tuples and lists, replaced by what they stand for."""
    if isinstance(x, Tracer) and not _is_tracing():
        raise escaped(x)
    if isinstance(x, TracedScalar):
        if x.host is not None:
            return current_trace().guards.pin(x.host)
        contents = evaluate(x.value, purpose)
        return contents.item() if x.python else contents[()]
    if isinstance(x, TracedArray):
        return evaluate(x.value, purpose)
    return type(x)(concrete(item, purpose) for item in x) if type(x) in (tuple, list) else x


def as_shape(shape: Any) -> Shape:
    sizes = concrete(shape, "A shape")
    return tuple(map(as_int, sizes)) if np.ndim(sizes) else (as_int(sizes),)


def as_int(x: Any) -> int:
    """A size or an axis, for which NumPy takes no bool."""
    if type(x) is bool:
        raise TypeError("an integer is required")
    return operator.index(x)


def as_dtype(dtype: Any) -> np.dtype:
    resolved = np.dtype(dtype)
    if not dtypes.is_supported(resolved):
        raise refusal(
            f"Arrays of dtype {resolved} are not supported.", "Use a boolean, integer, float or complex dtype."
        )
    return resolved


def is_plain_number(x: Any) -> bool:
    """Whether `x` is a number and no more, unlike a member of an `IntEnum`."""
    return type(x) in PYTHON_DTYPES or (isinstance(x, NUMBERS) and isinstance(x, np.generic))


def fits_a_graph_value(x: Any) -> bool:
    """Whether `x` is a scalar that a graph value can stand for, with nothing lost."""
    return contains(INT64_RANGE, (x, x)) if type(x) is int else isinstance(x, TracedScalar) or is_plain_number(x)


def weak_type(x: Any) -> type | None:
    """`int`, `float` or `complex` for a Python number, which takes on the precision of the other operands."""
    kind = x.python if isinstance(x, TracedScalar) else type(x)
    return kind if kind in (int, float, complex) else None


def result_type(*operands: Any) -> np.dtype:
    return np.result_type(*(kind() if (kind := weak_type(x)) else as_operand(x).dtype for x in operands))


def as_operand(x: Any) -> Any:
    """A tracer, with scalars kept as scalars."""
    if isinstance(x, Tracer):
        return x
    return TracedScalar(scalar_value(x)) if isinstance(x, NUMBERS) else as_array(x)


def scalar_value(x: Any, dtype: np.dtype | None = None) -> Value:
    """A scalar as a graph value. A Python number must fit `dtype`, as in NumPy."""
    if not isinstance(x, TracedScalar):
        with np.errstate(all="ignore"):
            contents = np.array(x, dtype)
        as_dtype(contents.dtype)
        return ops.constant(contents)
    if dtype is None:
        return x.value
    if x.python is complex and dtype.kind not in "cb":
        raise TypeError("a real number is required, not 'complex'")
    if x.python is int and dtypes.is_inexact(dtype) and (hosted := host_result(float, (x,))) is not None:
        return ops.convert(hosted.value, dtype)
    if x.python is int and dtype == dtypes.UINT64 and (hosted := host_result(np.uint64, (x,))) is not None:
        return hosted.value  # it need not fit in an int64
    if x.python is int and x.host is not None and not contains(INT64_RANGE, (x.host.example,) * 2):
        return scalar_value(concrete(x), dtype)
    value = x.value
    if x.python is float and dtype.kind in "iu":
        value = table.apply(int, x).value
    if x.python and dtype.kind in "iu" and value.dtype != dtypes.BOOL:
        low, high = dtypes.integer_range(dtype)
        outside = (value < low) | (value > min(high, INT64_RANGE[1]))
        check(outside, OverflowError, f"Python integer {{}} out of bounds for {dtype}", value)
    return ops.convert(value, dtype)


def as_array(x: Any, dtype: Any = None) -> TracedArray:
    """What `np.asarray` gives."""
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(x, TracedArray):
        if dtype is None or dtype == x.dtype:
            return x
        return new_array(ops.convert(x.padded, dtype), x.lengths, x.dense_layout())
    if isinstance(x, TracedScalar):
        return new_array(scalar_value(x, dtype))
    if not has_tracers(x):
        contents = np.array(x, dtype)
        as_dtype(contents.dtype)
        layout = tuple(stride // contents.itemsize for stride in contents.strides)
        return new_array(ops.constant(contents), (), layout)
    items = [item if isinstance(item, (TracedScalar, *NUMBERS)) else as_array(item, dtype) for item in x]
    if dtype is None:
        dtype = np.result_type(*{as_operand(item).dtype for item in items})
    elif dtype.kind == "i":
        items = [_as_signed_item(item, dtype) for item in items]
    return _stacked([as_array(item, dtype) for item in items])


def _as_signed_item(item: Any, dtype: np.dtype) -> Any:
    """NumPy stores a scalar of its own in a signed array as it would a Python number: it must fit."""
    is_numpys = isinstance(item, TracedScalar) and not item.python and item.dtype.kind in "iuf"
    return table.apply(int, item) if is_numpys and not np.can_cast(item.dtype, dtype) else item


def _stacked(rows: list[TracedArray]) -> TracedArray:
    if any((row.bounds, row.lengths) != (rows[0].bounds, rows[0].lengths) for row in rows):
        if any(row.lengths for row in rows):
            return table.apply(np.stack, rows)
        raise ValueError("setting an array element with a sequence. The requested array has an inhomogeneous shape")
    value = ops.concatenate([ops.reshape(row.padded, (1, *row.bounds)) for row in rows])
    return new_array(value, (None, *rows[0].lengths))


def has_tracers(x: Any) -> bool:
    return any(map(has_tracers, x)) if isinstance(x, (tuple, list)) else isinstance(x, Tracer)


@functools.lru_cache(maxsize=256)  # the same object each time, so that the guards compute a repeated value once
def _without_warnings(function: Callable[..., Any]) -> Callable[..., Any]:
    return np.errstate(all="ignore")(function)


def host_result(function: Callable[..., Any], args: Sequence[Any]) -> TracedScalar | None:
    """`function(*args)` as a scalar that Python computes before each launch; None if it cannot."""
    operands = [x.host if isinstance(x, TracedScalar) else x for x in args]
    if any(isinstance(x, Tracer) and getattr(x, "host", None) is None for x in args):
        return None
    if not any(isinstance(x, Host) for x in operands) or not all(isinstance(x, (Host, *NUMBERS)) for x in operands):
        return None
    values = [x.example if isinstance(x, Host) else x for x in operands]
    try:
        with np.errstate(all="ignore"):
            example = function(*values)
    except (ArithmeticError, ValueError, TypeError):
        return None  # the program checks for it, on the path where it happens
    if type(example) not in PYTHON_DTYPES and not (is_plain_number(example) and dtypes.is_supported(example.dtype)):
        return None
    host = Host.of(function, operands, example)
    if any(isinstance(x, np.generic) for x in (example, *values)):  # NumPy warns where Python raises
        host = Host.of(_without_warnings(function), operands, example)._replace(label=host.label)
    if type(example) in PYTHON_DTYPES and function not in _CANNOT_RAISE:
        # It is computed even if nothing uses it: on a call where it raises, the guards miss.
        current_trace().guards.bind(host.term, host.label)
    return TracedScalar.from_host(host)
