"""Lowering of linear algebra: LAPACK on a CPU, cuSOLVER on a GPU, and elsewhere StableHLO's own operations."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo.errors import TraceError
from numhlo.ir import Node, Type, Value, linalg, matrices, ops
from numhlo.ir.dtypes import INT32
from numhlo.lowering import shardy
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import lapack_target, mlir, plugins, stablehlo

_GPU_PREFIXES: dict[str | None, str] = {"cuda": "cu", "rocm": "hip"}
_JACOBI_LIMIT = 32  # cuSOLVER decomposes a whole stack of matrices at once only up to this size


def _on_gpu(lowerer: Lowerer) -> bool:
    return lowerer.target.library in _GPU_PREFIXES


def _has_routines(lowerer: Lowerer) -> bool:
    return lowerer.target.library == "cpu" or _on_gpu(lowerer)


def _layout(rank: int, stack: int) -> Any:
    """Matrices are stored by columns."""
    inner = list(range(stack, rank))
    return mlir.DenseIntElementsAttr.get(
        np.array(inner + list(range(min(stack, rank)))[::-1], np.int64), type=mlir.IndexType.get()
    )


def _target(lowerer: Lowerer, node: Node, routine: str) -> str:
    library = lowerer.target.library
    if library in _GPU_PREFIXES:
        return _GPU_PREFIXES[library] + (routine if routine.startswith("hybrid") else f"solver_{routine}_ffi")
    if library not in ("cpu", None):
        cause = f"The `{node.op.name}` decomposition needs LAPACK or cuSOLVER, and this device has neither."
        raise TraceError(cause, 'Compile this function with `device="cpu"`.', (node.location,))
    return lapack_target(routine, node.inputs[0].dtype)


def _option(value: bool | int | str) -> Any:
    """LAPACK's letters are bytes, as small numbers are."""
    if isinstance(value, bool):
        return mlir.BoolAttr.get(value)
    if isinstance(value, str) and len(value) > 1:
        return mlir.StringAttr.get(value)
    return mlir.IntegerAttr.get(mlir.IntegerType.get_unsigned(8), ord(value) if isinstance(value, str) else value)


def _routine(
    lowerer: Lowerer, node: Node, routine: str, inputs: Sequence[Any], results: Sequence[Type], **options: Any
) -> list[Any]:
    """Repeat a routine. If its first result has the type of the operand that it works in, they share a buffer."""
    stack, overwritten = node.inputs[0].ndim - 2, int(routine == "trsm")
    aliases = []
    if lowerer.type(results[0]) == inputs[overwritten].type:
        place = [0] if len(results) > 1 else []
        aliases.append(stablehlo.OutputOperandAlias.get(place, overwritten, []))
    call = stablehlo.CustomCallOp(
        [lowerer.type(type) for type in results],
        list(inputs),
        call_target_name=_target(lowerer, node, routine),
        backend_config=mlir.DictAttr.get({name: _option(value) for name, value in options.items()}),
        api_version=mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), 4),
        operand_layouts=mlir.ArrayAttr.get([_layout(x.type.rank, stack) for x in inputs]),
        result_layouts=mlir.ArrayAttr.get([_layout(len(type.shape), stack) for type in results]),
        output_operand_aliases=mlir.ArrayAttr.get(aliases),
    )
    if lowerer.target.partitioning and stack and all(type.shape for type in results):
        shardy.mark_stacked(call, stack)
    return list(call.results)


def _decompose(lowerer: Lowerer, node: Node, routine: str, a: Any, results: Sequence[Type], **options: Any) -> Any:
    """The results of a routine that reports a status, then whether it failed."""
    status = Type(node.inputs[0].shape[:-2], INT32)
    *values, code = _routine(lowerer, node, routine, [a], [*results, status], **options)
    return [*values, *lowerer.expand(node, lambda code: ops.ne(code, 0), [status], code)]


