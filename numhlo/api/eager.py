"""Operations on `Array`s outside `compile`. Each is a small compiled program, from the same table."""

import functools
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.array import Array
from numhlo.api.compiled import Compiled
from numhlo.api.program import Options
from numhlo.api.transfer import to_device, to_numpy
from numhlo.errors import TraceError


@functools.cache
def _compiled(function: Any) -> Compiled:
    return Compiled(function, Options(strict=True))


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return _compiled(function)(*args, **kwargs)
    except TraceError:
        pass
    return _run_on_host(function, args, kwargs)


def _run_on_host(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What has no program runs in NumPy, on copies. Changes to the copies are written back."""
    copies: dict[int, tuple[Array, Any]] = {}

    def fetch(leaf: Any) -> Any:
        return copies.setdefault(id(leaf), (leaf, to_numpy(leaf)))[1] if isinstance(leaf, Array) else leaf

    def visit(value: Any) -> Any:
        return type(value)(map(visit, value)) if type(value) in (tuple, list) else fetch(value)

    call = function if callable(function) else function.__get__
    result = call(*visit(args), **{name: visit(value) for name, value in kwargs.items()})
    originals = {id(copy): original for original, copy in copies.values()}
    for original, copy in copies.values():
        if copy.tobytes() != np.asarray(original).tobytes():
            original[...] = copy
    device = next(iter(originals.values())).device if originals else None

    def send(leaf: Any) -> Any:
        numeric = (type(leaf) is np.ndarray and leaf.dtype.kind in "biufc") or isinstance(leaf, (np.number, np.bool_))
        return originals[id(leaf)] if id(leaf) in originals else to_device(leaf, device) if numeric else leaf

    return trees.map_leaves(send, result)
