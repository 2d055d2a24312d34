"""Executables as bytes. Only the same jaxlib on the same hardware may load them, and nothing here checks that."""

import io
import os
from collections.abc import Sequence
from typing import Any

from jaxlib import utils

from numhlo.runtime.jaxlib_adapter import compile_options, device_list

_FATAL = 3


def bytecode(module: Any) -> bytes:
    """MLIR parses text wherever it parses bytecode, so a module may also be a string."""
    if isinstance(module, str):
        return module.encode()
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def serialize(executable: Any) -> bytes:
    return executable.client.serialize_executable(executable)


def deserialize(handle: Any, contents: bytes, callbacks: Sequence[Any]) -> Any:
    devices = device_list(handle)
    options = compile_options(handle, {}) if len(devices) > 1 else None
    # On some Intel processors XLA takes LLVM's tuning hints for missing instructions, and logs an error on every load.
    usual = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "")
    utils.absl_set_min_log_level(_FATAL)
    try:
        return handle.client.deserialize_executable(contents, devices, options, list(callbacks))
    finally:
        utils.absl_set_min_log_level(int(usual) if usual.isdigit() else 0)
