"""`host_call`: any Python function, run from inside a program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.array import Array
from numhlo.api.templates import like, map_tree
from numhlo.api.transfer import to_device, to_numpy
from numhlo.ir import Type
from numhlo.staging.callbacks import Run, call_back, checked
from numhlo.staging.containers import ObjectValue
from numhlo.staging.frames import Function
from numhlo.staging.objects import models
from numhlo.tracer import table
from numhlo.tracer.state import refusal
from numhlo.tracer.values import NUMBERS, TracedArray, Tracer, as_array


def host_call(fn: Callable[..., Any], result_like: Any, *args: Any) -> Any:
    """Call `fn(*args)` in Python, also from compiled code, on NumPy copies of the arguments.

    `result_like` is a tree of arrays and numbers with the shapes and dtypes of the result, or None for no result.
    A result that does not match is a `TypeError`.
    """
    name = table.display_name(fn)
    models = [leaf for _, leaf in trees.leaves(result_like) if leaf is not None]
    result = fn(*to_numpy(args))
    arrays = iter(_checked_leaves(name, result, [Type(np.shape(leaf), np.asarray(leaf).dtype) for leaf in models]))
    device = next((leaf.device for _, leaf in trees.leaves((result_like, args)) if isinstance(leaf, Array)), None)

    def fill(leaf: Any) -> Any:
        if leaf is None or type(leaf) in (bool, int, float, complex):
            return None if leaf is None else next(arrays).item()
        made = next(arrays)[()] if isinstance(leaf, np.generic) else next(arrays).copy()
        return to_device(made, device) if device else made

    return _map_each(fill, result_like)


def _map_each(function: Callable[[Any], Any], tree: Any) -> Any:
    """Each place gets its own result, even where one model stands for several."""
    if isinstance(tree, (tuple, list)):
        items = [_map_each(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple.__new__(type(tree), items)
    if isinstance(tree, dict):
        return {key: _map_each(function, item) for key, item in tree.items()}
    return trees.map_leaves(function, tree)


def _checked_leaves(name: str, result: Any, types: list[Type]) -> list[np.ndarray]:
    found = [leaf for _, leaf in trees.leaves(result) if leaf is not None] if types else []
    if len(found) != len(types):
        raise TypeError(f"`{name}` returned {len(found)} values, but {len(types)} were expected")
    return [checked(name, leaf, type) for leaf, type in zip(found, types, strict=True)]


class _EveryPlace(dict[int, Any]):
    """A memo for `map_tree` that remembers nothing."""

    def __contains__(self, key: object) -> bool:
        return False


@models(host_call)
def _traced_host_call(fn: Any, result_like: Any, *args: Any) -> Any:
    name = (
        fn.title if isinstance(fn, Function) else table.display_name(fn.example if isinstance(fn, ObjectValue) else fn)
    )
    types: list[Type] = []

    def describe(leaf: Any) -> Any:
        if leaf is not None and not isinstance(leaf, (Tracer, *NUMBERS)):
            raise refusal("The `result_like` of `host_call` may hold only arrays, numbers and None.")
        leaf = leaf.unpadded() if isinstance(leaf, TracedArray) else leaf
        types.extend([] if leaf is None else [Type(as_array(leaf).bounds, as_array(leaf).dtype)])
        return leaf

    def finish(result: Any, run: Run) -> list[np.ndarray]:
        return _checked_leaves(name, result, types)

    described = map_tree(describe, result_like, _EveryPlace())
    values = iter(call_back(name, fn, args, {}, types, finish, copy_objects=True))
    return map_tree(lambda leaf: None if leaf is None else like(leaf, next(values)), described, _EveryPlace())
