"""`scipy.ndimage.map_coordinates`, with no spline."""

import itertools
from typing import Any

import numpy as np
import scipy.ndimage

from numhlo.libraries._calling import known, replaces


@replaces(scipy.ndimage.map_coordinates)
def _map_coordinates(
    input: Any, coordinates: Any, *, order: Any = 3, mode: Any = "constant", cval: Any = 0.0, prefilter: Any = True
) -> Any:
    image, points, order = np.asarray(input), np.asarray(coordinates, float), known(order, "The order of a spline")
    if (
        order > 1
        or mode not in ("constant", "nearest")
        or image.dtype.kind != "f"
        or points.ndim < 2
        or len(points) != image.ndim
    ):
        return NotImplemented
    cells, fractions, inside = [], [], True
    for axis, size in tuple(enumerate(image.shape)):
        inside = inside & (points[axis] >= 0) & (points[axis] <= size - 1)
        x = np.where(points[axis] >= 0, np.where(points[axis] <= size - 1, points[axis], size - 1), 0)
        cells.append(at := np.minimum(np.floor(x if order else x + 0.5).astype(int), max(size - 1 - order, 0)))
        fractions.append(x - at)
    total = 0 if order else image[tuple(cells)]
    for corner in tuple(itertools.product((0, 1), repeat=image.ndim)) if order else ():
        term = image[
            tuple(np.minimum(at + side, size - 1) for at, side, size in zip(cells, corner, image.shape, strict=True))
        ]
        for side, fraction in zip(corner, fractions, strict=True):
            term = term * (fraction if side else 1 - fraction)
        total = total + term
    return np.where(inside | (mode == "nearest"), total, cval).astype(image.dtype)
