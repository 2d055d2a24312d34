"""Writes docs/functions.md from the table of traced functions and the interpreter's models."""

import cmath
import importlib
import math
import pkgutil
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from numhlo import libraries
from numhlo.functions import scipy as scipy_functions
from numhlo.staging.values.objects import MODELS
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.stand_ins import INTERCEPTORS
from numhlo.tracer import table

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
COUNTED = {"np": np, "np.linalg": np.linalg, "np.fft": np.fft}
NOT_COUNTED = {
    "Files and foreign memory": "from_dlpack frombuffer fromfile fromregex fromstring genfromtxt load loadtxt save "
    "savetxt savez savez_compressed",
    "Results that are text": "array2string array_repr array_str base_repr binary_repr format_float_positional "
    "format_float_scientific",
    "[Dates](containers.md)": "busday_count busday_offset datetime_as_string datetime_data is_busday isnat",
    "Questions about types and shapes, with no array as the result": "broadcast_shapes can_cast common_type isdtype "
    "issubdtype min_scalar_type mintypecode promote_types result_type typename",
    "Results that are iterators, plans or functions over objects": "einsum_path frompyfunc nested_iters",
    "Settings and help": "get_include get_printoptions getbufsize geterr geterrcall info printoptions set_printoptions "
    "setbufsize seterr seterrcall show_config show_runtime test",
}
EXCLUDED = {name for names in NOT_COUNTED.values() for name in names.split()}
READ_BY_THE_INTERPRETER = {"dtype", "itemsize", "nbytes", "ndim", "shape", "size"}

INTRODUCTION = """\
# Supported functions

`python scripts/functions_page.py` writes this page from the table in the code.

Of the {total} functions counted in NumPy {version}, **{supported} compile ({share:.1%})**, with no call back to Python.
The count takes every public callable of `numpy`, `numpy.linalg` and `numpy.fft` that is not a class, each alias under
its own name, and leaves out those under [Not counted](#not-counted), which do not take and return numeric arrays.

A listed function may still refuse a rare argument; it then raises `TraceError` or falls back, and never ignores it.
[Indexing and sizes](indexing.md) has the limits on views, sorting and run-time lengths.
For SciPy only the supported names are listed. Any other pure function of NumPy or SciPy has no derivative, and runs
[as one step](scipy.md#any-other-function) that calls it.
"""


def is_supported(function: Any) -> bool:
    table.load_deferred()
    is_distribution = type(function) in Outside.importers and type(function).__module__.startswith("scipy.stats")
    is_replaced = function in INTERCEPTORS and not getattr(function, "__module__", "").startswith("numpy")
    return function in MODELS or is_replaced or is_distribution or table.lookup(function) is not None


def functions_of(module: ModuleType) -> dict[str, bool]:
    """Whether each public function is supported."""
    names = getattr(module, "__all__", None) or dir(module)
    members = {name: vars(module).get(name) for name in sorted(names) if not name.startswith("_")}
    return {name: is_supported(f) for name, f in members.items() if callable(f) and not isinstance(f, type)}


def counted() -> dict[str, dict[str, bool]]:
    return {
        title: {name: found for name, found in functions_of(module).items() if module is not np or name not in EXCLUDED}
        for title, module in COUNTED.items()
    }


def _members_of(cls: type, also: Any = ()) -> dict[str, bool]:
    return {name: name in also or is_supported(x) for name, x in sorted(vars(cls).items()) if not name.startswith("_")}


def _others() -> dict[str, dict[str, bool]]:
    methods = ("accumulate", "at", "outer", "reduce", "reduceat")
    helpers = {name: is_supported(type(getattr(np, name)).__getitem__) for name in ("c_", "mgrid", "ogrid", "r_")}
    helpers |= {name: is_supported(getattr(np, name)) for name in ("ndenumerate", "ndindex", "nditer", "vectorize")}
    return {
        "np.ndarray": _members_of(np.ndarray, READ_BY_THE_INTERPRETER),
        "np.ufunc": {name: is_supported(getattr(np.ufunc, name)) for name in methods},
        "Index helpers and classes": helpers,
        "np.lib.stride_tricks": functions_of(np.lib.stride_tricks),
        "math": functions_of(math),
        "cmath": functions_of(cmath),
    }


def _scipy() -> dict[str, dict[str, bool]]:
    names = [f"scipy.{module.name}" for module in pkgutil.iter_modules(scipy_functions.__path__)]
    names += [x.name.replace("_", ".") for x in pkgutil.iter_modules(libraries.__path__) if x.name.startswith("scipy")]
    found = {}
    for name in sorted({name.replace("spatial", "spatial.distance") for name in names if "._" not in name}):
        module = importlib.import_module(name)
        table.load_deferred()
        classes = [key for key, x in vars(module).items() if isinstance(x, type) and x in INTERCEPTORS]
        found[name] = functions_of(module) | dict.fromkeys(classes, True)
    return found


def _paragraph(label: str, names: list[str]) -> list[str]:
    return [textwrap.fill(f"{label}: {', '.join(f'`{name}`' for name in names)}.", 120)] if names else []


def _section(title: str, found: dict[str, bool], list_missing: bool = True) -> list[str]:
    missing = [name for name in found if not found[name]] if list_missing else []
    supported = [name for name in found if found[name]]
    return [f"## {title}", *_paragraph("Supported", supported), *_paragraph("Missing", missing)]


def sections() -> dict[str, dict[str, bool]]:
    return counted() | _others() | _scipy()


def page() -> str:
    verdicts = [found for names in counted().values() for found in names.values()]
    version = ".".join(np.__version__.split(".")[:2])
    figures = {"total": len(verdicts), "supported": sum(verdicts), "share": sum(verdicts) / len(verdicts)}
    parts = [INTRODUCTION.format(version=version, **figures).rstrip()]
    for title, found in sections().items():
        parts += _section(title, found, list_missing=not title.startswith("scipy"))
    parts.append("## Not counted")
    for reason, names in NOT_COUNTED.items():
        parts += _paragraph(reason, names.split())
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
