"""The faults of XLA that only some versions of jaxlib have. The code that works around one asks for it by name."""

import functools
from typing import NamedTuple

Version = tuple[int, ...]


@functools.cache
def _installed() -> Version:
    import jaxlib.version

    return jaxlib.version.__version_info__


class Fault(NamedTuple):
    since: Version = ()
    fixed_in: Version = (2**31,)

    def __bool__(self) -> bool:
        """Whether the installed jaxlib has it."""
        return self.since <= _installed() < self.fixed_in


DROPS_BARRIERS = Fault(fixed_in=(0, 12))  # It fuses across them, and copies an array into and out of a loop.
LOSES_NAN_IN_EXTREMA = Fault(fixed_in=(0, 12))  # Its library kernels do, for large arrays.
ABORTS_ON_ONE_KERNEL_CALLS = Fault(fixed_in=(0, 12))  # It does if they have a branch or an unused parameter.
FLUSHES_DENORMALS = Fault(fixed_in=(0, 12, 2))  # The option that stops this does nothing.
SLOW_MATRIX_BY_VECTOR = Fault(since=(0, 12, 2))  # It does not vectorise such a product.
