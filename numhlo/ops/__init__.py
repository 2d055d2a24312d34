"""What NumPy cannot spell. Each function runs on ndarrays, on `Array`s and in compiled code."""

from numhlo.ops.bits import random_bits
from numhlo.ops.convolution import conv, conv_transpose
from numhlo.ops.pooling import reduce_window

__all__ = ["conv", "conv_transpose", "random_bits", "reduce_window"]
IS_PLAIN_NUMPY = True
