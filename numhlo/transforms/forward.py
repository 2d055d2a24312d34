"""Forward-mode differentiation. Tangents are woven in beside the nodes, so that loops and effects still run once."""

from collections.abc import Mapping, Sequence

from numhlo.errors import DerivedLocation
from numhlo.ir import Node, Region, Value, current_builder, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.matrices import is_finite
from numhlo.transforms.activity import find_active, require_outside_arena
from numhlo.transforms.custom import apply_rule, arguments_of
from numhlo.transforms.editing import add_carried, add_output, has_custom_rules, replacing
from numhlo.transforms.reverse.sweep import Sweep
from numhlo.transforms.rules.partials import PARTIALS, factors_of, scaled
from numhlo.transforms.rules.tables import Changes, forward
from numhlo.transforms.shadows import with_shadows
from numhlo.transforms.shortcuts import find_shortcut
from numhlo.transforms.zeros import Zeros


def push_forward(
    nodes: Sequence[Node], tangents: Mapping[Value, Value], outputs: Sequence[Value], status: list[Value]
) -> list[Value]:
    """The tangents of `outputs`. `nodes` end the current region; `tangents` and `status` must exist before them."""
    builder, location = current_builder(), current_builder().location
    require_outside_arena(nodes, tangents, outputs)
    nodes, outputs = with_shadows(nodes, tangents, outputs)
    weaver = _Weaver(find_active(nodes, tangents, outputs), dict(tangents), status)
    found = weaver.weave(builder.region, nodes, outputs)
    builder.location = location
    return found


def _through_partials(node: Node, tangents: Changes) -> Value:
    terms = []
    for position, change in enumerate(tangents):
        if change is None:
            continue
        for factor in factors_of(node, position):
            # Where the result has saturated, an infinite tangent ends. At an input of zero, as in `sqrt(x) ** 2`, the
            # product of the two may have any limit.
            if not ops.uniform(factor):
                ends = ops.eq(factor, 0) & ~is_finite(change)
                ends = ends if node.op in (p.max_, p.min_) else ends & ops.ne(node.inputs[position], 0)
                change = ops.select(ends, 0, change)
            change = scaled(change, factor, True)
        terms.append(ops.convert(change, node.output.dtype))
    return sum(terms[1:], terms[0])


class _Weaver:
    def __init__(self, active: set[Value], tangents: dict[Value, Value], status: list[Value]) -> None:
        self.active, self.tangents, self.status = active, tangents, status

    def tangent(self, value: Value) -> Value:
        return self.tangents[value] if value in self.tangents else ops.zeros(value.type)

    def weave(self, region: Region, nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Value]:
        with replacing(region, nodes[0] if nodes else None) as originals:
            for node in originals:
                current_builder().location = DerivedLocation(*node.location)
                active = [k for k, x in enumerate(node.outputs) if x in self.active and x not in self.tangents]
                if active and node.op in (p.cond, p.while_):
                    found = self._branch(node, active) if node.op is p.cond else self._loop(node, active)
                    node.effectful = any(inner.effectful for each in node.regions for inner in each.nodes)
                    self.tangents.update(zip([node.outputs[k] for k in active], found, strict=True))
                    active = []
                region.nodes.append(node)
                if active:
                    pairs = zip(node.outputs, self._by_rule(node), strict=True)
                    self.tangents.update({output: tangent for output, tangent in pairs if tangent is not None})
            return list(map(self.tangent, outputs))

    def _by_rule(self, node: Node) -> Changes:
        tangents = [self.tangents.get(value) for value in node.inputs]
        if node.op in marks.CUSTOM:
            return self._custom(node)
        if node.op is marks.checkpoint:
            return tangents
        if all(tangent is None for tangent in tangents):
            return [None] * len(node.outputs)
        if node.op not in PARTIALS:
            return forward(node, tangents)
        shortcut = find_shortcut(node)
        if shortcut is None or shortcut.source not in self.tangents:
            return [_through_partials(node, tangents)]
        direct = scaled(self.tangents[shortcut.source], shortcut.factor(), True)
        direct = ops.reshape(ops.convert(direct, node.output.dtype), node.output.shape)
        return [ops.select(shortcut.where(), direct, _through_partials(node, tangents)) if shortcut.where else direct]

    def _custom(self, node: Node) -> Changes:
        tangents = list(map(self.tangent, arguments_of(node, self.active)))
        if node.op is marks.custom_jvp:
            return apply_rule(node, tangents, self.status)
        sweep = Sweep(current_builder().region, set(), self.status, Zeros.SATURATED)
        types = [output.type for output in node.outputs]
        return sweep.transposed(lambda cotangents: apply_rule(node, cotangents, self.status), types, tangents)

    def _branch(self, node: Node, active: Sequence[int]) -> list[Value]:
        threaded, before = len(self.status) if has_custom_rules(node) else 0, list(self.status)
        for region in node.regions:
            self.status[:] = before
            tangents = self.weave(region, region.nodes, [region.results[position] for position in active])
            added = [*self.status[:threaded], *tangents]
            region.results = [*region.results, *added]
        outputs = [add_output(node, value.type) for value in added]
        self.status[:threaded] = outputs[:threaded]
        return outputs[threaded:]

    def _loop(self, node: Node, active: Sequence[int]) -> Sequence[Value]:
        body, first = node.regions[1], len(node.outputs)
        threaded = len(self.status) if has_custom_rules(node) else 0
        for initial in [*self.status[:threaded], *(self.tangent(node.inputs[position]) for position in active)]:
            add_carried(node, initial)
        self.status[:threaded] = body.params[first : first + threaded]
        self.tangents.update(zip([body.params[k] for k in active], body.params[first + threaded :], strict=True))
        tangents = self.weave(body, body.nodes, [body.results[position] for position in active])
        body.results[first:] = [*self.status[:threaded], *tangents]
        self.status[:threaded] = node.outputs[first : first + threaded]
        return node.outputs[first + threaded :]
