"""Code that was written for Numba. It is traced from its Python source, and so keeps Python's meaning."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from numhlo.staging.context import current_staging
from numhlo.staging.language import calls
from numhlo.staging.values.objects import MODELS, BoundCall
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.stand_ins import INTERCEPTORS
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import Term
from numhlo.tracer.values import concrete

numba: Any = sys.modules["numba"]


def _import_dispatcher(outside: Outside, term: Term, example: Any) -> Staged:
    return BoundCall.of(outside.read(term.attribute("py_func"), example.py_func, example.__name__))


Outside.importers[numba.core.registry.CPUDispatcher] = _import_dispatcher
MODELS[numba.prange] = lambda *args: calls.call(range, *args)
MODELS[numba.literal_unroll] = lambda items: items


def _plain(cls: type) -> Callable[..., Staged]:
    """With Numba switched off, its typed containers are Python's own."""

    def make(*args: Staged, **kwargs: Staged) -> Staged:
        config = current_staging().outside.namespace(vars(numba.config))
        if not concrete(config.slot("DISABLE_JIT").get()):
            raise refusal("Numba's typed containers cannot be compiled.", f"Use a `{cls.__name__}`.")
        return calls.call(cls)

    return make


importlib.import_module("numba.typed")
MODELS[numba.typed.List.empty_list.__func__] = _plain(list)
MODELS[numba.typed.Dict.empty.__func__] = _plain(dict)
INTERCEPTORS[numba.typed.List] = lambda *args: _plain(list)() if not args else NotImplemented
INTERCEPTORS[numba.typed.Dict] = lambda *args: _plain(dict)() if not args else NotImplemented
