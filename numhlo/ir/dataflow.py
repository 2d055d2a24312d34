"""What depends on what, in a run of nodes of one region."""

from collections.abc import Iterable, Sequence

from numhlo.ir.graph import Node, Value


def derived(nodes: Iterable[Node], sources: Iterable[Value]) -> set[Value]:
    """`sources`, and the results of `nodes` that depend on them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.operands()):
            found.update(node.outputs)
    return found


def needed_for(nodes: Sequence[Node], roots: Iterable[Value]) -> list[Node]:
    """Those of `nodes` that `roots` depend on, in order."""
    wanted, needed = set(roots), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.operands())
            needed.append(node)
    return needed[::-1]


def inputs_of(nodes: Sequence[Node]) -> list[Value]:
    """The values that `nodes` use and do not make, in order of first use."""
    made = {output for node in nodes for output in node.outputs}
    used = dict.fromkeys(value for node in nodes for value in node.operands())
    return [value for value in used if value not in made]


def is_plain(nodes: Iterable[Node]) -> bool:
    """Whether the nodes can run at any time, and even in vain."""
    return not any(node.regions or node.effectful for node in nodes)
