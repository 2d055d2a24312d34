"""Makes every axis of every argument elastic from the first call on, and fills its padding with what would show."""

import contextlib
from unittest import mock

import numpy as np

from numhlo import thresholds
from numhlo.arrays import views


def _poisoned(array, bounds):
    made = np.full(bounds, np.nan if array.dtype.kind in "fc" else 101).astype(array.dtype)
    made[tuple(map(slice, array.shape))] = array
    return made


@contextlib.contextmanager
def stretching(exact_sizes=0):
    with (
        mock.patch.multiple(thresholds, EXACT_SIZES=exact_sizes, VARIED_SIZES=1, SMALLEST_BUCKET=8),
        mock.patch.object(views, "padded", _poisoned),
    ):
        yield
