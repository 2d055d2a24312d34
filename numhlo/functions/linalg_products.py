"""The products of `np.linalg`: chains of matrices, and the array API's names for functions of the main namespace."""

import functools
from typing import Any

import numpy as np

from numhlo.functions import products
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import as_array


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    chain = [as_array(x) for x in arrays]
    if len(chain) < 2:
        raise ValueError("a chain needs two arrays or more")
    if len(chain) == 2:
        return products.dot(chain[0], chain[1], out)
    row, column = chain[0].ndim == 1, chain[-1].ndim == 1
    chain[0], chain[-1] = chain[0][None] if row else chain[0], chain[-1][:, None] if column else chain[-1]
    if any(x.ndim != 2 for x in chain):
        raise np.linalg.LinAlgError("a chain is made of matrices")
    sizes = [x.shape[0] for x in chain] + [chain[-1].shape[1]]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that `chain[start:stop]` needs, and where to split it for that."""
        costs = [
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + sizes[start] * sizes[cut] * sizes[stop], cut)
            for cut in range(start + 1, stop)
        ]
        return min(costs, default=(0, stop))

    def product(start: int, stop: int, out: Any = None) -> Any:
        cut = cheapest(start, stop)[1]
        return chain[start] if cut == stop else products.dot(product(start, cut), product(cut, stop), out)

    result = product(0, len(chain), out)
    return result[0, 0] if row and column else result.ravel() if row or column else result


@implements(np.linalg.outer, padded=True)
def outer(x1: Any, x2: Any, /) -> Any:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise ValueError("the operands must be vectors")
    return products.outer(x1, x2)


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    if as_array(x1).shape[axis] != 3 or as_array(x2).shape[axis] != 3:
        raise ValueError("the operands must be vectors of three elements")
    return apply(np.cross, x1, x2, axis=axis)


@implements(np.linalg.diagonal, padded=True)
def diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return apply(np.diagonal, x, offset, -2, -1)


@implements(np.linalg.trace, padded=True)
def trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return apply(np.trace, x, offset, -2, -1, dtype)


@implements(np.linalg.vecdot, padded=True)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return apply(np.vecdot, x1, x2, axis=axis)


implements(np.linalg.matmul, padded=True)(lambda x1, x2, /: products.matmul(x1, x2))
implements(np.linalg.tensordot, padded=True)(lambda x1, x2, /, *, axes=2: products.tensordot(x1, x2, axes))
implements(np.linalg.matrix_transpose, padded=True)(lambda x, /: apply(np.matrix_transpose, x))
