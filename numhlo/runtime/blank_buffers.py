"""New CPU buffers for programs to fill. A transfer would fill one first, which can take longer than the program."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.runtime import forks, huge_pages
from numhlo.runtime.custom_calls import in_python
from numhlo.runtime.devices import Device, putter

_TARGET = "numhlo_blank"


def blank(device: Device, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """A finished buffer that XLA owns, with arbitrary contents."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < huge_pages.MAPPED_BYTES or forks.Inherited.xla:  # a forked child compiles slowly
        return putter(device, shape, dtype, False)(np.empty(shape, dtype)).block_until_ready()
    (buffer,) = _allocator(device, shape, dtype)([])
    huge_pages.advise(buffer.unsafe_buffer_pointer(), nbytes)
    return buffer


def _leave_untouched(operands: list[in_python.Buffer], result: in_python.Buffer) -> None:
    """XLA has no operation for that on the CPU."""


def _element_type(dtype: np.dtype) -> str:
    if dtype.kind == "c":
        return f"complex<f{4 * dtype.itemsize}>"
    return "i1" if dtype.kind == "b" else re.sub("loat|nt", "", dtype.name)


@functools.lru_cache(maxsize=64)
def _allocator(device: Device, shape: tuple[int, ...], dtype: np.dtype) -> Callable[..., Any]:
    from numhlo.runtime.executables import Executable
    from numhlo.runtime.jaxlib_adapter import mlir, new_mlir_context

    in_python.register(_TARGET, _leave_untouched)
    tensor = f"tensor<{'x'.join([*map(str, shape), _element_type(dtype)])}>"
    call = f"stablehlo.custom_call @{_TARGET}() {{api_version = 4 : i32, backend_config = {{}}}} : () -> {tensor}"
    text = f"func.func @main() -> {tensor} {{ %0 = {call} return %0 : {tensor} }}"
    executable = Executable(mlir.Module.parse(text, new_mlir_context()), [(shape, dtype)], device)
    return in_python.safeguarded(executable.run)
