"""Losses: each maps (prediction, target) to the mean over a batch, or to its `reduction`."""

from typing import Any

import numpy as np

import numhlo
from numhlo.nn.activations import softplus


def _as_array(target: Any) -> Any:
    return target if hasattr(target, "dtype") else np.asarray(target)  # an `Array` stays on its device


def _matched(prediction: Any, target: Any, name: str = "target") -> Any:
    """The target, unless it would broadcast the prediction, as shapes (n, 1) and (n,) do."""
    shape = np.shape(target)
    pairs = zip(shape[::-1], prediction.shape[::-1], strict=False)
    if shape != prediction.shape and (len(shape) > prediction.ndim or any(a != b and a != 1 for a, b in pairs)):
        raise ValueError(f"The prediction has shape {prediction.shape}, but the {name} has shape {shape}")
    return target


def _reduced(losses: Any, reduction: str, total: Any = None) -> Any:
    """A mean divides by `total`, or else by the number of losses."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    return np.mean(losses) if total is None else losses.sum() / np.where(total == 0, 1, total)[()]


def _weighed(losses: Any, weight: Any, reduction: str, divides_by_weights: bool = False) -> Any:
    if weight is None:
        return _reduced(losses, reduction)
    losses = losses.astype(float) if losses.dtype.kind in "biu" else losses
    weight = _matched(losses, _as_array(weight), "weight").astype(losses.dtype)
    total = np.broadcast_to(weight, losses.shape).sum() if divides_by_weights else None
    return _reduced(losses * weight, reduction, total)


def mse_loss(prediction: Any, target: Any, *, weight: Any = None, reduction: str = "mean") -> Any:
    error = prediction - _matched(prediction, target)
    return _weighed(np.square(np.abs(error) if error.dtype.kind == "c" else error), weight, reduction, True)


def mae_loss(prediction: Any, target: Any, *, weight: Any = None, reduction: str = "mean") -> Any:
    return _weighed(np.abs(prediction - _matched(prediction, target)), weight, reduction, True)


def huber_loss(prediction: Any, target: Any, delta: float = 1.0, *, weight: Any = None, reduction: str = "mean") -> Any:
    """Half the squared error up to `delta`, and linear beyond it."""
    size = np.abs(prediction - _matched(prediction, target))
    return _weighed(np.where(size <= delta, 0.5 * size * size, delta * (size - 0.5 * delta)), weight, reduction)


def binary_cross_entropy(logits: Any, target: Any, *, weight: Any = None, reduction: str = "mean") -> Any:
    """`target` holds bools or probabilities."""
    losses = softplus(logits) - logits * _matched(logits, _as_array(target)).astype(logits.dtype)
    return _weighed(losses, weight, reduction)


def cross_entropy(
    logits: Any,
    target: Any,
    smoothing: float | None = None,
    ignore: int | None = None,
    *,
    weight: Any = None,
    reduction: str = "mean",
) -> Any:
    """Classes lie along the last axis. `target` holds their numbers or, with the shape of `logits`, probabilities.

    `smoothing` moves that share of each target to all classes evenly. Labels equal to `ignore` do not count.
    `weight` has a number for each class.
    """
    shifted = logits - numhlo.stop_gradient(logits).max(-1, keepdims=True)
    target, scores, mean_weight = _as_array(target), shifted, 1
    if weight is not None:
        if (weight := _as_array(weight).astype(shifted.dtype)).shape != logits.shape[-1:]:
            raise ValueError(f"There are {logits.shape[-1]} classes, but the weight has shape {weight.shape}")
        scores, mean_weight = shifted * weight, weight.mean()
    is_soft = target.shape == logits.shape
    if is_soft:
        shares = target.astype(shifted.dtype)
        chosen = (np.where(target == 0, 0, scores) * shares).sum(-1)  # A logit may be -inf.
        share = (shares if weight is None else shares * weight).sum(-1)
    else:
        is_label = _one_hot(logits, target, ignore)
        chosen, share = np.where(is_label, scores, 0).sum(-1), 1 if weight is None else (is_label * weight).sum(-1)
    mass = share
    if smoothing is not None:
        chosen = (1 - smoothing) * chosen + smoothing * scores.mean(-1)
        mass = (1 - smoothing) * share + smoothing * mean_weight
    losses = mass * np.log(np.exp(shifted).sum(-1)) - chosen
    if is_soft or (ignore is None and weight is None):
        return _reduced(losses, reduction)
    counted = np.ones_like(losses) if ignore is None else (target != ignore).astype(losses.dtype)
    return _reduced(losses * counted, reduction, (counted * share).sum())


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
    """The share of the labels whose logit is the largest. A single logit stands for class 1 if it is positive."""
    if logits.shape == np.shape(labels) and (logits.ndim == 1 or logits.shape[-1] == 1):
        predicted = logits > 0
    else:
        predicted = logits[..., 0] > 0 if logits.shape[-1] == 1 else logits.argmax(-1)
    return np.mean(predicted == _matched(predicted, labels))
