"""What XLA knows about an executable."""

from typing import Any

from numhlo.runtime.jaxlib_adapter import XlaError


def temporary_bytes(executable: Any) -> int | None:
    """The memory that a run of an `Executable` needs beside its arguments and results, if the back end tells."""
    try:
        return executable._loaded.get_compiled_memory_stats().temp_size_in_bytes
    except XlaError:
        return None
