"""Functions and arrays that cross between numhlo, JAX, PyTorch and StableHLO. A library is imported when it is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numhlo.interop.arrays import from_dlpack, to_jax, to_torch

__all__ = ["from_dlpack", "jax_function", "splice_jax", "splice_stablehlo", "to_jax", "to_torch", "torch_function"]


def jax_function(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a function of JAX arrays, for use in `jax.jit`, `jax.grad` and `jax.vmap`. It joins JAX's own module."""
    from numhlo.interop.in_jax import JaxCallable

    return JaxCallable(_callable(f, "jax_function"))


def torch_function(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a function of tensors, which runs as a `torch.autograd.Function`."""
    from numhlo.interop.in_torch import TorchCallable

    return TorchCallable(_callable(f, "torch_function"))


def splice_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX function as a compiled one, which other compiled functions can call and differentiate."""
    from numhlo.interop import splicing

    return splicing.of_jax(_callable(f, "splice_jax"))


def splice_stablehlo(module: str | bytes) -> Callable[..., Any]:
    """The `main` of a module (text, bytecode or a portable artifact) as a compiled function of arrays."""
    from numhlo.interop import splicing

    if not isinstance(module, (str, bytes, bytearray)):
        raise TypeError(f"splice_stablehlo needs a module's text or bytes, not {type(module).__name__}")
    return splicing.of_module(module if isinstance(module, str) else bytes(module))


def _callable(f: Any, name: str) -> Any:
    if not callable(f):
        raise TypeError(f"{name} needs a function, not {type(f).__name__}")
    return f
