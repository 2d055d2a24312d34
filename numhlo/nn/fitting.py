"""`fit`: the training loop."""

from __future__ import annotations

import itertools
import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import numhlo
from numhlo import trees
from numhlo.data import Loader
from numhlo.nn.evaluation import evaluate, require_metrics
from numhlo.nn.training import TrainState

RUN_SECONDS = 0.1  # between two looks at the progress, and two chances for Ctrl-C
RUN_ROWS = 1 << 15  # small epochs are joined into runs of about this many examples


class History(NamedTuple):
    """The loss of each step, each validation score after each epoch, and the epoch whose validation loss was least."""

    losses: np.ndarray
    validation: dict[str, np.ndarray]
    best_epoch: int | None


def fit(
    state: TrainState,
    loss: Callable[..., Any],
    batches: Iterable[Any],
    epochs: int = 1,
    *,
    validation: Iterable[Any] | None = None,
    metrics: dict[str, Callable[..., Any]] | None = None,
    patience: int | None = None,
    progress: bool = True,
) -> np.ndarray | History:
    """Call `state.step(loss, *batch)` for each batch of each epoch, and return the loss of every step.

    A batch is a tuple or list of arguments, or else the only argument. If `batches` is a `Loader` whose data is on the
    device, whole runs of steps are one program. With `validation` batches, each epoch ends with `evaluate`, and the
    result is a `History`. Training stops once the validation loss has not fallen for `patience` epochs.
    """
    from tqdm.auto import tqdm

    if operator.index(epochs) < 0:
        raise ValueError(f"epochs must be zero or more, not {epochs}")
    if validation is None and (metrics or patience is not None):
        raise ValueError("metrics and patience need validation data")
    if patience is not None and operator.index(patience) < 1:
        raise ValueError(f"patience must be 1 or more, not {patience}")
    if epochs > 1 and any(isinstance(each, Iterator) and iter(each) is each for each in (batches, validation)):
        raise ValueError("An iterator gives its batches only once; for several epochs, pass a list or a Loader")
    require_metrics(metrics)
    train: Any = _compiled_runs if type(batches) is Loader and batches.on_device else _single_steps
    losses, scores = [np.zeros(0)], []
    with tqdm(total=operator.length_hint(batches) * epochs or None, unit="step", disable=not progress) as bar:
        for together in (epochs,) if validation is None else itertools.repeat(1, epochs):
            for run in train(state, loss, batches, together):
                losses.append(run)
                bar.set_postfix_str(f"loss {run.mean():.4g}", refresh=False)
                bar.update(len(run))
            if validation is not None:
                scores.append(evaluate(state.model, loss, validation, metrics))
                bar.set_description_str("validation " + ", ".join(f"{name} {x:.4g}" for name, x in scores[-1].items()))
                if patience is not None and len(scores) - 1 - _best([x["loss"] for x in scores]) >= patience:
                    break
    if validation is None:
        return np.concatenate(losses)
    by_name = {name: np.array([x[name] for x in scores]) for name in ("loss", *(metrics or ()))}
    return History(np.concatenate(losses), by_name, _best(by_name["loss"]) if scores else None)


def _best(losses: Any) -> int:
    return int(np.argmin(np.where(np.isnan(losses), np.inf, losses)))


def _step(state: TrainState, loss: Callable[..., Any], batch: Any) -> Any:
    result = state.step(loss, *batch) if isinstance(batch, (tuple, list)) else state.step(loss, batch)
    return result[0] if isinstance(result, tuple) else result


def _single_steps(state: TrainState, loss: Any, batches: Iterable[Any], epochs: int) -> Iterator[np.ndarray]:
    """Losses are read in runs, as each read makes Python wait for a GPU."""
    unread: list[Any] = []
    last_read = time.monotonic()
    for epoch in range(epochs):
        is_empty = True
        for batch in batches:
            if len(unread) >= 1000 or (unread and time.monotonic() - last_read > RUN_SECONDS):
                yield np.array(list(map(float, unread)))
                unread, last_read = [], time.monotonic()
            unread.append(_step(state, loss, batch))
            is_empty = False
        if is_empty:
            raise ValueError(f"There are no batches in epoch {epoch + 1}")
    if unread:
        yield np.array(list(map(float, unread)))


def _compiled_runs(state: TrainState, loss: Any, loader: Loader, epochs: int) -> Iterator[np.ndarray]:
    if epochs and not len(loader):
        raise ValueError("There are no batches in epoch 1")
    state.admit_unfrozen()
    whole, length = loader.examples // loader.batch_size, 1
    together = max(RUN_ROWS // loader.examples, 1) if whole and whole == len(loader) else 1  # epochs in one run
    rows = np.zeros((together * whole, loader.batch_size), np.int64)
    for first in range(0, epochs, together):
        order = np.concatenate([loader.draw_order() for _ in range(min(together, epochs - first))])
        done, count = 0, len(order) // loader.batch_size
        order, rest = np.split(order, [count * loader.batch_size])
        rows[:count] = order.reshape(count, loader.batch_size)
        while done < count:
            stop, began = min(done + length, count), time.monotonic()
            losses = np.asarray(_run(state, loss, loader.data, rows, np.array([done, stop])))[done:stop]
            length = math.ceil(RUN_SECONDS * (stop - done) / max(time.monotonic() - began, 1e-6))
            done = stop
            yield losses.copy()
        if len(rest):
            yield np.array([float(_step(state, loss, loader.batch(rest)))])


@numhlo.compile(strict=True)
def _run(state: TrainState, loss: Any, data: Any, rows: np.ndarray, span: np.ndarray) -> np.ndarray:
    # The clipping changes nothing, but proves that no index needs a check.
    losses = np.zeros(len(rows))
    for index in range(np.maximum(span[0], 0), np.minimum(span[1], len(rows))):
        losses[index] = _step(state, loss, _rows_of(data, rows[index]))
    return losses


def _rows_of(data: Any, rows: np.ndarray) -> Any:
    return trees.map_leaves(lambda array: array.take(rows, axis=0, mode="clip"), data)
