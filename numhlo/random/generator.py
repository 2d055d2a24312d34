"""The generator."""

from typing import Any

import numpy as np

from numhlo import ops


class Generator:
    def __init__(self, seed: Any = None) -> None:
        self.state = np.array([np.random.SeedSequence(seed).generate_state(1, np.uint64)[0], 0], np.uint64)

    def _bits(self, size: Any) -> Any:
        bits = ops.random_bits(self.state[0], self.state[1], () if size is None else size)
        self.state[1:] += bits.size
        return bits

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        digits = np.finfo(dtype).nmant + 1
        return (self._bits(size) >> (64 - digits)).astype(dtype) * 2.0**-digits

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self.random(size)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return np.sqrt(-2 * np.log1p(-self.random(size, dtype))) * np.cos(2 * np.pi * self.random(size, dtype))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * self.standard_normal(size)

    def permutation(self, x: int) -> Any:
        return np.argsort(self._bits(x), kind="stable")


def default_rng(seed: Any = None) -> Generator:
    return seed if isinstance(seed, Generator) else Generator(seed)
