"""Random numbers that are drawn on the device, inside compiled code."""

from numhlo.random.generator import Generator, default_rng

__all__ = ["Generator", "default_rng"]
IS_PLAIN_NUMPY = True
