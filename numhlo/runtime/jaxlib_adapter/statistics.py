"""What XLA knows about an executable."""

from typing import Any

from numhlo.runtime.jaxlib_adapter import memory_needs


def temporary_bytes(executable: Any) -> int | None:
    """The memory that a run of an `Executable` needs beside its arguments and results, if the back end tells."""
    needs = memory_needs(executable._loaded)
    return None if needs is None else needs.temp_size_in_bytes
