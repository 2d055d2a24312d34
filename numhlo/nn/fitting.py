"""`fit`: the training loop."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import numhlo
from numhlo import trees
from numhlo.data import Loader
from numhlo.nn.training import TrainState

RUN_SECONDS = 0.1  # between two looks at the progress, and two chances for Ctrl-C
RUN_ROWS = 1 << 15  # small epochs are joined into runs of about this many examples


def fit(
    state: TrainState, loss: Callable[..., Any], batches: Iterable[Any], epochs: int = 1, *, progress: bool = True
) -> np.ndarray:
    """Call `state.step(loss, *batch)` for each batch of each epoch, and return the loss of every step.

    A batch is a tuple or list of arguments, or else the only argument. If `batches` is a `Loader` whose data is on the
    device, whole runs of steps are one program.
    """
    from tqdm.auto import tqdm

    if operator.index(epochs) < 0:
        raise ValueError(f"epochs must be zero or more, not {epochs}")
    if epochs > 1 and isinstance(batches, Iterator) and iter(batches) is batches:
        raise ValueError("An iterator gives its batches only once; for several epochs, pass a list or a Loader")
    if type(batches) is Loader and batches.on_device:
        runs = _compiled_runs(state, loss, batches, epochs)
    else:
        runs = _single_steps(state, loss, batches, epochs)
    losses = [np.zeros(0)]
    with tqdm(total=operator.length_hint(batches) * epochs or None, unit="step", disable=not progress) as bar:
        for run in runs:
            losses.append(run)
            bar.set_postfix_str(f"loss {run.mean():.4g}", refresh=False)
            bar.update(len(run))
    return np.concatenate(losses)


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
