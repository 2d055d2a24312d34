"""A NumPy function as a `torch.autograd.Function`, whose backward pass is numhlo's `vjp`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from numhlo import trees
from numhlo.api.compiled import Compiled, compile
from numhlo.api.transforming.derivatives import vjp
from numhlo.api.transforming.templates import is_differentiable, map_tree
from numhlo.arrays.array import Array
from numhlo.errors import NumhloError
from numhlo.interop.arrays import from_dlpack, to_torch
from numhlo.staging.values.objects import own_model


class TorchCallable:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function if isinstance(function, Compiled) else compile(function, strict=True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = _TorchCall(self._function, [*args, *kwargs.values()], tuple(kwargs))
        if not call.variables:
            return trees.map_leaves(_as_tensor, call.run())
        outputs = Numhlo.apply(call, *(tensor for _, _, tensor in call.variables))
        tracked = {id(array): tensor for array, tensor in zip(call.outputs, outputs, strict=True)}
        return trees.map_leaves(
            lambda leaf: tracked[id(leaf)] if id(leaf) in tracked else _as_tensor(leaf), call.result
        )

    apply = __call__


class _TorchCall:
    """One call, with read-only `Array`s on the memory of its tensors."""

    def __init__(self, function: Any, arguments: list[Any], keywords: tuple[str, ...]) -> None:
        self.function, self.keywords = function, keywords
        self.arguments: list[Any] = []
        self.variables: list[tuple[int, str, Any]] = []  # the tensors that need a gradient, by argument and path
        self._copies: list[tuple[Any, list[Any]]] = []
        for position, argument in enumerate(arguments):
            tensors = {id(x): (path, x) for path, x in trees.leaves(argument) if isinstance(x, torch.Tensor)}
            if tensors:
                argument = trees.map_leaves(_borrowed, argument)
                self._copies.append((argument, list(trees.leaves(argument))))
            self.arguments.append(argument)
            if torch.is_grad_enabled():
                self.variables += [(position, path, x) for path, x in tensors.values() if x.requires_grad]

    def run(self) -> Any:
        count = len(self.arguments) - len(self.keywords)
        result = self.function(*self.arguments[:count], **dict(zip(self.keywords, self.arguments[count:], strict=True)))
        self._require_unchanged()
        return result

    def linearise(self) -> Callable[[Any], list[Any]]:
        """Run the function, and return what maps the cotangents of `outputs` to those of `variables`."""
        function, keywords = self.function, self.keywords
        places = [(position, path) for position, path, _ in self.variables]
        positions = tuple(dict.fromkeys(position for position, _ in places))
        others = [None if position in positions else x for position, x in enumerate(self.arguments)]

        def of_variables(*variables: Any) -> Any:
            arguments, count = list(others), len(others) - len(keywords)
            for position, variable in zip(positions, variables, strict=True):
                arguments[position] = variable
            result = function(*arguments[:count], **dict(zip(keywords, arguments[count:], strict=True)))
            return _differentiable_leaves(result), result

        primals = [self.arguments[position] for position in positions]
        self.outputs, pullback, self.result = vjp(of_variables, *primals, has_aux=True)
        self._require_unchanged()

        def backward(cotangents: Any) -> list[Any]:
            found = dict(zip(positions, (dict(trees.leaves(x)) for x in pullback(cotangents)), strict=True))
            return [found[position][path] for position, path in places]

        return backward

    def _require_unchanged(self) -> None:
        for copy, before in self._copies:
            if [(path, id(x)) for path, x in trees.leaves(copy)] != [(path, id(x)) for path, x in before]:
                raise NumhloError("The function changes an argument that holds tensors. Return the new values.")


@own_model
def _differentiable_leaves(result: Any) -> tuple[Any, ...]:
    found: dict[int, Any] = {}
    map_tree(lambda leaf: found.setdefault(id(leaf), leaf), result)
    return tuple(
        x for x in found.values() if is_differentiable(x) and hasattr(x, "shape") and not getattr(x, "python", None)
    )


class Numhlo(torch.autograd.Function):
    """PyTorch's gradients are the conjugates of ours."""

    @staticmethod
    def forward(context: Any, call: _TorchCall, *tensors: Any) -> tuple[Any, ...]:
        context.pullback = call.linearise()
        return tuple(map(_as_tensor, call.outputs))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        found = context.pullback(tuple(from_dlpack(gradient.conj()) for gradient in gradients))
        return None, *(_as_tensor(array).conj().resolve_conj() for array in found)


def _borrowed(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    array = from_dlpack(leaf)
    array.setflags(write=False)  # a write would not reach the tensor
    return array


def _as_tensor(leaf: Any) -> Any:
    if isinstance(leaf, (np.ndarray, np.number, np.bool_)):
        leaf = from_dlpack(np.array(leaf))
    return to_torch(leaf) if isinstance(leaf, Array) else leaf
