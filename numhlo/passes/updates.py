"""Shortens chains of writes to one array. It looks ahead, since a version that anything else reads must stay."""

from collections.abc import Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.passes.rewriting import Rule, original, rewrite, rule
from numhlo.passes.rules.slices import READS, Box


def _chains(graph: Region) -> list[list[tuple[Node, list[Node | None]]]]:
    """The runs of writes, latest first, each with the other users of its result. None is a region's result."""
    nodes = list(graph.walk())
    writes = [node for node in nodes if node.op is p.update_slice]
    users: dict[Value, list[Node | None]] = {write.output: [] for write in writes}
    uses = [(x, None) for region in (graph, *(r for node in nodes for r in node.regions)) for x in region.results]
    for value, user in (*uses, *((x, node) for node in nodes for x in node.inputs)):
        if value in users:
            users[value].append(user)
    chains, seen = [], set()
    for last in reversed(writes):
        chain, write, later = [], last, None
        while write not in seen:
            seen.add(write)
            others = users[write.output]
            if later is not None:
                others.remove(later)
            chain.append((write, others))
            earlier = write.inputs[0].made_by(p.update_slice)
            if earlier is None or earlier.output.region is not last.output.region:
                break
            write, later = earlier, write
        chains += [chain] * (len(chain) > 1)
    return chains


def _overwritten(chain: Sequence[tuple[Node, list[Node | None]]]) -> list[Node]:
    """The writes that a later one repeats, with nothing between them but reads of single elements."""
    found, covered = [], set[tuple[object, ...]]()
    for write, users in chain:
        box = Box.of(write)
        key = (*box.starts, *box.shape)
        are_elements = (user and user.op in READS and user.output.size == write.inputs[1].size == 1 for user in users)
        if key in covered and all(are_elements):
            found.append(write)
        covered = set() if users else covered
        covered.add(key)
    return found


def drop_overwritten_writes(graph: Region, rules: Sequence[Rule]) -> Region:
    dropped = {write.output for chain in _chains(graph) for write in _overwritten(chain)}
    skipped: dict[Value, Node] = {}

    @rule(p.update_slice)
    def skip(node: Node) -> Value | None:
        if node.output not in dropped:
            return None
        skipped[node.output] = node
        return node.inputs[0]

    @rule(*READS)
    def read_past(node: Node) -> Value | None:
        if (write := skipped.get(original(node).inputs[0])) is None:
            return None
        box, written, is_same = Box.of(node), Box.of(write), ops.constant(True)
        for axis in range(len(box.whole)):
            is_same &= ops.eq(ops.as_index(box.true_start(axis)), ops.as_index(written.true_start(axis)))
        return ops.select(is_same, write.inputs[1], box.read(node.inputs[0]))

    return rewrite(graph, [skip, read_past, *rules]) if dropped else graph


def _neighbours(chain: Sequence[tuple[Node, list[Node | None]]]) -> list[tuple[int, list[Node]]]:
    """Runs of writes that together fill one window, in the order of their places along an axis."""
    runs: list[tuple[int, list[Node]]] = []
    axis, run, size = -1, list[Node](), 0
    for write, users in chain:
        size += write.inputs[1].size
        joins = run and not users and size <= thresholds.JOINED_ELEMENTS
        if joins and (found := _touching(write, run[0])) is not None and axis in (-1, found):
            axis, run = found, [write, *run]
        elif joins and (found := _touching(run[-1], write)) is not None and axis in (-1, found):
            axis, run = found, [*run, write]
        else:
            runs.append((axis, run))
            axis, run, size = -1, [write], write.inputs[1].size
    return [(axis, run) for axis, run in (*runs, (axis, run)) if len(run) > 1]


def _touching(first: Node, second: Node) -> int | None:
    """The axis along which the second write goes on where the first ends."""
    a, b = Box.of(first), Box.of(second)
    differing = [k for k in range(len(a.whole)) if (a.starts[k], a.shape[k]) != (b.starts[k], b.shape[k])]
    if len(differing) != 1:
        return None
    start, (axis,) = a.starts[differing[0]], differing
    return axis if isinstance(start, int) and b.starts[axis] == start + a.shape[axis] else None


def join_neighbouring_writes(graph: Region, rules: Sequence[Rule]) -> Region:
    """`out[0] = a; out[1] = b` is one write of both, or all of `out`."""
    runs = {write: found for chain in _chains(graph) for found in _neighbours(chain) for write in found[1]}
    waiting: dict[Node, Node] = {}

    @rule(p.update_slice)
    def join(node: Node) -> Value | None:
        if original(node) not in runs:
            return None
        axis, run = runs[original(node)]
        waiting[original(node)] = node
        if not all(map(waiting.__contains__, run)):
            return node.inputs[0]
        update = ops.concatenate([waiting[write].inputs[1] for write in run], axis)
        return ops.update_slice(node.inputs[0], update, waiting[run[0]].inputs[2:])

    return rewrite(graph, [join, *rules]) if runs else graph
