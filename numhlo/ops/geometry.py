"""From the arguments that describe a sliding window to its placements."""

import operator
from typing import Any

import numpy as np

from numhlo.ir import Shape
from numhlo.ir.windows import Sliding
from numhlo.tracer.values import concrete


def integer(value: Any, name: str, least: int) -> int:
    value = concrete(value, f"The `{name}`")
    if not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be made of integers, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def _entries(value: Any, name: str, count: int) -> list[Any]:
    value = concrete(value, f"The `{name}`")
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, (tuple, list)):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} needs {count} {'entry' if count == 1 else 'entries'}, but it is {value}")
    return list(value)


def per_axis(value: Any, name: str, rank: int, least: int = 1) -> Shape:
    return tuple(integer(entry, name, least) for entry in _entries(value, name, rank))


def _padding(padding: Any, sliding: Sliding, for_same: list[int]) -> list[Shape]:
    """(low, high) for each axis. `for_same` is how much "same" adds to each."""
    if not isinstance(padding, str):
        return [per_axis(entry, "padding", 2, 0) for entry in _entries(padding, "padding", len(sliding.window))]
    if padding not in ("same", "valid"):
        raise ValueError(f'padding must be "same", "valid" or integers, not {padding!r}')
    totals = [max(total, 0) if padding == "same" else 0 for total in for_same]
    return [(total // 2, total - total // 2) for total in totals]


def _unplaced(window: Shape, stride: Any, dilation: Any) -> Sliding:
    if 0 in window:
        raise ValueError(f"the window {window} is empty")
    rank = len(window)
    return Sliding((), window, (), per_axis(stride, "stride", rank), per_axis(dilation, "dilation", rank), ())


def slide_over(sizes: Shape, window: Shape, stride: Any, padding: Any, dilation: Any) -> Sliding:
    """All placements that fit an array of these sizes."""
    sliding = _unplaced(window, stride, dilation)
    axes = list(zip(sizes, sliding.spans, sliding.stride, strict=True))
    pairs = _padding(padding, sliding, [span - (size - 1) % step - 1 for size, span, step in axes])
    padded = tuple(size + sum(pair) for size, pair in zip(sizes, pairs, strict=True))
    placements = tuple((size - span) // step + 1 for size, (_, span, step) in zip(padded, axes, strict=True))
    if any(count < 1 and (size or width > 1) for count, size, width in zip(placements, sizes, window, strict=True)):
        raise ValueError(f"the window spans {sliding.spans}, but the input is only {padded} with its padding")
    return sliding._replace(sizes=sizes, placements=placements, low=tuple(low for low, _ in pairs))


def slide_back(placements: Shape, window: Shape, stride: Any, padding: Any, dilation: Any, extra: Any) -> Sliding:
    """The smallest array that has these placements, with `extra` more elements."""
    sliding = _unplaced(window, stride, dilation)._replace(placements=placements)
    surplus = [span - step for span, step in zip(sliding.spans, sliding.stride, strict=True)]
    pairs, extra = _padding(padding, sliding, surplus), per_axis(extra, "output_padding", len(window), 0)
    if any(n >= max(step, gap) for n, step, gap in zip(extra, sliding.stride, sliding.dilation, strict=True)):
        raise ValueError(f"output_padding {extra} must be smaller than the stride or the dilation")
    if isinstance(padding, str) and padding == "same":
        sizes = tuple(count * step + n for count, step, n in zip(placements, sliding.stride, extra, strict=True))
    else:
        sizes = tuple(reach - sum(pair) + n for reach, pair, n in zip(sliding.reach, pairs, extra, strict=True))
    if min(sizes) < 1:
        raise ValueError(f"the padding leaves no output: its sizes would be {sizes}")
    return sliding._replace(sizes=sizes, low=tuple(low for low, _ in pairs))
