"""The random draws that a kernel makes by itself, and where a generator keeps its state.

NumPy's `Generator` exports its distributions as C functions. Any other draw stays a callback.
"""

from __future__ import annotations

import ctypes
import functools
import random
import struct
from typing import Any, NamedTuple, cast

import numpy as np

from numhlo.ir import Node
from numhlo.ir.dtypes import FLOAT64, INT64
from numhlo.ir.effects import Draw, Operand

REQUIRED = object()
UNSUITABLE = 1  # in the place of an address
WORDS = 624  # of a Mersenne Twister

# Each parameter is a name, or a name and its default. A plus sign marks one that must be positive.
_UNIT = ("loc", 0.0), ("+scale", 1.0)
_OF_GENERATOR: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential", "standard_cauchy"), ()),
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _UNIT),
    **dict.fromkeys(("exponential", "rayleigh"), (("+scale", 1.0),)),
    **dict.fromkeys(("chisquare", "standard_t"), ("+df",)),
    **dict.fromkeys(("weibull", "pareto", "power"), ("+a",)),
    "lognormal": (("mean", 0.0), ("+sigma", 1.0)),
    "standard_gamma": ("+shape",),
    "gamma": ("+shape", ("+scale", 1.0)),
    "beta": ("+a", "+b"),
    "uniform": (("low", 0.0), ("high", 1.0)),
    "poisson": (("+lam", 1.0),),
    "geometric": ("+p",),
    "binomial": ("n", "+p"),
    "integers": ("low", ("high", None)),
    "choice": ("a",),
}
_SHARED_WITH_GENERATOR = ("random", "standard_normal", "standard_exponential", "normal", "exponential", "lognormal")
_OF_RANDOM_STATE = {
    **{name: _OF_GENERATOR[name] for name in (*_SHARED_WITH_GENERATOR, "uniform", "poisson", "laplace", "choice")},
    **dict.fromkeys(("random_sample", "rand", "randn"), ()),
    "randint": _OF_GENERATOR["integers"],
}
_OF_PYTHON = {
    "random": (),
    **dict.fromkeys(("uniform", "randint"), ("a", "b")),
    **dict.fromkeys(("gauss", "normalvariate"), (("mu", 0.0), ("sigma", 1.0))),
    "randrange": ("start", ("stop", None)),
    "expovariate": ("+lambd",),
    "choice": ("seq",),
}
_TABLES = {np.random.Generator: _OF_GENERATOR, np.random.RandomState: _OF_RANDOM_STATE, random.Random: _OF_PYTHON}
ON_INTEGERS = ("integers", "randint", "randrange", "choice")


class Recipe(NamedTuple):
    draw: Draw
    arguments: list[Any]  # each a number, an `Operand` or None
    positive: list[bool]


def recipe_for(node: Node) -> Recipe | None:
    draw: Draw | None = getattr(node.params["function"], "draw", None)
    if draw is None or (parameters := _TABLES[draw.cls].get(draw.name)) is None or not is_understood(draw.cls):
        return None
    pairs = [each if isinstance(each, tuple) else (each, REQUIRED) for each in parameters]
    names = [name.lstrip("+") for name, _ in pairs]
    sizes = len(draw.args) if draw.name in ("rand", "randn") else draw.cls is not random.Random
    if len(draw.args) > len(names) + sizes or draw.kwargs.keys() - {*names, "size"}:
        return None
    given = dict(zip(names, draw.args, strict=False)) | draw.kwargs
    arguments = [given.get(name, default) for name, (_, default) in zip(names, pairs, strict=True)]
    if draw.cls is random.Random and draw.name == "choice" and isinstance(arguments[0], range):
        arguments = [len(arguments[0])]  # The trace has made it a draw of a position.
    whole = len(names) if draw.name in ON_INTEGERS else draw.name == "binomial"
    for at, argument in enumerate(arguments):
        is_omitted = argument is None and pairs[at][1] is None
        if not is_omitted and not _is_exact(node, argument, at < whole, draw.cls is random.Random):
            return None
    is_plain = node.outputs[1].dtype in (FLOAT64, INT64) and node.outputs[1].size
    return Recipe(draw, arguments, [name[0] == "+" for name, _ in pairs]) if is_plain else None


def _is_exact(node: Node, argument: object, is_whole: bool, is_pythons: bool) -> bool:
    """Whether the generator would compute with it as an int64 or a float64."""
    if isinstance(argument, Operand):
        dtype = node.inputs[argument.position].dtype
    elif isinstance(argument, (int, float, np.number)) and -(2**53) < cast(float, argument) < 2**53:
        dtype = np.asarray(argument).dtype
    else:
        return False
    if is_pythons:
        return dtype == INT64 or (dtype == FLOAT64 and not is_whole)
    return dtype.kind == "i" or (dtype.kind == "f" and not is_whole)


@functools.cache
def distributions() -> ctypes.CDLL:
    return ctypes.CDLL(np.random._generator.__file__)


def _contents(generator: object) -> bytes:
    return ctypes.string_at(id(generator), type(generator).__basicsize__)


@functools.cache
def spare_offset() -> int:
    """Where a `RandomState` has the address of its bit generator, a flag, and a normal number that is left over."""
    probe = np.random.RandomState(0)
    probe.standard_normal()
    state: Any = probe.get_state(legacy=False)
    offset = _contents(probe).find(struct.pack("d", state["gauss"])) - 16
    address, flag = struct.unpack_from("Pi", _contents(probe), max(offset, 0))
    return offset if flag == 1 and 0 < address - id(probe) < type(probe).__basicsize__ else -1


@functools.cache
def is_understood(cls: type) -> bool:
    """Whether this version of NumPy or Python lays its generator out as the kernels expect."""
    if cls is random.Random:
        *words, index = (probe := random.Random(0)).getstate()[1]
        return _contents(probe).startswith(struct.pack(f"i{WORDS}I", index, *words), object.__basicsize__)
    return hasattr(distributions(), "random_bounded_uint64_fill") and spare_offset() > 0


def address_of(draw: Draw, run: np.ndarray) -> int:
    """Of the generator's state. No other thread can draw from it until this one lets Python run again."""
    generator = draw.generator(int(run))
    if type(generator) not in (draw.cls,):
        return UNSUITABLE
    if draw.cls is random.Random:
        return UNSUITABLE if vars(generator).keys() - {"gauss_next"} else id(generator)
    bits = generator.bit_generator if draw.cls is np.random.Generator else generator._bit_generator
    address = bits.ctypes.bit_generator.value if draw.cls is np.random.Generator else id(generator) + spare_offset()
    with bits.lock:  # Another thread may be filling an array without the interpreter's lock.
        return int(address)
