"""Compile and differentiate ordinary NumPy code with XLA."""

import importlib
import os
from types import ModuleType
from typing import Any

from numhlo import libraries, testing  # noqa: F401
from numhlo.api import handover, switches
from numhlo.api.array import to_device, to_numpy, wait
from numhlo.api.compiled import compile
from numhlo.api.exporting import ExportFileError, export, load
from numhlo.api.host_call import host_call
from numhlo.api.places import places
from numhlo.api.profiling import profile
from numhlo.api.transforming.custom_rules import checkpoint, custom_jvp, custom_vjp, stop_gradient
from numhlo.api.transforming.derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from numhlo.api.transforming.equations import solution_of
from numhlo.api.transforming.vectorising import vmap
from numhlo.arrays.array import Array
from numhlo.errors import DonatedArrayError, FallbackWarning, NumhloError, RecompilationWarning, TraceError
from numhlo.runtime.devices import devices, load_plugin, set_default_device
from numhlo.tracer import operators
from numhlo.tracer.values import TracedArray, TracedScalar

__all__ = [
    "Array",
    "DonatedArrayError",
    "ExportFileError",
    "FallbackWarning",
    "NumhloError",
    "RecompilationWarning",
    "TraceError",
    "TracedArray",
    "TracedScalar",
    "checkpoint",
    "compile",
    "custom_jvp",
    "custom_vjp",
    "devices",
    "export",
    "grad",
    "hessian",
    "host_call",
    "jacobian",
    "jvp",
    "load",
    "load_plugin",
    "places",
    "profile",
    "set_default_device",
    "solution_of",
    "stop_gradient",
    "testing",
    "to_device",
    "to_numpy",
    "value_and_grad",
    "vjp",
    "vmap",
    "wait",
]

_SUBPACKAGES = ("array_api", "data", "debug", "distributed", "interop", "nn", "ops", "optim", "random", "sharding")


def __getattr__(name: str) -> ModuleType:
    """Subpackages load on first use, which keeps `import numhlo` quick."""
    if name not in _SUBPACKAGES:
        raise AttributeError(f"module 'numhlo' has no attribute {name!r}")
    return importlib.import_module(f"numhlo.{name}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBPACKAGES})


def _call_from_jax(*call: Any) -> object:
    from numhlo.interop.in_jax import call_compiled

    return call_compiled(*call)


# The lower layers need these two, which load on first use.
operators.set_namespace(lambda: __getattr__("array_api"))
handover.ForJax.run = _call_from_jax
if os.environ.get(switches.VARIABLE):
    __getattr__("debug")
