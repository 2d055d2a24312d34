"""Code that was written for Numba. It is traced from its Python source, and so keeps Python's meaning."""

from __future__ import annotations

import sys
from typing import Any

from numhlo.staging.language import calls
from numhlo.staging.values.objects import MODELS, BoundCall
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.structure import Staged
from numhlo.tracer.terms import Term

numba: Any = sys.modules["numba"]


def _import_dispatcher(outside: Outside, term: Term, example: Any) -> Staged:
    return BoundCall.of(outside.read(term.attribute("py_func"), example.py_func, example.__name__))


Outside.importers[numba.core.registry.CPUDispatcher] = _import_dispatcher
MODELS[numba.prange] = lambda *args: calls.call(range, *args)
MODELS[numba.literal_unroll] = lambda items: items
