"""`evaluate`: a model's scores on data that it does not train on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import numhlo
from numhlo import trees
from numhlo.nn.model import eval_mode
from numhlo.nn.training import Objective


def evaluate(
    model: Any, loss: Callable[..., Any], batches: Iterable[Any], metrics: dict[str, Callable[..., Any]] | None = None
) -> dict[str, float]:
    """The mean over all examples of `loss` and of each metric, which is called as a loss is, in evaluation mode."""
    if not isinstance(metrics or {}, dict) or "loss" in (metrics or ()):
        raise TypeError("metrics must be a dict of functions, under names other than 'loss'")
    if isinstance(batches, tuple) and all(hasattr(x, "shape") for x in batches):
        batches = [batches]
    functions, scores, sizes = {"loss": loss, **(metrics or {})}, [], []
    objects = [place.value for place in numhlo.places(model) if place.original is None]
    were_training = [each for each in objects if getattr(each, "training", None) is True]
    eval_mode(model)
    try:
        for batch in batches:
            scores.append(
                _scores(model, tuple(functions.values()), *(batch if isinstance(batch, (tuple, list)) else (batch,)))
            )
            sizes.append(next((len(leaf) for _, leaf in trees.leaves(batch) if np.ndim(leaf)), 1))
    finally:
        for each in were_training:
            each.training = True
    if not scores:
        raise ValueError("There are no batches to evaluate")
    return dict(zip(functions, np.average([np.asarray(x) for x in scores], 0, sizes).tolist(), strict=True))


@numhlo.compile(strict=True)
def _scores(model: Any, functions: tuple[Any, ...], *batch: Any) -> np.ndarray:
    prediction = None if all(isinstance(f, Objective) for f in functions) else model(batch[0])
    results = [f(model, *batch) if isinstance(f, Objective) else f(prediction, *batch[1:]) for f in functions]
    return np.array([float(x[0] if isinstance(x, tuple) else x) for x in results])
