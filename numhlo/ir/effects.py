"""The primitives that leave XLA for the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numhlo.ir.dtypes import INT32
from numhlo.ir.graph import Primitive, Type
from numhlo.ir.primitives import require

# By run: the results of callbacks that a derivative will need again. The launch drops its entry when it ends.
LOGS: dict[int, dict[int, Any]] = {}


class Operand(NamedTuple):
    """Stands for an input of a node."""

    position: int


class Draw(NamedTuple):
    """A callback's `function.draw`, if all it does is to call a random generator. A kernel can then draw by itself."""

    cls: type
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    identity: object  # It is equal for draws from one generator.
    generator: Callable[[int], Any]  # of the run with this id


def _callback(error: Type, *args: Type, function: Any, results: tuple[Type, ...], name: str) -> list[Type]:
    require(error == Type((), INT32), "the first operand is the error code")
    return [error, *results]


# `function` maps ndarrays to a tuple of them. The error code passes through it, which also keeps callbacks in order.
callback = Primitive("callback", _callback, effectful=True, calls_python=True)
# A product by BLAS. A factor may be an address. The plan has each one's rows and columns, and whether to transpose it.
host_matmul = Primitive("host_matmul", lambda left, right, plan, *, result: result, late=True)
# The number one, where LLVM cannot see it.
hidden_one = Primitive("hidden_one", lambda *, dtype: Type((), dtype), late=True)
