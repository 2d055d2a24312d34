"""`TrainState`: loss, gradient and update as one program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import numhlo
from numhlo.nn.model import frozen_names, parameters
from numhlo.nn.placement import move_in_place
from numhlo.optim import Rule


class Objective:
    """Marks `function(model, *batch)` as a loss that calls the model itself. It serves as a decorator too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, model: Any, /, *batch: Any) -> Any:
        return self.function(model, *batch)


class TrainState:
    """A model, an optimiser and that optimiser's state. The model's ndarrays are replaced by `Array`s, in place.

    A loss is `loss(prediction, *targets)`, for a batch `(x, *targets)`, or an `Objective`. It returns a scalar, or a
    tuple of that scalar and anything else.
    """

    _waiting: frozenset[str] = frozenset()  # The optimiser keeps nothing for these until they are first trained.

    def __init__(self, model: Any, optimiser: Rule, *, device: Any = None) -> None:
        if not isinstance(optimiser, Rule):
            raise TypeError(f"TrainState needs an optimiser, such as optim.Adam(), not {optimiser!r}")
        if not parameters(model):
            raise ValueError(f"This {type(model).__name__} holds no floating-point array that is not frozen")
        if device is None:
            homes = (place.value.device for place in numhlo.places(model) if isinstance(place.value, numhlo.Array))
            device = next((home.mesh or home for home in homes), None)
        self.model = move_in_place(model, device)
        self.optimiser = optimiser
        trained = parameters(self.model)
        self.optimiser_state = move_in_place(optimiser.init(trained), device)
        self.count = numhlo.to_device(np.zeros((), np.int64), device)
        self._trained, self._waiting = frozenset(trained), frozen_names(self.model)

    @property
    def steps(self) -> int:
        """How many times gradients have been applied."""
        return int(self.count)

    @numhlo.compile(strict=True)
    def step(self, loss: Callable[..., Any], /, *batch: Any, return_gradients: bool = False) -> Any:
        """Update the model in place. Returns what the loss gave before that or, if asked, that and the gradients."""
        result, gradients, trained = self._gradients(loss, batch)
        self._apply(gradients, trained)
        return (result, gradients) if return_gradients else result

    @numhlo.compile(strict=True)
    def compute_gradients(self, loss: Callable[..., Any], /, *batch: Any) -> tuple[Any, dict[str, Any]]:
        """What the loss gives, and its gradients under the names of `nn.parameters(model)`."""
        return self._gradients(loss, batch)[:2]

    @numhlo.compile(strict=True)
    def apply_gradients(self, gradients: dict[str, Any]) -> None:
        """Update the model in place. Parameters with no entry in `gradients` stay as they are."""
        trained = parameters(self.model)
        if not isinstance(gradients, dict) or not gradients:
            raise TypeError("apply_gradients needs a dict of gradients by name, as compute_gradients returns")
        for name, gradient in gradients.items():
            if name not in trained or name not in self._trained | self._waiting:
                raise ValueError(f"There is a gradient for `{name}`, which is not a trained parameter")
            if gradient.shape != trained[name].shape:
                raise ValueError(f"`{name}` has shape {trained[name].shape}, but its gradient has {gradient.shape}")
        self._apply(gradients, trained)

    def admit_unfrozen(self) -> None:
        """Make the optimiser's state for what was unfrozen. A step does so itself, unless it is in a compiled loop."""
        self._admit(parameters(self.model))

    def _admit(self, found: dict[str, Any]) -> None:
        if thawed := {name: x for name, x in found.items() if name in self._waiting and name not in self._trained}:
            self.optimiser.extend(self.optimiser_state, thawed)
            self._trained = self._trained | frozenset(tuple(thawed))

    def _gradients(self, loss: Any, batch: tuple[Any, ...]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        found, known = parameters(self.model), self._trained | self._waiting
        trained = {name: array for name, array in found.items() if name in known}
        if not trained:
            raise ValueError("Every parameter of the model is frozen")
        result, gradients = _differentiate(loss, self.model, trained, batch)
        if len(found) > len(trained):  # what the model replaces on each call is a record, such as its last output
            for name, array in parameters(self.model).items():
                if name not in known and array is found.get(name):
                    raise ValueError(
                        f"`{name}` was absent when this TrainState was made. Make a new one or, if it is "
                        "no parameter, list its attribute in the class's `non_trainable`."
                    )
        return result, gradients, trained

    def _apply(self, gradients: dict[str, Any], trained: dict[str, Any]) -> None:
        self._admit(trained)
        self.optimiser.update(gradients, self.optimiser_state, trained)
        self.count[...] += 1


def _differentiate(loss: Any, model: Any, trained: dict[str, Any], batch: tuple[Any, ...]) -> tuple[Any, Any]:
    def evaluate(variables: list[Any]) -> tuple[Any, Any]:
        # With the variables written into the model's own arrays, every way of reaching those is differentiated:
        # ties, views, and a loss that closes over the model. The program does no work for it.
        for parameter, variable in zip(trained.values(), variables, strict=True):
            parameter[...] = variable
        if isinstance(loss, Objective):
            result = loss(model, *batch)
        elif batch and callable(loss):
            result = loss(model(batch[0]), *batch[1:])
        else:
            raise TypeError("A step needs a loss and a batch, as in state.step(nn.mse_loss, x, y)")
        return result[0] if isinstance(result, tuple) else result, result

    gradients, result = numhlo.grad(evaluate, has_aux=True)([parameter.copy() for parameter in trained.values()])
    pairs = zip(trained, gradients, strict=True)
    return result, {name: gradient.conj() if gradient.dtype.kind == "c" else gradient for name, gradient in pairs}
