"""Neural networks in plain NumPy: the same model runs on ndarrays, on `Array`s and compiled. See docs/training.md."""

from numhlo.nn import initialisers
from numhlo.nn.activations import elu, gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax, softplus, tanh
from numhlo.nn.attention import MultiHeadAttention
from numhlo.nn.basic import Dense, Dropout, Embedding, Flatten, Residual, Sequential
from numhlo.nn.checkpoints import CheckpointError, load_checkpoint, save_checkpoint
from numhlo.nn.convolution import AvgPool, Conv, ConvTranspose, GlobalAvgPool, MaxPool
from numhlo.nn.evaluation import evaluate
from numhlo.nn.fitting import History, fit
from numhlo.nn.losses import accuracy, binary_cross_entropy, cross_entropy, huber_loss, mae_loss, mse_loss
from numhlo.nn.model import eval_mode, freeze, mixed_precision, parameters, summary, train_mode, unfreeze
from numhlo.nn.normalisation import BatchNorm, GroupNorm, LayerNorm
from numhlo.nn.recurrent import GRU, LSTM
from numhlo.nn.training import Objective, TrainState

__all__ = [
    "GRU",
    "LSTM",
    "AvgPool",
    "BatchNorm",
    "CheckpointError",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool",
    "GroupNorm",
    "History",
    "LayerNorm",
    "MaxPool",
    "MultiHeadAttention",
    "Objective",
    "Residual",
    "Sequential",
    "TrainState",
    "accuracy",
    "binary_cross_entropy",
    "cross_entropy",
    "elu",
    "eval_mode",
    "evaluate",
    "fit",
    "freeze",
    "gelu",
    "huber_loss",
    "initialisers",
    "leaky_relu",
    "load_checkpoint",
    "log_softmax",
    "mae_loss",
    "mixed_precision",
    "mse_loss",
    "parameters",
    "relu",
    "save_checkpoint",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "summary",
    "tanh",
    "train_mode",
    "unfreeze",
]
IS_PLAIN_NUMPY = True
