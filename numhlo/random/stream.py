"""A stream of random bits. Its state is a uint64 array that holds a key and a counter, and is updated in place."""

import math
import secrets
from typing import Any

import numpy as np

from numhlo.ir import Shape, threefry
from numhlo.ops import random_bits
from numhlo.ops.dispatch import is_traced, operation
from numhlo.staging.context import current_staging
from numhlo.tracer.values import TracedScalar, as_shape


@operation
def next_bits(state: Any, shape: Any) -> Any:
    shape = as_shape(shape)
    bits = random_bits(_own_key(state) if is_traced(state) else state[0], state[1], shape)
    state[1:] += np.uint64(math.prod(shape))
    return bits


def _own_key(state: Any) -> Any:
    """The examples of each `vmap` that began after the state was made share it, so each needs another key."""
    staging, slots = current_staging(), [cell.slot for cell in state.cell.sources]
    levels = sum(min(slot.born for slot in slots) < since for since in staging.mapped_since)
    staging.streams.update(slots if levels else ())
    return TracedScalar(threefry.key_per_example(state[0].value, levels))


def _starting_with(key: Any) -> Any:
    return np.stack([key, np.zeros_like(key)])


def fork(state: Any) -> Any:
    """An independent stream, for the price of one word of this one."""
    return _starting_with(next_bits(state, ()))


def _words(seed: Any) -> list[Any]:
    if isinstance(seed, (list, tuple)) or np.ndim(seed):
        return [word for item in seed for word in _words(item)]
    if not isinstance(seed, int) and np.asarray(seed).dtype.kind not in "iu":
        raise TypeError("a seed must be an integer, a sequence of integers, a generator or None")
    if seed < 0:
        raise ValueError("a seed must not be negative")
    if isinstance(seed, int) and seed >> 32 >> 32:
        return [seed % 2**64, *_words(seed >> 64)]
    return [seed]


def seeded(seed: Any) -> Any:
    if seed is None:
        seed = secrets.randbits(64)
    elif isinstance(seed, (np.random.Generator, np.random.BitGenerator, np.random.SeedSequence)):
        source = seed if isinstance(seed, np.random.Generator) else np.random.default_rng(seed)
        seed = source.integers(2**64, dtype=np.uint64)
    key = np.uint64(0)
    for word in _words(seed):
        key = random_bits(key, word, ())
    return _starting_with(key)


def uniform(state: Any, shape: Shape, dtype: Any = np.float64) -> Any:
    """In [0, 1)."""
    bits = next_bits(state, shape)
    if dtype == np.float32:
        return (bits.astype(np.uint32) >> 8).astype(np.float32) * 2.0**-24
    return (bits >> 11).astype(np.float64) * 2.0**-53


def inner_uniform(state: Any, shape: Shape) -> Any:
    """In (0, 1), so that it has a logarithm, as has its complement."""
    return ((next_bits(state, shape) >> 12).astype(np.float64) + 0.5) * 2.0**-52


def first_accepted(state: Any, shape: Shape, dtype: Any, propose: Any) -> Any:
    """Rejection sampling. `propose(state)` gives candidates, and which of them are accepted.

    The attempts draw from a fork, so that later draws do not depend on how many there were.
    """
    attempts = fork(state)
    values, done = np.zeros(shape, dtype), np.zeros(shape, bool)
    while not done.all():
        candidates, accepted = propose(attempts)
        values, done = np.where(done, values, candidates), done | accepted
    return values
