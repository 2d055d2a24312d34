"""Finds a mask's true positions in one sequential pass, in place of a running sum and a scatter."""

from collections.abc import Mapping, Sequence

import numpy as np

from numhlo.ir import Node, Region, Value, current_builder, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.effects import counted
from numhlo.passes.cpu.sampling import Sampler
from numhlo.passes.cpu.strips import strips
from numhlo.passes.cpu.true_lengths import is_long_vector, mask_limit, with_prefix


def _flags_of(node: Node) -> Value | None:
    """If `node` scatters each true position of a mask to its rank: the mask as zeros and ones."""
    if node.op is not p.scatter or len(node.inputs) != 3 or node.params["combine"] != "set":
        return None
    blank, positions, ranks = node.inputs
    choice = ranks.made_by(p.select)
    if not (choice and is_long_vector(blank) and positions.made_by(p.iota) and ops.uniform(blank) == 0):
        return None
    mask, rank, dropped = choice.inputs
    if is_inverted := ops.uniform(rank) is not None:
        rank, dropped = dropped, rank
    less = rank.made_by(p.sub)
    running = less.inputs[0].made_by(p.cumulative) if less and ops.uniform(less.inputs[1]) == 1 else None
    flags = running.inputs[0].made_by(p.convert) if running and running.params["combine"] == "add" else None
    if flags is None or not ops.uniform(dropped) == blank.size == mask.size:
        return None
    inversion = flags.inputs[0].made_by(p.not_)
    counted_mask = (inversion and inversion.inputs[0]) if is_inverted else flags.inputs[0]
    return flags.output if counted_mask is mask else None


def _comparisons(mask: Value) -> set[Value]:
    """The comparisons of floats that a mask combines, element by element."""
    found, seen, pending = set(), set(), [mask]
    while pending:
        if (node := (value := pending.pop()).node) is None or not node.op.elementwise or value in seen:
            continue
        seen.add(value)
        if node.inputs[0].dtype.kind == "f":
            found.add(value)
        pending += [each for each in node.inputs if each.dtype == mask.dtype]
    return found


def _compacted(mask: Value, stored: Mapping[Value, Value]) -> tuple[Value, Value]:
    """`stored` has parts of the mask that are already computed, as far as the mask can be true."""
    limit = mask_limit(mask)
    length = ops.as_index(mask.size) if limit is None else limit
    narrow = np.min_scalar_type(mask.size)  # the padding is filled in full, so its size counts

    def step(sampler: Sampler, real: Value, positions: Value, count: Value) -> Sequence[Value]:
        for part, known in stored.items():
            sampler.assume(part, [sampler.front], sampler.of(known))
        flags = ops.emit(marks.barrier, sampler.of(mask) & real)

        def note(lane: Value, positions: Value, count: Value) -> list[Value]:
            # Every position is written and only the true ones are kept, so there is no branch to mispredict.
            position = ops.reshape(ops.minimum(sampler.front.first + lane, mask.size - 1), (1,))
            is_true = ops.as_index(ops.reshape(ops.dynamic_slice(flags, [lane], (1,)), ()))
            return [ops.update_slice(positions, ops.convert(position, narrow), [count]), count + is_true]

        return ops.repeat(flags.size, [positions, count], note)

    positions, count = strips([mask], length, [ops.full(mask.shape, 0, narrow), ops.as_index(0)], step)
    # If all are true, a write past the end lands on the last place, which holds the last position.
    after_last = ops.reshape(ops.select(count < mask.size, ops.as_index(0), mask.size - 1), (1,))
    positions = ops.as_index(ops.update_slice(positions, ops.convert(after_last, narrow), [count]))
    return ops.emit(counted, positions, count), ops.bounded(count, 0, mask.size)


class _Compactor(Copier):
    def __init__(self, flags: set[Value]) -> None:
        super().__init__()
        self.flags = flags
        self.masks: dict[Value | None, list[Value]] = {}  # by their limits
        for mask in (each.node.inputs[0] for each in flags if each.node):
            self.masks.setdefault(mask_limit(mask), []).append(mask)
        self.parts: dict[tuple[Value, Value, Region], Value] = {}
        self.found: dict[tuple[Value, Region], tuple[Value, Value]] = {}

    def _shared_parts(self, mask: Value) -> dict[Value, Value]:
        """As in `x[keep]` and `x[~keep]`, where one comparison serves both masks."""
        if (limit := mask_limit(mask)) is None:
            return {}
        siblings = [other for other in self.masks[limit] if other is not mask]
        shared = _comparisons(mask) & {part for other in siblings for part in _comparisons(other)}
        if len(shared) != 1:
            return {}
        part, key = self.get(shared.pop()), (limit, current_builder().region)
        if (part, *key) not in self.parts:
            self.parts[part, *key] = with_prefix(part, self.get(limit), ops.zeros(part.type))
        return {part: self.parts[part, *key]}

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        counts = node.op is p.reduce and node.params["combine"] == "add" and node.inputs[0] in self.flags
        flags = node.inputs[0] if counts else _flags_of(node)
        if flags is None or flags.node is None:
            return super().emit(node, inputs)
        key = flags, node.output.region
        if key not in self.found:
            mask = flags.node.inputs[0]
            self.found[key] = _compacted(self.get(mask), self._shared_parts(mask))
        return [self.found[key][counts]]


def compact_in_one_pass(graph: Region) -> Region:
    flags = {found for found in map(_flags_of, graph.walk()) if found is not None}
    return _Compactor(flags).graph(graph) if flags else graph
