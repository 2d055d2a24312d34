"""What depends on what, within one region."""

from collections.abc import Iterable

from numhlo.ir import Node, Region, Value


def derived(region: Region, sources: Iterable[Value]) -> set[Value]:
    """`sources`, and the values of `region` that depend on them."""
    found = set(sources)
    for node in region.nodes:
        if not found.isdisjoint(node.operands()):
            found.update(node.outputs)
    return found


def needed_for(region: Region, roots: Iterable[Value]) -> list[Node]:
    """The nodes of `region` that `roots` depend on, in order."""
    wanted, nodes = set(roots), []
    for node in reversed(region.nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.operands())
            nodes.append(node)
    return nodes[::-1]


def is_plain(nodes: Iterable[Node]) -> bool:
    """Whether the nodes can run at any time, and even in vain."""
    return not any(node.regions or node.effectful for node in nodes)
