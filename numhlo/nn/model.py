"""What can be asked of, or done to, any model: a tree of ordinary objects, lists and dicts that holds arrays."""

from __future__ import annotations

from typing import Any, TypeVar

import ml_dtypes
import numpy as np

import numhlo
from numhlo.nn.layer import Multiplying

Model = TypeVar("Model")


def _is_floating(array: Any) -> bool:
    return array.dtype.kind in "fc" or array.dtype == ml_dtypes.bfloat16


def _is_state(place: Any) -> bool:
    return place.attribute in getattr(place.owner, "non_trainable", ())


def _is_frozen(place: Any) -> bool:
    return place.attribute in getattr(place.owner, "_frozen", ())


def parameters(model: Any) -> dict[str, Any]:
    """The arrays that training changes, by name: the floating-point ones, less those frozen or `non_trainable`.

    An array that the model holds twice appears once, and not at all if it is excluded in either place.
    """
    return _floating_arrays(model, False)


def frozen_names(model: Any) -> frozenset[str]:
    """Those that `unfreeze` could add to `parameters`."""
    return frozenset(_floating_arrays(model, True)) - frozenset(parameters(model))


def _floating_arrays(model: Any, with_frozen: bool) -> dict[str, Any]:
    found, excluded = {}, []
    for place in numhlo.places(model):
        if place.original is None:
            continue
        if place.owner is not None and (_is_state(place) or (_is_frozen(place) and not with_frozen)):
            excluded.append(place.original)
        elif place.original == place.name and _is_floating(place.value):
            found[place.name] = place.value
    for name in excluded:
        found.pop(name, None)
    return found


def freeze(model: Model, *attributes: str) -> Model:
    """Leave the arrays of a model or layer out of training, or only those in the named attributes."""
    for owner, attribute in _holders(model, attributes):
        object.__setattr__(owner, "_frozen", getattr(owner, "_frozen", frozenset()) | {attribute})
    return model


def unfreeze(model: Model, *attributes: str) -> Model:
    """Undo `freeze`."""
    for owner, attribute in _holders(model, attributes):
        object.__setattr__(owner, "_frozen", getattr(owner, "_frozen", frozenset()) - {attribute})
    return model


def _holders(model: Any, attributes: tuple[str, ...]) -> list[tuple[Any, Any]]:
    found = [(place.owner, place.attribute) for place in numhlo.places(model) if place.original is not None]
    if any(not hasattr(owner, "__dict__") for owner, _ in found):
        raise TypeError("Only an array that an object with a __dict__ holds can be frozen: write freeze(layer, 'bias')")
    for attribute in attributes:
        if all(attribute != held for _, held in found):
            raise ValueError(f"No attribute named {attribute!r} holds an array in this {type(model).__name__}")
    return [(owner, held) for owner, held in found if not attributes or held in attributes]


def train_mode(model: Model, training: bool = True) -> Model:
    """Set `training` on every object in the model that has such an attribute. Layers begin in this mode."""
    for place in numhlo.places(model):
        if place.original is None and isinstance(getattr(place.value, "training", None), bool):
            place.value.training = training
    return model


def eval_mode(model: Model) -> Model:
    """No dropout, and batch normalisation by its running statistics."""
    return train_mode(model, False)


def mixed_precision(model: Model, dtype: Any = ml_dtypes.bfloat16) -> Model:
    """Have the built-in layers round the operands of their products and convolutions to `dtype`. None undoes it.

    Parameters, gradients, statistics and all other arithmetic keep their precision.
    """
    if dtype is not None and not _is_floating(np.zeros((), dtype)):
        raise TypeError(f"mixed_precision needs a floating-point dtype, not {np.dtype(dtype)}")
    for place in numhlo.places(model):
        if isinstance(place.value, Multiplying):
            place.value.product_dtype = None if dtype is None else np.dtype(dtype)
    return model


def summary(model: Any) -> str:
    """A table of the model's arrays, with their shapes, sizes and parts in training."""
    trained, arrays = parameters(model), [place for place in numhlo.places(model) if place.original is not None]
    rows = [("Array", "In", "Shape", "Dtype", "Size", "")]
    totals = {"trained": 0, "frozen": 0, "state": 0}
    for place in arrays:
        array = place.value
        if place.original != place.name:
            role = f"tied to {place.original}"
        else:
            is_state = _is_state(place) or not _is_floating(array)
            role = "trained" if place.name in trained else "state" if is_state else "frozen"
            totals[role] += array.size
        owner = "" if place.owner is None else type(place.owner).__name__
        rows.append((place.name, owner, str(array.shape), str(array.dtype), f"{array.size:,}", role))
    widths = [max(len(row[column]) for row in rows) for column in range(5)]
    lines = ["  ".join([*map(str.ljust, row[:4], widths), row[4].rjust(widths[4]), row[5]]).rstrip() for row in rows]
    memory = sum(place.value.nbytes for place in arrays if place.original == place.name)
    return "\n".join([*lines, f"{', '.join(f'{n:,} {role}' for role, n in totals.items())}; {memory:,} bytes"])
