"""A custom call that has NumPy's BLAS multiply XLA's buffers, or the caller's ndarrays where they lie."""

import numpy as np

from numhlo.runtime.custom_calls import in_python
from numhlo.runtime.custom_calls.in_python import Buffer
from numhlo.runtime.memory import Memory

TARGET = "numhlo_blas_matmul"
_DTYPES = {5: "i8", 11: "f4", 12: "f8", 15: "c8", 18: "c16"}  # by XLA's codes


def _array(buffer: Buffer) -> np.ndarray:
    dtype = np.dtype(_DTYPES[buffer.dtype])
    return Memory(None, buffer.data, tuple(buffer.dims[: buffer.rank]), dtype).array(dtype)


def _multiply(operands: list[Buffer], output: Buffer) -> None:
    *factors, plan = map(_array, operands)
    result = _array(output)
    for side, (rows, columns, is_transposed) in enumerate(plan.tolist()):
        if not factors[side].ndim:
            factors[side] = Memory(None, int(factors[side]), (rows, columns), result.dtype).array(result.dtype)
        factors[side] = factors[side].T if is_transposed else factors[side]
    with np.errstate(all="ignore"):
        np.matmul(factors[0], factors[1], out=result)


def register() -> None:
    in_python.register(TARGET, _multiply)