@lowers(linalg.CHOLESKY)
def _cholesky(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix = node.inputs[0].type
    if _has_routines(lowerer):
        options: dict[str, Any] = {"lower": True} if _on_gpu(lowerer) else {"uplo": "L"}
        factor, stopped = _decompose(lowerer, node, "potrf", a, [matrix], **options)
        if _on_gpu(lowerer):
            return [factor, stopped]
        return lowerer.expand(node, _past_a_nan, [matrix, node.outputs[1].type], factor, stopped)

    def failed(given: Value, factor: Value) -> Value:
        broken = ops.reduce(~(ops.real(matrices.diagonal(factor)) > 0), "max", [factor.ndim - 2])
        return broken & matrices.all_finite(matrices.triangle(given, lower=True))

    factor = stablehlo.cholesky(a, lower=True)
    return [factor, *lowerer.expand(node, failed, [matrix, matrix], a, factor)]


def _past_a_nan(factor: Value, stopped: Value) -> Sequence[Value]:
    """From 0.12.2 on, jaxlib also stops at a pivot that is NaN. NumPy goes on, and gets NaN from that column on."""
    pivots, stack = ops.real(matrices.diagonal(factor)), range(factor.ndim - 2)
    places, size = ops.iota(pivots.shape, len(stack)), pivots.shape[-1]

    def first(mask: Value) -> Value:
        return ops.reduce(ops.select(mask, places, size), "min", [len(stack)])

    nan, bad = first(ops.ne(pivots, pivots)), first(pivots <= 0)
    is_spoiled = ops.iota(factor.shape, factor.ndim - 1) >= ops.broadcast(nan, factor.shape, stack)
    return ops.select(is_spoiled, np.nan, factor), stopped & (bad <= nan)


def _eliminate(a: Value) -> Sequence[Value]:
    """LU with partial pivoting, one column per trip."""
    *stack, height, width = a.shape
    rows, columns = ops.iota(a.shape, len(stack)), ops.iota(a.shape, len(stack) + 1)
    origin, positions = [0] * len(stack), ops.iota(a.shape[:-1], len(stack))

    def column_of(a: Value, k: Value) -> Value:
        return ops.reshape(ops.dynamic_slice(a, [*origin, 0, k], (*stack, height, 1)), positions.shape)

    def step(k: Value, a: Value, pivots: Value) -> list[Value]:
        column = column_of(a, k)
        size = ops.select(positions >= k, ops.abs_(ops.real(column)) + ops.abs_(ops.imag(column)), -1)
        largest = ops.eq(size, matrices.per_matrix(ops.reduce(size, "max", [len(stack)]), size)) | ops.is_nan(size)
        best = ops.reduce(ops.select(largest, positions, height - 1), "min", [len(stack)])
        other = matrices.per_matrix(best, positions)
        order = ops.select(ops.eq(positions, k), other, ops.select(ops.eq(positions, other), k, positions))
        a = matrices.take_rows(a, order)
        row = ops.dynamic_slice(a, [*origin, k, 0], (*stack, 1, width))
        pivot = ops.broadcast_to(ops.dynamic_slice(row, [*origin, 0, k], (*stack, 1, 1)), a.shape)
        ratios = matrices.per_row(column_of(a, k), a) / ops.select(ops.eq(pivot, 0), 1, pivot)
        reduced = ops.select(ops.eq(columns, k), ratios, a - ratios * ops.broadcast_to(row, a.shape))
        pivots = ops.update_slice(pivots, ops.reshape(ops.convert(best, INT32), (*stack, 1)), [*origin, k])
        return [ops.select((rows > k) & (columns >= k), reduced, a), pivots]

    count = min(height, width)
    return ops.repeat(count, [a, ops.full((*stack, count), 0, INT32)], step)


@lowers(linalg.LU)
def _lu(lowerer: Lowerer, node: Node, a: Any) -> Any:
    types = [output.type for output in node.outputs]
    if not _has_routines(lowerer):
        return lowerer.expand(node, _eliminate, types[:1], a)
    factors, pivots, _ = _decompose(lowerer, node, "getrf", a, types)
    return [factors, *lowerer.expand(node, lambda pivots: pivots - 1, types[1:], pivots)]


@lowers(linalg.QR)
def _qr(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix = node.inputs[0].type
    types: Any = linalg.QR.infer(matrix, mode="raw")
    reflectors, scales = _routine(lowerer, node, "geqrf", [a], types)
    if node.params["mode"] == "raw":
        return [reflectors, scales]
    q, r = node.outputs

    def split(packed: Value) -> list[Value]:
        return [
            matrices.corner(packed, *q.shape[-2:]),
            matrices.triangle(matrices.corner(packed, *r.shape[-2:]), False),
        ]

    reflectors, upper = lowerer.expand(node, split, [matrix], reflectors)
    routine = "ungqr" if matrix.dtype.kind == "c" and not _on_gpu(lowerer) else "orgqr"
    return [*_routine(lowerer, node, routine, [reflectors, scales], [q.type]), upper]


def _svd_of_small_stack(lowerer: Lowerer, node: Node, a: Any) -> Any:
    """This routine gives complete bases, and V in place of its adjoint."""
    matrix = node.inputs[0].type
    types: Any = linalg.SVD.infer(matrix, mode="complete")
    *factors, failed = _decompose(lowerer, node, "gesvdj", a, [matrix, *types[:3]], full_matrices=True, compute_uv=True)

    def cut(values: Value, left: Value, right: Value) -> list[Value]:
        pairs = zip((left, matrices.adjoint(right)), node.outputs[1:-1], strict=False)
        return [values, *(matrices.corner(basis, *output.shape[-2:]) for basis, output in pairs)]

    return [*lowerer.expand(node, cut, types[:3], *factors[1:]), failed]


def _svd_on_gpu(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix, mode = node.inputs[0].type, node.params["mode"]
    *stack, rows, columns = matrix.shape
    if math.prod(stack) > 1 and max(rows, columns) <= _JACOBI_LIMIT:
        return _svd_of_small_stack(lowerer, node, a)
    if rows < columns:  # the routine takes only tall matrices
        (a,) = lowerer.expand(node, matrices.transposed, [matrix], a)
        matrix = Type((*stack, columns, rows), matrix.dtype)
    types: Any = linalg.SVD.infer(matrix, mode=mode)
    bases = [Type((), matrix.dtype)] * 2 if mode == "values" else types[1:3]
    options = {"full_matrices": mode == "complete", "compute_uv": mode != "values", "transposed": False}
    _, values, left, right, failed = _decompose(lowerer, node, "gesvd", a, [matrix, types[0], *bases], **options)
    if mode == "values":
        return [values, failed]
    if rows < columns:
        right, left = lowerer.expand(node, lambda *both: list(map(matrices.transposed, both)), bases, left, right)
    return [values, left, right, failed]


@lowers(linalg.SVD)
def _svd(lowerer: Lowerer, node: Node, a: Any) -> Any:
    if _on_gpu(lowerer):
        return _svd_on_gpu(lowerer, node, a)
    matrix, mode = node.inputs[0].type, node.params["mode"]
    types: Any = linalg.SVD.infer(matrix, mode="reduced" if mode == "values" else mode)
    letter = {"values": "N", "reduced": "S", "complete": "A"}[mode]
    _, values, left, right, failed = _decompose(lowerer, node, "gesdd", a, [matrix, *types[:3]], mode=letter)
    return [values, failed] if mode == "values" else [values, left, right, failed]


@lowers(linalg.EIGH)
def _eigh(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix, wanted = node.inputs[0].type, node.params["vectors"]
    options: dict[str, Any]
    if _on_gpu(lowerer):
        routine, options = "syevd", {"lower": bool(node.params["lower"]), "algorithm": 0}
    else:
        routine = "heevd" if matrix.dtype.kind == "c" else "syevd"
        options = {"mode": "V" if wanted else "N", "uplo": "L" if node.params["lower"] else "U"}
    vectors, values, failed = _decompose(lowerer, node, routine, a, [matrix, node.output.type], **options)
    return [values, *[vectors] * wanted, failed]


@lowers(linalg.EIG)
def _eig(lowerer: Lowerer, node: Node, a: Any) -> Any:
    matrix, wanted = node.inputs[0].type, node.params["vectors"]
    parts = [Type(matrix.shape[:-1], matrix.dtype)] * (1 if matrix.dtype.kind == "c" else 2)
    types = [*parts, *[Type(matrix.shape, node.output.dtype)] * 2]
    options: dict[str, Any]
    if _on_gpu(lowerer):
        plugins.prepare_gpu_eig()
        routine = "hybrid_eig_comp" if matrix.dtype.kind == "c" else "hybrid_eig_real"
        options = {"magma": "off", "left": False, "right": bool(wanted)}
    else:
        routine, options = "geev", {"compute_left": "N", "compute_right": "V" if wanted else "N"}
    *values, _, vectors, failed = _decompose(lowerer, node, routine, a, types, **options)
    return [functools.reduce(stablehlo.complex, values), *[vectors] * wanted, failed]


@lowers(linalg.TRIANGULAR_SOLVE)
def _triangular_solve(lowerer: Lowerer, node: Node, a: Any, b: Any) -> Any:
    lower, transpose, unit = (node.params[key] for key in ("lower", "transpose", "unit"))
    if lowerer.target.library != "cpu":
        how = stablehlo.TransposeAttr.get("TRANSPOSE" if transpose else "NO_TRANSPOSE")
        return stablehlo.triangular_solve(a, b, True, lower, unit, how)
    letters = {"uplo": "L" if lower else "U", "trans_x": "T" if transpose else "N", "diag": "U" if unit else "N"}
    return _routine(lowerer, node, "trsm", [a, b], [node.output.type], side="L", **letters)


@lowers(linalg.SOLVE)
def _solve(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    def substitute(a: Value, b: Value, factors: Value, order: Value) -> Value:
        return linalg.lu_solve(factors, order, b, node.params["transpose"])

    return lowerer.expand(node, substitute, [x.type for x in node.inputs], *inputs)


lowers(linalg.PSEUDOINVERSE)(lambda lowerer, node, a, inverse: inverse)
lowers(linalg.SURROGATE)(lambda lowerer, node, value, formula: value)
