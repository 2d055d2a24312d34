"""Losses: each maps (prediction, target) to the mean over a batch."""

from typing import Any

import numpy as np

import numhlo
from numhlo.nn.activations import softplus


def _as_array(target: Any) -> Any:
    return target if hasattr(target, "dtype") else np.asarray(target)  # an `Array` stays on its device


def _matched(prediction: Any, target: Any) -> Any:
    """The target, unless it would broadcast the prediction, as shapes (n, 1) and (n,) do."""
    shape = np.shape(target)
    pairs = zip(shape[::-1], prediction.shape[::-1], strict=False)
    if shape != prediction.shape and (len(shape) > prediction.ndim or any(a != b and a != 1 for a, b in pairs)):
        raise ValueError(f"The prediction has shape {prediction.shape}, but the target has shape {shape}")
    return target


def mse_loss(prediction: Any, target: Any) -> Any:
    error = prediction - _matched(prediction, target)
    return np.mean(np.square(np.abs(error) if error.dtype.kind == "c" else error))


def mae_loss(prediction: Any, target: Any) -> Any:
    return np.mean(np.abs(prediction - _matched(prediction, target)))


def huber_loss(prediction: Any, target: Any, delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and linear beyond it."""
    size = np.abs(prediction - _matched(prediction, target))
    return np.mean(np.where(size <= delta, 0.5 * size * size, delta * (size - 0.5 * delta)))


def binary_cross_entropy(logits: Any, target: Any) -> Any:
    """`target` holds bools or probabilities."""
    return np.mean(softplus(logits) - logits * _matched(logits, _as_array(target)).astype(logits.dtype))


def cross_entropy(logits: Any, target: Any, smoothing: float | None = None, ignore: int | None = None) -> Any:
    """Classes lie along the last axis. `target` holds their numbers or, with the shape of `logits`, probabilities.

    `smoothing` moves that share of each target to all classes evenly. Labels equal to `ignore` do not count.
    """
    shifted = logits - numhlo.stop_gradient(logits).max(-1, keepdims=True)
    target = _as_array(target)
    is_soft = target.shape == logits.shape
    if is_soft:
        shares = target.astype(shifted.dtype)
        chosen, mass = (np.where(target == 0, 0, shifted) * shares).sum(-1), shares.sum(-1)  # a logit may be -inf
    else:
        chosen, mass = np.where(_one_hot(logits, target, ignore), shifted, 0).sum(-1), 1
    if smoothing is not None:
        chosen, mass = (1 - smoothing) * chosen + smoothing * shifted.mean(-1), (1 - smoothing) * mass + smoothing
    losses = mass * np.log(np.exp(shifted).sum(-1)) - chosen
    if ignore is None or is_soft:
        return losses.mean()
    counted = (target != ignore).astype(losses.dtype)
    return (losses * counted).sum() / np.maximum(counted.sum(), 1)


def _one_hot(logits: Any, labels: Any, ignore: int | None) -> Any:
    if labels.shape != logits.shape[:-1] or labels.dtype.kind not in "iub":
        raise ValueError(
            f"Logits of shape {logits.shape} need integer labels of shape {logits.shape[:-1]}, or probabilities of "
            f"their own shape, but the target is {labels.dtype} of shape {labels.shape}"
        )
    classes = logits.shape[-1]
    outside = (labels < 0) | (labels >= classes)
    if (outside if ignore is None else outside & (labels != ignore)).any():
        raise IndexError(f"A label is not one of the {classes} classes, which count from 0")
    return labels[..., None] == np.arange(classes)


def accuracy(logits: Any, labels: Any) -> Any:
    """The share of the labels whose logit is the largest."""
    predicted = logits.argmax(-1)
    return np.mean(predicted == _matched(predicted, labels))
