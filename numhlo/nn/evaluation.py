"""`evaluate`: a model's scores on data that it does not train on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import numhlo
from numhlo import trees
from numhlo.nn.model import eval_mode
from numhlo.nn.training import Objective

POOLED_BYTES = 1 << 28


def require_metrics(metrics: object) -> None:
    if metrics is not None and (not isinstance(metrics, dict) or "loss" in metrics):
        raise TypeError("metrics must be a dict of functions, under names other than 'loss'")


def evaluate(
    model: Any, loss: Callable[..., Any], batches: Iterable[Any], metrics: dict[str, Callable[..., Any]] | None = None
) -> dict[str, float]:
    """`loss` and each metric, which is called as a loss is, over all examples and in evaluation mode."""
    require_metrics(metrics)
    scores = {name: _Score(function) for name, function in {"loss": loss, **(metrics or {})}.items()}
    objects = [place.value for place in numhlo.places(model) if place.original is None]
    were_training = [each for each in objects if getattr(each, "training", None) is True]
    eval_mode(model)
    try:
        _score(model, batches, [*scores.values()])
    finally:
        for each in were_training:
            each.training = True
    if not scores["loss"].rows:
        raise ValueError("There are no batches to evaluate")
    return {name: score.total / score.rows for name, score in scores.items()}


class _Score:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.total, self.rows = function, 0.0, 0

    def add(self, rows: int, *args: Any) -> None:
        result = _applied(self.function, *args)
        self.total += rows * float(result[0] if isinstance(result, tuple) else result)
        self.rows += rows


@numhlo.compile
def _applied(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _score(model: Any, batches: Iterable[Any], scores: list[_Score]) -> None:
    """Predictions are scored together, as a weighted loss or an F1 score is no mean of those of the batches."""
    objectives = [score for score in scores if isinstance(score.function, Objective)]
    others, pool = [score for score in scores if score not in objectives], _Pool()
    is_one_batch = isinstance(batches, tuple) and all(hasattr(x, "shape") for x in batches)
    for given in [batches] if is_one_batch else batches:
        batch = given if isinstance(given, (tuple, list)) else (given,)
        rows = next((len(leaf) for _, leaf in trees.leaves(batch) if np.ndim(leaf)), 1)
        for score in objectives:
            score.add(rows, model, *batch)
        if others:
            pool.add(rows, (_applied(model, batch[0]), *batch[1:]), others)
    pool.drain(others)


class _Pool:
    """Predictions with their targets, from batches that differ only in their numbers of rows."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.form: object = None
        self.latest: list[Any] = []
        self.rows = self.bytes = 0

    def add(self, rows: int, part: Any, scores: list[_Score]) -> None:
        leaves = list(trees.leaves(part))
        has_rows = all(isinstance(x, (np.ndarray, numhlo.Array)) and x.shape[:1] == (rows,) for _, x in leaves)
        # An array that comes with each batch, as class weights may, has no row for each example.
        has_rows &= not any(x is earlier for (_, x), earlier in zip(leaves, self.latest, strict=False))
        self.latest = [x for _, x in leaves]
        form = [(path, x.shape[1:]) for path, x in leaves] if has_rows else object()
        size = sum(x.nbytes for _, x in leaves) if has_rows else 0
        if form != self.form or self.bytes + size > POOLED_BYTES:
            self.drain(scores)
        # A model or a loader may use its arrays again.
        self.parts.append(trees.map_leaves(lambda x: x.copy(), part) if has_rows else part)
        self.form, self.rows, self.bytes = form, self.rows + rows, self.bytes + size

    def drain(self, scores: list[_Score]) -> None:
        if not self.parts:
            return
        columns = zip(*([x for _, x in trees.leaves(part)] for part in self.parts), strict=True)
        by_first = {id(column[0]): column for column in columns}
        whole = (
            trees.map_leaves(lambda x: np.concatenate(by_first[id(x)]), self.parts[0])
            if self.parts[1:]
            else self.parts[0]
        )
        for score in scores:
            score.add(self.rows, *whole)
        self.parts, self.rows, self.bytes = [], 0, 0
