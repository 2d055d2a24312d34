"""Batches of data, and their way to the device. See docs/training.md."""

from numhlo.data.loader import Loader
from numhlo.data.prefetching import prefetch

__all__ = ["Loader", "prefetch"]
IS_PLAIN_NUMPY = True
