"""Objects and functions of other libraries, which are written here as plain Python for the interpreter to trace.

Those of an optional library are registered once a user has imported it.
"""

from numhlo.tracer import table

for _library in ("numba",):
    table.DEFERRED[_library] = f"{__name__}.{_library.replace('.', '_')}"
