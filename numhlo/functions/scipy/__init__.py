"""SciPy's functions over tracers. Each module here serves the SciPy submodule of its name, once a user imports that."""

import pkgutil

from numhlo.tracer import table

for _module in pkgutil.iter_modules(__path__):
    if not _module.name.startswith("_"):
        table.DEFERRED[f"{__name__}.{_module.name}"] = f"scipy.{_module.name}"
