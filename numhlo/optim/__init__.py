"""Optimisers and schedules, in plain NumPy. See docs/training.md."""

from numhlo.optim.descent import SGD, Adam, AdamW, RMSProp
from numhlo.optim.modifiers import Accumulate, ClipNorm, ClipValue, WeightDecay
from numhlo.optim.rule import Chain, Rule
from numhlo.optim.schedules import CosineDecay, ExponentialDecay, LinearDecay, Piecewise, Warmup

__all__ = [
    "SGD",
    "Accumulate",
    "Adam",
    "AdamW",
    "Chain",
    "ClipNorm",
    "ClipValue",
    "CosineDecay",
    "ExponentialDecay",
    "LinearDecay",
    "Piecewise",
    "RMSProp",
    "Rule",
    "Warmup",
    "WeightDecay",
]
IS_PLAIN_NUMPY = True
