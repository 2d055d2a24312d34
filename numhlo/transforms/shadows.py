"""Computes what follows a decomposition a second time, from values that `spectra` has moved apart.

Derivatives go through these shadows, so the function's own results stay as they are. Shadows are in double precision,
take the decisions of their originals, and have no effects.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Node, Region, Type, Value, current_builder, dtypes, linalg, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier, apply_again
from numhlo.ir.foreign import foreign
from numhlo.transforms.activity import find_active
from numhlo.transforms.editing import add_carried, add_output, inserting, replacing
from numhlo.transforms.rules.spectra import SPECTRAL, aligned, separated, unit_of, vectors_of

SAME_EIGENVALUE = 1e-4  # of the largest one


def with_shadows(
    nodes: Sequence[Node], inputs: Iterable[Value], outputs: Sequence[Value]
) -> tuple[Sequence[Node], Sequence[Value]]:
    """The nodes and outputs to differentiate in the place of these. `nodes` end their region."""
    everything = [*nodes, *(inner for node in nodes for region in node.regions for inner in region.walk())]
    spectral = [node for node in everything if node.op in SPECTRAL]
    if not any(map(vectors_of, spectral)):
        return nodes, outputs
    active = find_active(nodes, inputs, outputs)
    if all(active.isdisjoint(vectors_of(node)) for node in spectral):
        return nodes, outputs
    builder, location = current_builder(), current_builder().location
    region = next(output.region for output in outputs if output in active)
    nodes = [node for node in nodes if node.op is not p.constant]
    weaver, start = _ShadowWeaver(everything, active), region.nodes.index(nodes[0])
    weaver.spread(nodes)
    found = weaver.weave(region, nodes[0], outputs)
    with inserting(region):
        found = [ops.convert(shadow, output.dtype) for shadow, output in zip(found, outputs, strict=True)]
    builder.location = location
    return region.nodes[start:], found


def _wide(dtype: np.dtype) -> np.dtype:
    if not dtypes.is_inexact(dtype):
        return dtype
    return dtypes.COMPLEX128 if dtype.kind == "c" else dtypes.FLOAT64


class _ShadowWeaver:
    def __init__(self, everything: Sequence[Node], active: set[Value]) -> None:
        self.shadows: dict[Value, Value] = {}
        self.shadowed: set[Value] = set()
        self.sources: dict[Node, dict[str, Any]] = {}  # the decompositions to separate, and how
        self._add_sources(everything, active)

    def _add_sources(self, nodes: Sequence[Node], active: set[Value] | None) -> None:
        users, order = defaultdict(list), marks.derivatives_around.get() + 1
        for node in nodes:
            for value in node.inputs:
                users[value].append(node)
        for node in nodes:
            if node.op in SPECTRAL and (active is None or not active.isdisjoint(node.outputs)):
                how: dict[str, Any] = {"order": order} if order > 1 else {}
                if vectors_of(node) and (unit := unit_of(node.output, users)) is not None:
                    how["unit"] = unit
                self.sources[node] = {} if "order" in node.params else how

    def _follow(self, sources: Sequence[Value], targets: Sequence[Value]) -> bool:
        new = {target for source, target in zip(sources, targets, strict=True) if source in self.shadowed}
        new -= self.shadowed
        self.shadowed |= new
        return bool(new)

    def spread(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.op is p.cond:
                for region in node.regions:
                    self.spread(region.nodes)
                    self._follow(region.results, node.outputs)
            elif node.op is p.while_:
                body = node.regions[1]
                self._follow(node.inputs, body.params)
                self.spread(body.nodes)
                while self._follow(body.results, body.params):
                    self.spread(body.nodes)
                self._follow(body.params, node.outputs)
            elif node.op is marks.barrier:
                self._follow(node.inputs, node.outputs)
            elif node in self.sources or self._passes_on(node):
                self.shadowed.update(node.outputs[:-1] if node.op in SPECTRAL else node.outputs)

    def _passes_on(self, node: Node) -> bool:
        """Comparisons keep their results, but the pivots of a shadow's factorisation belong to it."""
        reached = [value for value in node.operands() if value in self.shadowed]
        if not reached or node.op.effectful or node.op is p.bitcast:
            return False
        return any(dtypes.is_inexact(x.dtype) for x in node.outputs) or not all(
            dtypes.is_inexact(x.dtype) for x in reached
        )

    def shadow(self, value: Value) -> Value:
        return self.shadows[value] if value in self.shadows else ops.convert(value, _wide(value.dtype))

    def weave(self, region: Region, first: Node | None, outputs: Sequence[Value]) -> list[Value]:
        with replacing(region, first) as originals:
            for node in originals:
                current_builder().location = node.location
                positions = [k for k, output in enumerate(node.outputs) if output in self.shadowed]
                if positions and node.op in (p.cond, p.while_):
                    found = self._branch(node, positions) if node.op is p.cond else self._loop(node, positions)
                    self.shadows.update(zip([node.outputs[k] for k in positions], found, strict=True))
                    positions = []
                region.nodes.append(node)
                if positions:
                    found = self._copy(node)
                    self.shadows.update({node.outputs[k]: found[k] for k in positions})
            return list(map(self.shadow, outputs))

    def _whole(self, region: Region, outputs: Sequence[Value]) -> list[Value]:
        return self.weave(region, next(iter(region.nodes), None), outputs)

    def _branch(self, node: Node, positions: Sequence[int]) -> list[Value]:
        for region in node.regions:
            added = self._whole(region, [region.results[k] for k in positions])
            region.results = [*region.results, *added]
        return [add_output(node, value.type) for value in added]

    def _loop(self, node: Node, positions: Sequence[int]) -> Sequence[Value]:
        body, first = node.regions[1], len(node.outputs)
        for position in positions:
            self.shadows[body.params[position]] = body.params[add_carried(node, self.shadow(node.inputs[position]))]
        body.results[first:] = self._whole(body, [body.results[k] for k in positions])
        return node.outputs[first:]

    def _copy(self, node: Node) -> Sequence[Value]:
        inputs = list(map(self.shadow, node.inputs))
        if node.op in SPECTRAL:
            return self._decomposition(node, inputs[0])
        if node.regions:
            return current_builder().emit(node.op, inputs, [self._rule(node)], **node.params)
        if node.op is foreign:
            found = apply_again(node, [ops.convert(x, old.dtype) for x, old in zip(inputs, node.inputs, strict=True)])
            return [ops.convert(x, _wide(x.dtype)) for x in found]
        if node.op is p.convert:
            return [ops.convert(inputs[0], _wide(node.output.dtype))]
        return node.outputs if inputs == list(node.inputs) else apply_again(node, inputs)

    def _decomposition(self, node: Node, matrix: Value) -> Sequence[Value]:
        how = self.sources.get(node, {})
        is_same = matrix is node.inputs[0]
        if node.op is linalg.EIG and not is_same:  # its values are not sorted, so a nearby matrix may swap them
            old = ops.convert(node.output, dtypes.COMPLEX128)
            drift = ops.reduce(ops.abs_(apply_again(node, [matrix])[0] - old), "max")
            swapped = drift > ops.reduce(ops.abs_(old), "max") * SAME_EIGENVALUE
            matrix = ops.select(swapped, linalg.surrogate(ops.convert(node.inputs[0], matrix.dtype), matrix), matrix)
        values, *vectors, _ = node.outputs if is_same and not how else apply_again(node, [matrix], **how)
        assert values.node is not None
        values = separated(values.node, values) if node in self.sources else values
        return [values, *(vectors if is_same else aligned(node, vectors))]

    def _rule(self, node: Node) -> Region:
        """The region of a custom rule or of a checkpoint, from shadows to shadows."""
        (original,) = node.regions
        with current_builder().inside(Region()) as region:
            given = [region.add_param(Type(x.shape, _wide(x.dtype))) for x in original.params]
            narrow = [ops.convert(x, old.dtype) for x, old in zip(given, original.params, strict=True)]
            changes = {x: wide for x, wide in zip(narrow, given, strict=True) if dtypes.is_inexact(x.dtype)}
            start = len(region.nodes)
            results = Copier().inline(original, narrow)
            if node.op is marks.checkpoint:
                self._add_sources(list(region.walk()), None)
        self.shadows.update(changes)
        self.shadowed.update(changes)
        copied = region.nodes[start:]
        self.spread(copied)
        region.results = self.weave(region, next(iter(copied), None), results)
        return region
