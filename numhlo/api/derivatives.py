"""`grad` and `value_and_grad`.

The public functions are plain Python that the interpreter can run, so they work the same inside `compile`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numhlo.api.cache import Cache
from numhlo.api.compiled import Compiled
from numhlo.api.program import Options
from numhlo.api.variables import Variables, contents, is_differentiable
from numhlo.ir import ops
from numhlo.staging import calls, dicts, iteration
from numhlo.staging.branches import split
from numhlo.staging.context import current_staging
from numhlo.staging.objects import models, own_model, type_of
from numhlo.tracer.state import refusal
from numhlo.tracer.values import TracedScalar, concrete
from numhlo.transforms.reverse import pull_back

_caches: weakref.WeakKeyDictionary[Any, dict[Any, Cache]] = weakref.WeakKeyDictionary()


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `f`'s result and its gradient with respect to the arguments at `argnums`.

    `f` returns a real scalar or, with `has_aux`, a pair of one and anything else. A gradient has the structure of its
    argument, with None for leaves that are not floating point.
    """

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        return _differentiate(f, argnums, has_aux, args, kwargs)

    return transformed(value_and_gradient, f)


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, but the function returns only the gradient or, with `has_aux`, the pair (gradient, aux)."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = _differentiate(f, argnums, has_aux, args, kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return transformed(gradient, f)


def transformed(function: Any, original: Callable[..., Any]) -> Compiled[..., Any]:
    """Compile a transformation of `original`. Transformations of the same code share their programs."""
    if not callable(original):
        raise TypeError(f"only a function can be differentiated, not {type(original).__name__}")
    root = original
    while isinstance(root, Compiled) or hasattr(root, "__wrapped__"):
        root = root.__wrapped__  # type: ignore[union-attr]
    cache = _caches.setdefault(getattr(root, "__code__", type(root)), {}).setdefault(function.__code__, Cache())
    functools.update_wrapper(function, original, assigned=("__module__", "__name__", "__qualname__"), updated=())
    device = original._options.device if isinstance(original, Compiled) else None
    return Compiled(function, Options(strict=True, device=device), cache if device is None else None)


models(transformed)(lambda function, original: function)


@own_model
def _differentiate(f: Any, argnums: Any, has_aux: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    staging = current_staging()
    single = type_of(argnums) is int
    positions = concrete([argnums] if single else iteration.items_of(argnums), "`argnums`")
    if not all(type(each) is int and -len(args) <= each < len(args) for each in positions):
        raise refusal(
            f"`argnums` is {concrete(argnums)}, but the call has {len(args)} positional arguments.",
            "Pass the differentiated arguments by position.",
        )
    first_node = len(staging.region.nodes)
    variables = {position % len(args): Variables(args[position]) for position in positions}
    try:
        result = calls.call(
            f,
            *(variables[i].copy if i in variables else arg for i, arg in enumerate(args)),
            **dict(dicts.pairs(kwargs)),
        )
    finally:
        for each in variables.values():
            each.write_back()
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise refusal("With `has_aux=True`, the function must return a pair.", "Return (loss, aux).")
    loss = split(_as_loss, result[0] if has_aux else result)
    inputs = [value for each in variables.values() for value in each.values]
    output = _scalar_of(loss)
    cotangents = iter(pull_back(staging.region.nodes[first_node:], inputs, {output: ops.constant(1, output.dtype)}))
    gradients = {position: each.shaped([next(cotangents) for _ in each.values]) for position, each in variables.items()}
    for each in variables.values():
        result = each.restored(result)
    found = tuple(gradients[position % len(args)] for position in positions)
    return result, found[0] if single else found


def _as_loss(value: Any) -> Any:
    if type_of(value) is int:
        return calls.call(float, value)
    if not is_differentiable(value) or contents(value).shape or contents(value).dtype.kind == "c":
        found = contents(value).type if hasattr(value, "dtype") else type_of(value).__name__
        raise refusal(
            f"A gradient needs a function that returns a real scalar, but this one returns {found}.",
            "Reduce the result, for example with `.sum()`.",
        )
    return value


def _scalar_of(loss: Any) -> Any:
    """The loss as one graph value, though its type may depend on the path taken."""
    if is_differentiable(loss):
        return contents(loss)
    return split(lambda option: TracedScalar(ops.convert(contents(option), float)), loss).value
