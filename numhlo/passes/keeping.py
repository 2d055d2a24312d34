"""What simplification leaves in a graph that is meant for a kernel, although XLA is better off without it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from numhlo.errors import Location
from numhlo.ir import Node, Region, marks
from numhlo.ir import primitives as p

_kept: ContextVar[Callable[[Node], bool]] = ContextVar("kept", default=lambda node: False)


def is_kept(node: Node) -> bool:
    return _kept.get()(node)


def _branches(region: Region, loops: set[Location], are_kept: bool = True) -> Iterator[Location]:
    """A branch in a loop that was raised must become a select again, or that loop would stay."""
    for node in region.nodes:
        yield from [node.location] * (are_kept and node.op is p.cond)
        for inner in node.regions:
            yield from _branches(inner, loops, node.location in loops if node.op is p.while_ else are_kept)


@contextmanager
def for_kernels(traced: Region, simplified: Region) -> Iterator[bool]:
    """Keeps branches and alternatives while `traced` is simplified again. Gives whether it has any."""
    branches = set(_branches(traced, {node.location for node in simplified.walk() if node.op is p.while_}))
    has_derivatives = any(node.op is p.variable for node in traced.walk())

    def keeps(node: Node) -> bool:
        if node.op is marks.alternative:
            return bool(node.params["is_same"]) or not has_derivatives
        return node.op is p.cond and node.location in branches

    token = _kept.set(keeps)
    try:
        yield any(map(keeps, traced.walk()))
    finally:
        _kept.reset(token)
