"""The primitives that leave XLA for the host."""

from typing import Any

from numhlo.ir.dtypes import INT32
from numhlo.ir.graph import Primitive, Type
from numhlo.ir.primitives import require

# By run: the results of callbacks that a derivative will need again. The launch drops its entry when it ends.
LOGS: dict[int, dict[int, Any]] = {}


def _callback(error: Type, *args: Type, function: Any, results: tuple[Type, ...], name: str) -> list[Type]:
    require(error == Type((), INT32), "the first operand is the error code")
    return [error, *results]


# `function` maps ndarrays to a tuple of them. The error code passes through it, which also keeps callbacks in order.
callback = Primitive("callback", _callback, effectful=True, calls_python=True)
# A product by BLAS. A factor may be an address. The plan has each one's rows and columns, and whether to transpose it.
host_matmul = Primitive("host_matmul", lambda left, right, plan, *, result: result, late=True)
# A mask's true positions, unchanged. The second operand tells later passes how many there are before the padding.
counted = Primitive("counted", lambda positions, count: positions, late=True)
# The number one, where LLVM cannot see it.
hidden_one = Primitive("hidden_one", lambda *, dtype: Type((), dtype), late=True)
