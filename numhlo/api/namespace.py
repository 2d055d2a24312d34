"""What compiled code makes of `Array`'s own methods, and of the array API standard's attributes."""

import functools
from types import ModuleType
from typing import Any

import numpy as np

from numhlo.arrays.array import Array
from numhlo.program.tracing import StorageInput
from numhlo.staging.context import current_staging
from numhlo.staging.language import calls
from numhlo.staging.values.objects import models, run_now
from numhlo.tracer.operators import METHODS, NumpyOperators


@models(np.ndarray.__array_namespace__, np.generic.__array_namespace__)
def _namespace(array: Any, /, *, api_version: str | None = None) -> ModuleType:
    """As in the plain function: ours once an `Array` is among the inputs, and otherwise NumPy."""
    if any(isinstance(cell.origin, StorageInput) for cell in current_staging().outside.cells):
        return run_now(NumpyOperators.__array_namespace__, array, api_version=api_version)
    return run_now(np.empty(0).__array_namespace__, api_version=api_version)


@models(np.ndarray.device)
def _device(array: object) -> object:
    outside = current_staging().outside
    for cell in outside.cells:
        if isinstance(cell.origin, StorageInput):
            return outside.captured(cell.origin.device, "device")
    return "cpu"


models(np.ndarray.to_device)(lambda array, device, /, *, stream=None: array)  # a program runs on one device
for _name in METHODS:  # a method that was looked up outside the compiled code
    models(getattr(Array, _name))(functools.partial(calls.call, getattr(np.ndarray, _name)))
