"""Objects and functions of optional libraries, written here as plain NumPy for the interpreter to trace.

Each module serves the library's module of its name, once a user has imported that.
"""

import pkgutil

from numhlo.libraries import _calling  # noqa: F401
from numhlo.tracer import table

for _module in pkgutil.iter_modules(__path__):
    if not _module.name.startswith("_"):
        table.DEFERRED[f"{__name__}.{_module.name}"] = _module.name.replace("_", ".")
