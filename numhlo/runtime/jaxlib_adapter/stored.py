"""Executables as bytes. Only the same jaxlib on the same hardware may load them, and nothing here checks that."""

import io
import os
from collections.abc import Sequence
from typing import Any

from jaxlib import utils, xla_client

_FATAL = 3


def bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def serialize(executable: Any) -> bytes:
    return executable.client.serialize_executable(executable)


def deserialize(device: Any, contents: bytes, callbacks: Sequence[Any]) -> Any:
    # On some Intel processors XLA takes LLVM's tuning hints for missing instructions, and logs an error on every load.
    usual = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "")
    utils.absl_set_min_log_level(_FATAL)
    try:
        return device.client.deserialize_executable(contents, xla_client.DeviceList((device,)), None, list(callbacks))
    finally:
        utils.absl_set_min_log_level(int(usual) if usual.isdigit() else 0)
