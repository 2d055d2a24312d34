"""The former place of `needed_for`."""

from collections.abc import Iterable

from numhlo.ir import Node, Region, Value, dataflow


def needed_for(region: Region, roots: Iterable[Value]) -> list[Node]:
    return dataflow.needed_for(region.nodes, roots)
