"""The custom calls that crash or fail unless this process has set them up, as lowering them does."""

from collections.abc import Callable, Iterable
from typing import Any

from numhlo.runtime.custom_calls import blas, denormals
from numhlo.runtime.jaxlib_adapter import load_lapack, plugins

_BY_PREFIX: dict[str, Callable[[], Any]] = {
    "lapack_": load_lapack,
    "hybrid_eig_": plugins.prepare_gpu_eig,
    blas.TARGET: blas.register,
    denormals.TARGET: denormals.register,
}


def named_in(bytecode: bytes) -> list[str]:
    """What a module may need. MLIR's bytecode holds the names of custom calls as plain text."""
    return [prefix for prefix in _BY_PREFIX if prefix.encode() in bytecode]


def load(names: Iterable[str]) -> None:
    for name in names:
        _BY_PREFIX[name]()
