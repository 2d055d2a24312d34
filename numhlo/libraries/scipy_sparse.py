"""`scipy.sparse`. A matrix that compiled code makes is a list of entries, in which a place may come more than once."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from numhlo.api.transforming.equations import derivative_order
from numhlo.libraries._calling import at_compile_time, known, replaces
from numhlo.staging.arena.methods import run
from numhlo.staging.context import current_staging
from numhlo.staging.language import calls
from numhlo.staging.values.objects import BoundCall, Reason, Unsupported, own_model, run_now, type_of
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.stand_ins import INTERCEPTORS, StandIn
from numhlo.staging.values.structure import Composite, Realiser, Staged
from numhlo.tracer.guards import EQUALS
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import Term, applied

FORMATS = ("csr", "csc", "coo", "dia")
CLASSES = {
    (form, is_matrix): getattr(scipy.sparse, f"{form}_{'matrix' if is_matrix else 'array'}")
    for form in FORMATS
    for is_matrix in (False, True)
}


class Pattern(NamedTuple):
    format: str
    is_matrix: bool
    shape: tuple[int, int]
    storage: str = "entries"  # or the format whose own arrays the parts are
    drops_zeros: bool = False  # SciPy's would hold no zero.


class Sparse(StandIn):
    """As entries, `major` has the rows and `minor` the columns. If compressed, they are `indptr` and `indices`."""

    FIELDS = ("values", "major", "minor")
    tag: Pattern
    values: Any
    major: Any
    minor: Any

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        cls: type = CLASSES[self.tag[:2]]
        return cls

    @classmethod
    def realiser(cls, tag: Pattern) -> Realiser:  # type: ignore[override]
        return functools.partial(real, tag)

    @property
    def shape(self) -> Any:
        return self.tag.shape

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return 2

    @property
    def format(self) -> str:
        return self.tag.format

    @property
    def T(self) -> Any:
        return self.transpose()

    def dynamic_attribute(self, name: str) -> Staged:
        if name in (f"to{form}" for form in FORMATS):
            return BoundCall.of(current_staging().outside.fixed(Sparse.asformat), self, name[2:])
        names = ("data", "row", "col") if self.tag.storage == "coo" else ("data", "indptr", "indices")
        if self.tag.storage == "entries":
            return NotImplemented
        return self.parts[names.index(name)] if name in names else len(self.values) if name == "nnz" else NotImplemented

    def entries(self) -> tuple[Any, Any, Any]:
        if self.tag.storage in ("entries", "coo"):
            return self.values, self.major, self.minor
        starts = np.zeros(len(self.values) + 1, int)
        np.add.at(starts, self.major[1:-1], 1)
        lines = np.cumsum(starts)[:-1]
        return (self.values, lines, self.minor) if self.tag.storage == "csr" else (self.values, self.minor, lines)

    def _with(self, values: Any) -> Sparse:
        return Sparse(self.tag, values, self.major.copy(), self.minor.copy())

    def transpose(self) -> Any:
        flipped = {"csr": "csc", "csc": "csr"}
        tag = _pattern(
            flipped.get(self.format, self.format),
            self.tag.is_matrix,
            self.shape[::-1],
            flipped.get(self.tag.storage, self.tag.storage),
            self.tag.drops_zeros,
        )
        return Sparse(
            tag, self.values, *((self.major, self.minor) if self.tag.storage in flipped else (self.minor, self.major))
        )

    def asformat(self, format: Any) -> Any:
        if format is None or format == self.format:
            return self
        _require(_adds_exactly(self.dtype) or self.format != "coo", "asformat")
        values, rows, columns = self.entries()
        return Sparse(
            _pattern(format, self.tag.is_matrix, self.shape, "entries", self.tag.drops_zeros or self.format == "dia"),
            values.copy(),
            rows,
            columns,
        )

    def copy(self) -> Sparse:
        return self._with(self.values.copy())

    def astype(self, dtype: Any) -> Sparse:
        _require(np.can_cast(self.dtype, dtype) or self.tag.storage != "entries", "astype")
        return self._with(self.values.astype(dtype))

    def conj(self) -> Sparse:
        return self._with(np.conj(self.values))

    def toarray(self) -> Any:
        values, rows, columns = self.entries()
        dense = np.zeros(self.shape, self.dtype, "F" if self.format == "csc" else "C")
        np.add.at(dense, (rows, columns), values)
        return dense

    def diagonal(self) -> Any:
        values, rows, columns = self.entries()
        found = np.zeros(min(self.shape), self.dtype)
        np.add.at(found, np.where(rows == columns, rows, 0), np.where(rows == columns, values, 0))
        return found

    def sum(self, axis: Any = None) -> Any:
        if axis is None:
            return self.values.sum()
        _require(not self.tag.is_matrix and axis in (-2, -1, 0, 1), "sum")
        matrix = self if axis % 2 else self.transpose()
        return matrix.dot(np.ones(matrix.shape[1], self.values[:0].sum().dtype))

    def dot(self, other: Any) -> Any:
        _require(not scipy.sparse.issparse(other) and np.ndim(other) in (1, 2), "@")
        x = np.asarray(other)
        if len(x) != self.shape[1]:
            raise ValueError(f"matmul: dimension mismatch with signature (n,k={self.shape[1]}),(k={len(x)},m)->(n,m)")
        result = np.zeros((self.shape[0], *x.shape[1:]), np.result_type(self.dtype, x.dtype))
        if self.tag.storage in ("csr", "csc") and not derivative_order() and _runs_in_a_kernel():
            _unchecked(
                _by_rows if self.tag.storage == "csr" else _by_columns, self.values, self.major, self.minor, x, result
            )
        else:
            values, rows, columns = self.entries()
            _unchecked(_by_entries, values, rows, columns, x, result, self.tag.drops_zeros and self.format != "dia")
        return result

    def operate(self, function: Callable[..., Any], *operands: Any) -> Staged:
        if function is operator.neg:
            return run(_scaled, operator.mul, self, -1)
        if len(operands) != 2 or function not in (
            operator.add,
            operator.sub,
            operator.mul,
            operator.truediv,
            operator.matmul,
        ):
            return NotImplemented
        a, b = operands
        is_first, other = a is self, b if a is self else a
        if isinstance(other, StandIn):
            is_sum = isinstance(other, Sparse) and function in (operator.add, operator.sub)
            return run(_sum, a, b, function is operator.sub) if is_sum else NotImplemented
        if calls.call(np.ndim, other) == 0:
            is_scaling = function is operator.mul or (function is operator.truediv and is_first)
            return run(_scaled, function, self, other) if is_scaling else NotImplemented
        if function is operator.matmul or (function is operator.mul and self.tag.is_matrix):
            return run(Sparse.dot, a, b) if is_first else run(_from_the_left, a, b)
        is_dense_sum = function in (operator.add, operator.sub) and not self.tag.is_matrix
        return run(_dense_sum, function, a, b) if is_dense_sum else NotImplemented

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Staged:
        return {np.shape: self.tag.shape, np.ndim: 2}.get(function, NotImplemented)


def real(tag: Pattern, values: np.ndarray, major: np.ndarray, minor: np.ndarray) -> Any:
    if tag.storage in ("csr", "csc"):
        return CLASSES[tag[:2]]((values, minor, major), shape=tag.shape)
    narrow = np.int32 if max(*tag.shape, len(values)) < 2**31 and tag.storage == "entries" else major.dtype
    made = CLASSES["coo", tag.is_matrix](
        (values, (major.astype(narrow, copy=False), minor.astype(narrow, copy=False))), shape=tag.shape
    )
    if tag.drops_zeros and tag.format != "dia":
        made.sum_duplicates()
        made.eliminate_zeros()
    return made.asformat(tag.format)


@own_model
def _pattern(format: Any, is_matrix: bool, shape: Any, storage: str = "entries", drops_zeros: bool = False) -> Any:
    _require(format in FORMATS, f"the format {format!r}")
    rows, columns = map(operator.index, known(calls.call(tuple, shape), "The shape of a sparse matrix"))
    return Pattern(format, is_matrix, (rows, columns), storage, drops_zeros)


@own_model
def _require(holds: bool, what: str) -> None:
    if holds is not True:
        raise refusal(f"This use of `{what}` on a sparse matrix cannot be compiled.", "Do it before the call.")


@own_model
def _runs_in_a_kernel() -> bool:
    staging = current_staging()
    return not staging.mapped_since and not any(hasattr(cell.origin, "device") for cell in staging.outside.cells)


@own_model
def _unchecked(function: Staged, *args: Staged) -> None:
    """The indices of a sparse matrix were checked when it was made."""
    staging = current_staging()
    checks, staging.checks = staging.checks, False
    try:
        calls.call(function, *args)
    finally:
        staging.checks = checks


def _by_rows(values: Any, starts: Any, columns: Any, x: Any, result: Any) -> None:
    for row in range(len(result)):
        total = result[row] * 1
        for k in range(starts[row], starts[row + 1]):
            total = total + values[k] * x[columns[k]]
        result[row] = total


def _by_columns(values: Any, starts: Any, rows: Any, x: Any, result: Any) -> None:
    for column in range(len(x)):
        for k in range(starts[column], starts[column + 1]):
            result[rows[k]] += values[k] * x[column]


def _by_entries(values: Any, rows: Any, columns: Any, x: Any, result: Any, drops_zeros: bool) -> None:
    values, picked = values if x.ndim == 1 else values[:, None], x[columns]
    np.add.at(
        result, rows, values * (np.where((values == 0) & ~np.isfinite(picked), 0, picked) if drops_zeros else picked)
    )


def _from_the_left(x: Any, matrix: Any) -> Any:
    return matrix.transpose().dot(np.asarray(x).T).T


def _scaled(function: Callable[..., Any], matrix: Any, factor: Any) -> Any:
    _require(function is operator.mul or matrix.dtype in (np.float64, np.complex128), "/")
    return matrix._with(matrix.values * (factor if function is operator.mul else 1.0 / factor))


def _dense_sum(function: Callable[..., Any], a: Any, b: Any) -> Any:
    return function(*[x.toarray() if scipy.sparse.issparse(x) else np.asarray(x) for x in (a, b)])


@at_compile_time
def _format_of_sum(a: str, b: str, is_difference: bool) -> str:
    first, second = (scipy.sparse.eye_array(2, format=form) for form in (a, b))
    found: str = (first - second if is_difference else first + second).format
    return found


def _adds_exactly(dtype: Any) -> bool:
    """Whether entries at one place may be added later, in a wider dtype. Bools saturate, and small integers wrap."""
    return dtype.kind in "fc" or (dtype.kind == "i" and dtype.itemsize >= 4)  # type: ignore[no-any-return]


def _sum(a: Any, b: Any, is_difference: bool) -> Any:
    if a.shape != b.shape:
        raise ValueError("inconsistent shapes")
    first, second = a.entries(), b.entries()
    dtype = np.result_type(a.dtype, b.dtype)
    _require(_adds_exactly(dtype), "+")
    values = np.concatenate([first[0].astype(dtype), second[0].astype(dtype) * (-1 if is_difference else 1)])
    tag = _pattern(_format_of_sum(a.format, b.format, is_difference), a.tag.is_matrix, a.shape, "entries", True)
    return Sparse(tag, values, np.concatenate([first[1], second[1]]), np.concatenate([first[2], second[2]]))


def _built(format: str, is_matrix: bool, source: Any, shape: Any = None, dtype: Any = None) -> Any:
    if scipy.sparse.issparse(source) and shape is None:
        made = source.asformat(format)
        made = Sparse(
            _pattern(format, is_matrix, made.shape, made.tag.storage, made.tag.drops_zeros),
            made.values,
            made.major,
            made.minor,
        )
        return made if dtype is None or np.dtype(dtype) == made.dtype else made.astype(dtype)
    if not isinstance(source, tuple) or shape is None or format == "dia" or len(source) != 2 or np.ndim(source[0]) != 1:
        return NotImplemented
    values = np.asarray(source[0], dtype)
    rows, columns = np.asarray(source[1][0]), np.asarray(source[1][1])
    if not values.shape == rows.shape == columns.shape:
        raise ValueError("all index and data arrays must have the same length")
    if np.any((rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])):
        raise ValueError("an index exceeds the matrix's dimensions")
    if format == "coo":
        return Sparse(_pattern(format, is_matrix, shape, "coo"), values, rows, columns)
    _require(_adds_exactly(values.dtype), format)
    return Sparse(_pattern(format, is_matrix, shape), values.copy(), rows.copy(), columns.copy())


def _length(shape: Any, offset: int) -> int:
    return min(shape[0] + offset, shape[1] - offset, *shape)  # type: ignore[no-any-return]


@at_compile_time
def _dtype_of_diagonals(given: Any) -> Any:
    """Some versions of SciPy make floats of integers."""
    with warnings.catch_warnings(action="ignore"):
        return scipy.sparse.diags([np.ones(1, given)], [0]).dtype


def _of_diagonals(
    is_matrix: bool, diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    if np.ndim(offsets) == 0:
        diagonals, offsets = (diagonals,), (offsets,)
    offsets, given = _integers(offsets), [np.atleast_1d(x) for x in diagonals]
    if len(given) != len(offsets) or len(set(offsets)) != len(offsets) or any(x.ndim > 1 for x in given):
        return NotImplemented
    tag = _pattern(
        format or "dia", is_matrix, (len(given[0]) + abs(offsets[0]),) * 2 if shape is None else shape, "entries", True
    )
    counts = [_length(tag.shape, offset) for offset in offsets]
    dtype = dtype or _dtype_of_diagonals(np.result_type(*given))
    if any(count < 0 or 1 < len(x) < count for x, count in zip(given, counts, strict=True)) or not _adds_exactly(
        np.dtype(dtype)
    ):
        return NotImplemented
    values = [np.broadcast_to(x[:count] if len(x) > 1 else x, count) for x, count in zip(given, counts, strict=True)]
    rows = [np.arange(count) + max(-offset, 0) for count, offset in zip(counts, offsets, strict=True)]
    columns = [row + offset for row, offset in zip(rows, offsets, strict=True)]
    return Sparse(tag, np.concatenate(values).astype(dtype), np.concatenate(rows), np.concatenate(columns))


@own_model
def _integers(offsets: Staged) -> Any:
    return tuple(run_now(operator.index, x) for x in known(calls.call(np.asarray, offsets), "The offsets of diagonals"))


@replaces(scipy.sparse.diags_array)
def _diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    return _of_diagonals(False, diagonals, offsets, shape, format, dtype)


@replaces(scipy.sparse.diags)
def _diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None) -> Any:
    return _of_diagonals(True, diagonals, offsets, shape, format, dtype)


@replaces(scipy.sparse.eye_array)
def _eye_array(m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _of_diagonals(False, 1.0, k, (m, m if n is None else n), format, dtype)


@replaces(scipy.sparse.eye)
def _eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _of_diagonals(True, 1.0, k, (m, m if n is None else n), format, dtype)


@replaces(scipy.sparse.identity)
def _identity(n: Any, dtype: Any = float, format: Any = None) -> Any:
    return _of_diagonals(True, 1.0, 0, (n, n), format, dtype)


def _entries_of_diagonals(matrix: Any) -> tuple[np.ndarray, ...]:
    """Unlike `tocoo`, this keeps the zeros, so that their number does not depend on the data."""
    columns = np.broadcast_to(np.arange(matrix.data.shape[1]), matrix.data.shape)
    rows = columns - matrix.offsets[:, None]
    inside = (rows >= 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1])
    return matrix.data[inside], rows[inside], columns[inside]


def _import(form: str, is_matrix: bool, outside: Outside, term: Term, example: Any) -> Staged:
    def part(name: str) -> Any:
        return outside.read(term.attribute(name), getattr(example, name), f"{outside.label(term)}.{name}")

    outside.guards.require(term.attribute("shape"), EQUALS, example.shape)
    if example.ndim != 2 or not example.data.size:
        return Unsupported(Reason(f"`{outside.label(term)}` is a sparse array that is empty or not a matrix.", term))
    if form != "dia":
        names = ("data", "row", "col") if form == "coo" else ("data", "indptr", "indices")
        return Sparse(Pattern(form, is_matrix, example.shape, form), *map(part, names))
    entries: Any = outside.read(
        applied(_entries_of_diagonals, term), _entries_of_diagonals(example), outside.label(term)
    )
    part("data").cell.frozen = "The array of a sparse matrix in the DIA format is written to."
    return Sparse(Pattern(form, is_matrix, example.shape), *entries)


def _constructor(form: str, is_matrix: bool, *args: Staged, **kwargs: Staged) -> Staged:
    is_known = 1 <= len(args) <= 3 and {*kwargs} <= {"shape", "dtype"}
    return run(_built, form, is_matrix, *args, **kwargs) if is_known else NotImplemented


for _key, _cls in CLASSES.items():
    Outside.importers[_cls] = functools.partial(_import, *_key)
    INTERCEPTORS[_cls] = functools.partial(_constructor, *_key)
INTERCEPTORS[scipy.sparse.issparse] = lambda x: (
    isinstance(x, Sparse)
    or (isinstance(x, Composite) and issubclass(type_of(x), scipy.sparse.sparray | scipy.sparse.spmatrix))
)
