"""How the functions of `scipy.linalg` take their operands. Unlike NumPy's, they work in the operands' precision."""

from typing import Any

import numpy as np

from numhlo.ir import Value, linalg, matrices, ops
from numhlo.ir.dtypes import FLOAT64
from numhlo.tracer.state import check, refusal
from numhlo.tracer.values import as_array


def require_finite(x: Value, check_finite: Any) -> None:
    if check_finite and x.dtype.kind in "fc":
        check(~matrices.is_finite(x), ValueError, "array must not contain infs or NaNs")


def operands(check_finite: Any, *given: Any) -> list[Value]:
    """The operands in their common dtype."""
    values = [as_array(x).value for x in given]
    dtypes = [FLOAT64 if x.dtype.kind in "iu" and x.dtype.itemsize >= 4 else x.dtype for x in values]
    for x, dtype in zip(values, dtypes, strict=True):
        if dtype not in linalg.LAPACK_DTYPES or not x.size:  # versions of SciPy differ over these
            raise refusal(f"`scipy.linalg` is not supported on {x.type}.", "Use `np.linalg`.")
        require_finite(x, check_finite)
    return [ops.convert(x, np.result_type(*dtypes)) for x in values]


def matrix_operands(check_finite: Any, *given: Any, square: bool = True) -> list[Value]:
    """As `operands`, where the first holds matrices."""
    a, *rest = operands(check_finite, *given)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ValueError("the operand does not hold the matrices that this needs")
    return [a, *rest]
