"""Turns XLA's run-time errors into Python's, where Python has one for the purpose."""

import math
import re
from typing import Any

import numpy as np

_EXHAUSTED = re.compile(r"RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)
_REQUEST = re.compile(r"allocat\w+ (?:(\d+) bytes|([\d.]+ ?[KMGTPE]?i?B))")
_WORTH_CHECKING = 1 << 26  # bytes
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def size_text(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.4g} {_UNITS[power]}"


def explain(error: Exception, device: Any = None, array: np.ndarray | None = None, needs: Any = None) -> Exception:
    """A `MemoryError` with the sizes if `error` means that, and otherwise `error` itself.

    `array` was being sent to XLA's `device`, or a program with these `needs` was running there.
    """
    text = str(error)
    if not _EXHAUSTED.search(text):
        return error
    if request := _REQUEST.search(text):
        cause = f"it could not allocate {request[2] or size_text(int(request[1]))}"
    else:
        cause = text.splitlines()[0][:200].rstrip(".")
    return _out_of_memory(cause, device, array, needs)


def _out_of_memory(cause: str, device: Any, array: np.ndarray | None, needs: Any) -> MemoryError:
    lines = [f"The device is out of memory: {cause}."]
    if array is not None:
        lines.append(f"The array has shape {array.shape} and dtype {array.dtype}, and takes {size_text(array.nbytes)}.")
    if needs is not None:
        sizes = map(size_text, (needs.argument_size_in_bytes, needs.output_size_in_bytes, needs.temp_size_in_bytes))
        lines.append("The program needs {} for arguments, {} for results and {} for work.".format(*sizes))
    held = device is not None and device.memory_stats()
    if held and "bytes_limit" in held:
        lines.append(f"Of the device's {size_text(held['bytes_limit'])}, {size_text(held['bytes_in_use'])} are in use.")
    return MemoryError(" ".join(lines))


def _fresh_bytes(needs: Any) -> int:
    return needs.temp_size_in_bytes + needs.output_size_in_bytes - needs.alias_size_in_bytes


def risks_arguments(needs: Any) -> bool:
    """Whether a program both takes over buffers, which XLA destroys if it then fails, and asks for much memory."""
    return needs.alias_size_in_bytes > 0 and _fresh_bytes(needs) >= _WORTH_CHECKING


def require_room(device: Any, needs: Any) -> None:
    """Raise before a launch what it would surely raise after taking its arguments."""
    count = _fresh_bytes(needs)
    try:
        if device.client.platform == "cpu":
            np.empty(count, np.uint8)  # the same request as XLA's, and no page is touched
        elif count + needs.argument_size_in_bytes > (device.memory_stats() or {}).get("bytes_limit", math.inf):
            raise MemoryError
    except MemoryError:
        raise _out_of_memory(f"it could not allocate {size_text(count)}", device, None, needs) from None
