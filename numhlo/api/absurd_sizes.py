"""Arrays so large that XLA's compiler fails or crashes, where for merely large ones it reports a lack of memory."""

from numhlo.ir import Region
from numhlo.ir.primitives import argsort
from numhlo.runtime.failures import size_text

_BYTES = 1 << 56  # XLA's sizes overflow a little beyond this
_SORTED_LENGTH = 1 << 33  # the CPU's compiler divides by zero on a much longer sort


def require_possible(graph: Region) -> None:
    for node in graph.walk():
        for value in node.outputs:
            if value.type.nbytes >= _BYTES or (node.op is argsort and max(value.shape) > _SORTED_LENGTH):
                size = size_text(value.type.nbytes)
                raise MemoryError(f"An array of type {value.type} would take {size}.\n{node.location.excerpt()}")
