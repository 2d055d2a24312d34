"""Primitives that return their inputs unchanged, and mean something only to derivatives or to XLA's scheduler."""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from numhlo import thresholds
from numhlo.ir.graph import Primitive, Type, Value

STATUS_SIZE = 2  # the error code and its detail

# How many derivatives will certainly be taken of the code that is being traced.
derivatives_around = ContextVar("derivatives_around", default=0)


class Versions(NamedTuple):
    """A trace's note on what a loop does to the caller's arrays. Each is known by its parameter of the graph."""

    before: Mapping[Value, Value]  # what the written ones hold as it begins
    carried: Mapping[Value, Value]  # the parameter of the body for each one that it writes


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


def is_sorted_by_counting(shape: tuple[int, ...], axis: int) -> bool:
    """Whether a kernel sorts quicker by itself. That spares a call, but takes quadratic time."""
    return math.prod(shape) <= thresholds.NATIVE_SORT or shape[axis] <= thresholds.NATIVE_SORT // 4
