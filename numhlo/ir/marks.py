"""Primitives that return their inputs unchanged, and mean something only to derivatives or to XLA's scheduler."""

from contextvars import ContextVar
from typing import Any

from numhlo.ir.graph import Primitive, Type

STATUS_SIZE = 2  # the error code and its detail

# How many derivatives will certainly be taken of the code that is being traced.
derivatives_around = ContextVar("derivatives_around", default=0)


def _leading(*inputs: Type, count: int, **_: Any) -> list[Type]:
    return list(inputs[:count])


# Its results are stored, and not computed again from its inputs by each of their users.
barrier = Primitive("barrier", lambda *inputs: list(inputs))

# The inputs are a function's `count` results, its `arity` arguments, and whatever else the results depend on. The
# region maps the status and the arguments' tangents to the status and the results' tangents...
custom_jvp = Primitive("custom_jvp", _leading, runs_regions=False)
# ...or the status and the results' cotangents to the status and the arguments' cotangents.
custom_vjp = Primitive("custom_vjp", _leading, runs_regions=False)
CUSTOM = (custom_jvp, custom_vjp)

# The region computes the inputs a second time. Reverse mode runs and differentiates that copy.
checkpoint = Primitive("checkpoint", _leading, runs_regions=False)
# The inputs are `count` results and then some operands, from which `function` computes the same results on ndarrays.
# A kernel calls it, and drops the portable form.
alternative = Primitive("alternative", _leading)
