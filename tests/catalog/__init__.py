"""One-line test cases for the traced functions, by family. Tests of values and of derivatives both run them."""

import importlib
import pkgutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

BOOLS = (np.bool_,)
INTEGERS = (np.int8, np.uint8, np.int64)
FLOATS = (np.float32, np.float64)
COMPLEX = (np.complex128,)
REALS = (np.int32, *FLOATS)
NUMBERS = (np.int8, *FLOATS, *COMPLEX)
EVERY_DTYPE = (
    *(np.dtype(code).type for code in "?bhilBHILefdFD"),
    ml_dtypes.bfloat16,
)


@dataclass
class Case:
    function: object  # its key in the table
    call: Callable
    shapes: tuple
    dtypes: tuple
    domain: tuple
    edges: bool
    smooth: bool
    slack: float

    @property
    def name(self):
        return getattr(self.function, "__qualname__", None) or self.function.__name__

    def arguments(self, dtype, edges=False):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return tuple(sample(rng, shape, dtype, self.domain, edges) for shape in self.shapes)


CASES = []


def case(function, *shapes, call=None, dtypes=NUMBERS, domain=(-3, 3), edges=True, smooth=True, slack=1):
    """Test `call`, by default the function itself, on one array per shape, all of one dtype.

    domain: the range of ordinary values. edges: also try NaN, infinities, signed zeros and integer limits.
    smooth: the float64 case can be checked against finite differences. slack: multiplies the tolerance.
    """
    CASES.append(Case(function, call or function, shapes, dtypes, domain, edges, smooth, slack))


def sample(rng, shape, dtype, domain=(-3, 3), edges=False):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        array = np.asarray(rng.integers(max(np.ceil(domain[0]), limits.min), domain[1], shape, endpoint=True), dtype)
        special = [limits.min, limits.max, 0, 1]
    else:
        values = rng.uniform(*domain, shape) + (1j * rng.uniform(*domain, shape) if dtype.kind == "c" else 0)
        array = np.asarray(values).astype(dtype)
        special = [0.0, 1.0, -1.0] if dtype.kind == "c" else [np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0, -1.0]
    if edges:
        places = rng.permutation(array.size)[: min(len(special), (array.size + 1) // 2)]
        array.reshape(-1)[places] = rng.permutation(np.array(special, dtype))[: len(places)]
    return array


def load():
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return CASES
