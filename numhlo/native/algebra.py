"""Factors and solves small matrices with loops in the graph, where a call of LAPACK would cost more than the work."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from numhlo.ir import Node, Type, Value, linalg, matrices, ops
from numhlo.ir.dtypes import BOOL, INT32
from numhlo.native.costs import is_small_algebra
from numhlo.passes.rewriting import rule


def _for_each_matrix(function: Callable[..., Sequence[Value]], inputs: Sequence[Value], node: Node) -> Sequence[Value]:
    rank = inputs[0].ndim - 2
    if not rank:
        return function(*inputs)
    count = math.prod(inputs[0].shape[:rank])
    stacks = [ops.reshape(x, (count, *x.shape[rank:])) for x in inputs]

    def step(at: Value, *results: Value) -> list[Value]:
        found = function(*(_line(x, 0, at) for x in stacks))
        return [_with_line(whole, 0, at, part) for whole, part in zip(results, found, strict=True)]

    blanks = [ops.zeros(Type((count, *x.shape[rank:]), x.dtype)) for x in node.outputs]
    return [ops.reshape(x, y.shape) for x, y in zip(ops.repeat(count, blanks, step), node.outputs, strict=True)]


def _starts(x: Value, axis: int, at: Value) -> list[ops.Index]:
    return [at if each == axis else 0 for each in range(x.ndim)]


def _line(x: Value, axis: int, at: Value) -> Value:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return ops.reshape(ops.dynamic_slice(x, _starts(x, axis, at), (*before, 1, *after)), (*before, *after))


def _with_line(x: Value, axis: int, at: Value, line: Value) -> Value:
    return ops.update_slice(x, ops.reshape(line, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), _starts(x, axis, at))


def _outer(column: Value, row: Value) -> Value:
    shape = (column.size, row.size)
    return ops.broadcast(column, shape, [0]) * ops.broadcast(row, shape, [1])


def _lu(a: Value) -> Sequence[Value]:
    rows, places = a.shape[0], ops.iota(a.shape[:1])

    def step(k: Value, a: Value, pivots: Value) -> list[Value]:
        column = _line(a, 1, k)
        parts = [ops.real(column), ops.imag(column)] if a.dtype.kind == "c" else [column]
        sizes = functools.reduce(ops.add, map(ops.abs_, parts))  # LAPACK's measure of a complex number
        sizes = ops.select((places >= k) & ~ops.is_nan(sizes), sizes, -1)
        is_largest = ops.eq(sizes, ops.reduce(sizes, "max", [0])) & (places >= k)
        best = ops.reduce(ops.select(is_largest, places, rows - 1), "min", [0])
        row = _line(a, 0, best)
        a = _with_line(_with_line(a, 0, best, _line(a, 0, k)), 0, k, row)
        column, pivot = _line(a, 1, k), _line(row, 0, k)
        column = ops.select((places > k) & ops.ne(pivot, 0), column * (1 / pivot), column)
        a = _with_line(a, 1, k, column)
        a = ops.select((ops.iota(a.shape, 0) > k) & (ops.iota(a.shape, 1) > k), a - _outer(column, row), a)
        return [a, _with_line(pivots, 0, k, ops.convert(best, INT32))]

    return ops.repeat(min(a.shape), [a, ops.zeros(Type((min(a.shape),), INT32))], step)


def _cholesky(a: Value) -> Sequence[Value]:
    def step(k: Value, a: Value, failed: Value) -> list[Value]:
        column = _line(a, 1, k)
        square = ops.real(_line(column, 0, k))
        root = ops.convert(ops.sqrt(square), a.dtype)
        column = ops.select(ops.eq(ops.iota(column.shape), k), root, column / root)
        a = _with_line(a, 1, k, column)
        is_left = (ops.iota(a.shape, 0) > k) & (ops.iota(a.shape, 1) > k)
        return [ops.select(is_left, a - _outer(column, ops.conj(column)), a), failed | (square <= 0)]

    return ops.repeat(a.shape[0], [a, ops.zeros(Type((), BOOL))], step)


def _substituted(a: Value, b: Value, lower: bool, transpose: bool, unit: bool) -> list[Value]:
    a, lower, size = matrices.transposed(a) if transpose else a, lower != transpose, a.shape[0]

    def step(trip: Value, x: Value) -> list[Value]:
        k = trip if lower else size - 1 - trip
        column, row = _line(a, 1, k), _line(x, 0, k)
        row = row if unit else row / _line(column, 0, k)
        x = _with_line(x, 0, k, row)
        return [ops.select(ops.iota(x.shape, 0) > k if lower else ops.iota(x.shape, 0) < k, x - _outer(column, row), x)]

    return list(ops.repeat(size, [b], step))


@rule(linalg.SOLVE, cascades=True)
def solve(node: Node) -> Value | None:
    _, b, factors, order = node.inputs
    return linalg.lu_solve(factors, order, b, node.params["transpose"]) if is_small_algebra(node) else None


@rule(linalg.LU, linalg.CHOLESKY, linalg.TRIANGULAR_SOLVE, cascades=True)
def by_loops(node: Node) -> Sequence[Value] | None:
    if not is_small_algebra(node):
        return None
    if not node.output.size:
        return [ops.zeros(output.type) for output in node.outputs]
    function = {linalg.LU: _lu, linalg.CHOLESKY: _cholesky}.get(node.op) or functools.partial(
        _substituted, **node.params
    )
    return _for_each_matrix(function, node.inputs, node)


RULES = [solve, by_loops]
