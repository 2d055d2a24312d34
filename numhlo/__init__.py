"""Compile and differentiate ordinary NumPy code with XLA."""

from numhlo.api.array import Array
from numhlo.api.compiled import compile
from numhlo.api.derivatives import grad, value_and_grad
from numhlo.api.host_call import host_call
from numhlo.api.transfer import to_device, to_numpy, wait
from numhlo.errors import DonatedArrayError, FallbackWarning, NumhloError, TraceError
from numhlo.runtime.devices import devices, set_default_device
from numhlo.tracer.values import TracedArray, TracedScalar

__all__ = [
    "Array",
    "DonatedArrayError",
    "FallbackWarning",
    "NumhloError",
    "TraceError",
    "TracedArray",
    "TracedScalar",
    "compile",
    "devices",
    "grad",
    "host_call",
    "set_default_device",
    "to_device",
    "to_numpy",
    "value_and_grad",
    "wait",
]
