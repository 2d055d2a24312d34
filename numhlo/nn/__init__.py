"""Neural networks in plain NumPy: the same model runs on ndarrays, on `Array`s and compiled. See docs/training.md."""

from numhlo.nn import initialisers
from numhlo.nn.activations import elu, gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax, softplus, tanh
from numhlo.nn.basic import Dense, Embedding, Flatten, Residual, Sequential
from numhlo.nn.losses import accuracy, binary_cross_entropy, cross_entropy, huber_loss, mae_loss, mse_loss
from numhlo.nn.model import eval_mode, freeze, mixed_precision, parameters, summary, train_mode, unfreeze
from numhlo.nn.training import Objective, TrainState

__all__ = [
    "Dense",
    "Embedding",
    "Flatten",
    "Objective",
    "Residual",
    "Sequential",
    "TrainState",
    "accuracy",
    "binary_cross_entropy",
    "cross_entropy",
    "elu",
    "eval_mode",
    "freeze",
    "gelu",
    "huber_loss",
    "initialisers",
    "leaky_relu",
    "log_softmax",
    "mae_loss",
    "mixed_precision",
    "mse_loss",
    "parameters",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "summary",
    "tanh",
    "train_mode",
    "unfreeze",
]
