"""What decides a program's machine code, apart from the program: versions, flags and hardware."""

import contextlib
import functools
import hashlib
import itertools
import os
import platform
import time
from typing import Any

import numpy as np

from numhlo.runtime import IMPORTED_AT
from numhlo.runtime.disk_cache import FOLDER_VARIABLE, SIZE_VARIABLE

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_VARIABLES = ("NUMHLO_", "XLA_FLAGS", "NPROC", "PJRT_NPROC", "NVIDIA_TF32_OVERRIDE")
# Lines of /proc/cpuinfo, for x86 and for ARM.
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


def describe() -> tuple[Any, ...] | None:
    """Plain data that is equal wherever the same graph becomes the same executable. None if that is not known."""
    import jaxlib.version

    if _own_code() is None or "--xla_dump" in os.environ.get("XLA_FLAGS", ""):  # dumps come only from compiling
        return None
    names = sorted(name for name in os.environ if name.startswith(_VARIABLES))
    variables = [(name, os.environ[name]) for name in names if name not in (FOLDER_VARIABLE, SIZE_VARIABLE)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()  # XLA splits loops
    return _own_code(), jaxlib.version.__version__, np.__version__, _processor(), cores, variables


@functools.cache
def _own_code() -> bytes | None:
    """A digest of numhlo's source, since a version number says nothing of an edited checkout."""
    paths = [os.path.join(top, name) for top, _, names in os.walk(_PACKAGE) for name in names if name.endswith(".py")]
    digest = hashlib.sha256()
    try:
        for path in sorted(paths):
            with open(path, "rb", buffering=0) as file:
                digest.update(file.read())
                if IMPORTED_AT < os.fstat(file.fileno()).st_mtime <= time.time():
                    return None  # this process runs older code than is on the disk
    except OSError:
        return None
    return digest.digest() if paths else None


@functools.cache
def _processor() -> list[str]:
    lines = []
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        lines = [line for line in itertools.takewhile(str.strip, file) if line.startswith(_CPU_FIELDS)]
    # Where the features are not listed, entries serve only the machine that made them.
    return [platform.system(), platform.machine(), *(lines or [platform.node()])]
