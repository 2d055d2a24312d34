"""PJRT: devices, buffers and executables. This layer knows no graph."""

import time

IMPORTED_AT = time.time()  # source files that are newer than this are not the code that runs
