"""How the functions read and check the arguments that many of them share."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numhlo.tracer.state import check
from numhlo.tracer.values import as_array, as_shape, concrete

NO_VALUE: Any = np._NoValue  # type: ignore[attr-defined]  # an argument left out, where None has a meaning


def as_axis(axis: Any, rank: int) -> int:
    return normalize_axis_index(concrete(axis, "An axis"), rank)


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis or several; None stands for all."""
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(as_shape(axis), rank)


def raise_if(failed: Any, error: type[Exception], message: str) -> None:
    """`check`, for a traced array or scalar."""
    check(as_array(failed).filled(False), error, message)


def require_cpu(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f"Device not understood: {device}")
