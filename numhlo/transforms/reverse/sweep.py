"""Reverse-mode differentiation of nodes that are already in the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from numhlo.errors import DerivedLocation
from numhlo.ir import Node, Region, Type, Value, current_builder, linalg, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.transforms.activity import find_active, require_outside_arena
from numhlo.transforms.custom import apply_rule, arguments_of
from numhlo.transforms.editing import Bookmark, new_variable
from numhlo.transforms.preparation import with_loops_raised
from numhlo.transforms.reverse import control
from numhlo.transforms.reverse.cotangents import Cotangents, is_narrow, stored_read
from numhlo.transforms.rules.partials import PARTIALS, STEEP, factors_of, scaled
from numhlo.transforms.rules.tables import REVERSE, Changes, forward, or_zeros
from numhlo.transforms.rules.transposes import MASKED, TRANSPOSES, has_transpose
from numhlo.transforms.shadows import with_shadows
from numhlo.transforms.shortcuts import find_shortcut
from numhlo.transforms.zeros import Zeros, may_overflow, only_for_used_matrices, splits, zeros_made_by


def pull_back(
    nodes: Sequence[Node], inputs: Sequence[Value], seeds: Iterable[tuple[Value, Value]], status: list[Value]
) -> list[Value]:
    """Emit the cotangents of `inputs`, given those of some results of `nodes`. Custom rules update `status`."""
    seeds = list(seeds)
    require_outside_arena(nodes, inputs, [output for output, _ in seeds])
    nodes, outputs = with_shadows(nodes, inputs, [output for output, _ in seeds])
    seeds = [(output, cotangent) for output, (_, cotangent) in zip(outputs, seeds, strict=True)]
    nodes = with_loops_raised(nodes, outputs)
    zeros = Zeros.NOWHERE if all(ops.uniform(cotangent) for _, cotangent in seeds) else Zeros.GIVEN
    return Sweep(current_builder().region, set(), status, zeros).through_copy(nodes, inputs, seeds)


class Sweep:
    """Walks the nodes of one region backwards."""

    def __init__(self, region: Region, active: set[Value], status: list[Value], zeros: Zeros, depth: int = 0) -> None:
        self.active, self.status, self.zeros = active, status, zeros
        self.depth = depth  # how many of the loops being reversed are around the region
        self.cotangents = Cotangents(region)
        # For an array that a loop wrote to: from its final contents to the initial ones, as the reverse loop left them.
        self.rewound: dict[Value, Value] = {}

    def nested(self, region: Region, status: Sequence[Value]) -> Sweep:
        return Sweep(region, self.active, list(status), self.zeros, self.depth)

    def add(self, value: Value, cotangent: Value | None) -> None:
        if cotangent is not None and value in self.active:
            self.cotangents.add(value, cotangent)

    def notice(self, node: Node) -> None:
        if not self.active.isdisjoint(node.outputs):
            self.zeros = max(self.zeros, zeros_made_by(node, self.active))

    def run(self, nodes: Sequence[Node]) -> None:
        """`zeros` describes the cotangents that are given and, at the end, those that have left `nodes`."""
        builder, location = current_builder(), current_builder().location
        zeros, harmless = dict.fromkeys(self.cotangents.sums, self.zeros), splits(nodes, self.active)
        for node in nodes[::-1]:
            arriving = [zeros.pop(output) for output in node.outputs if output in zeros]
            given = [self.cotangents.sums.get(output) for output in node.outputs]
            self.zeros = max(arriving, default=Zeros.DISCARDED)
            if any(cotangent is not None for cotangent in given):
                builder.location = DerivedLocation(*node.location)
                self._step(node, given)
                if node not in harmless:
                    self.notice(node)
            elif not (arriving and node.op is p.reshape):  # `Cotangents` may have gone straight to its input
                continue
            reached = arguments_of(node, self.active) if node.op in marks.CUSTOM else node.operands()
            for value in [*reached, shortcut.source] if (shortcut := find_shortcut(node)) else reached:
                if value in self.active:  # if one use needs all of its elements, none of them may hold just anything
                    zeros[value] = min(zeros.get(value, self.zeros), self.zeros)
        self.zeros = max(zeros.values(), default=Zeros.NOWHERE)
        builder.location = location

    def through_copy(
        self, nodes: Sequence[Node], inputs: Sequence[Value], seeds: Sequence[tuple[Value, Value]]
    ) -> list[Value]:
        """Pull back through nodes of the current region, which this sweep's analysis has not seen."""
        active = find_active(nodes, inputs, [output for output, _ in seeds])
        sweep = Sweep(current_builder().region, active, self.status, self.zeros, self.depth)
        for output, cotangent in seeds:
            sweep.add(output, cotangent)
        sweep.run(nodes)
        self.zeros = max(self.zeros, sweep.zeros)
        return [sweep.cotangents.total(value) for value in inputs]

    def transposed(
        self, linear: Callable[[list[Value]], Changes], types: Sequence[Type], given: Changes
    ) -> list[Value]:
        """The transpose of a linear function is its reverse derivative, at any point."""
        inputs, start = [new_variable(ops.zeros(type)) for type in types], Bookmark()
        pairs = zip(linear(inputs), given, strict=True)
        seeds = [(output, cotangent) for output, cotangent in pairs if output is not None and cotangent is not None]
        return self.through_copy(start.since(), inputs, seeds)

    def _step(self, node: Node, given: Changes) -> None:
        wanted = [position for position, value in enumerate(node.inputs) if value in self.active]
        if node.op is p.cond:
            control.through_branch(self, node)
        elif node.op is p.while_:
            control.through_loop(self, node)
        elif node.op is marks.checkpoint:
            self._recompute(node, given)
        elif node.op in marks.CUSTOM:
            self._custom(node, given)
        elif wanted and not self._add_in_place(node, given[0]) and (given := self._past_shortcut(node, given)):
            of_stack = self.zeros >= Zeros.GIVEN and node.op in linalg.ON_MATRICES
            found = self._by_rule(node, given, wanted)
            found = only_for_used_matrices(given, found, node.inputs[0].ndim - 2) if of_stack else found
            for position, cotangent in zip(wanted, found, strict=True):
                self.add(node.inputs[position], cotangent)

    def _past_shortcut(self, node: Node, given: Changes) -> Changes:
        """Send on what takes a shortcut, and return the cotangents that are left, if any."""
        shortcut, cotangent = find_shortcut(node), given[0]
        if shortcut is None or cotangent is None or shortcut.source not in self.active:
            return given
        where = shortcut.where() if shortcut.where else None
        direct = cotangent if where is None else ops.select(where, cotangent, 0)
        self.add(shortcut.source, scaled(ops.reshape(direct, shortcut.source.shape), shortcut.factor(), True))
        if where is None:
            return []
        self.zeros = max(self.zeros, Zeros.SATURATED)
        return [ops.select(where, 0, cotangent)]

    def _add_in_place(self, node: Node, cotangent: Value | None) -> bool:
        array = node.inputs[0]
        if cotangent is None:
            return False
        if node.op is p.gather:
            self.cotangents.add_scattered(array, cotangent, node.inputs[1:])
        elif node.op is p.dynamic_slice:
            self.cotangents.add_window(array, cotangent, node.inputs[1:])
        elif node.op is p.slice_ and set(node.params["steps"]) == {1}:
            if array not in self.cotangents.sums and not is_narrow(cotangent, array):
                return False
            self.cotangents.add_window(array, cotangent, node.params["starts"])
        else:
            return False
        return True

    def _by_rule(self, node: Node, given: Changes, wanted: Sequence[int]) -> Changes:
        if node.op in REVERSE:
            found = REVERSE[node.op](node, given, [value in self.active for value in node.inputs])
            return [found[position] for position in wanted]
        if node.op in PARTIALS or has_transpose(node):
            return [self._of_input(node, or_zeros(given[0], node.output), position) for position in wanted]

        def linear(tangents: list[Value]) -> Changes:
            by_position = dict(zip(wanted, tangents, strict=True))
            return forward(node, [by_position.get(position) for position in range(len(node.inputs))])

        return self.transposed(linear, [node.inputs[position].type for position in wanted], given)

    def _of_input(self, node: Node, cotangent: Value, position: int) -> Value:
        if node.op in PARTIALS:
            for factor in factors_of(node, position):
                cotangent = scaled(cotangent, factor, self.zeros > Zeros.NOWHERE or node.op in STEEP)
            return cotangent
        if node.op in MASKED and self._may_hide_nan(node, node.inputs[1 - position]):
            return MASKED[node.op](node, cotangent, position)
        found = TRANSPOSES[node.op](node, cotangent, position)
        return stored_read(found, cotangent) if node.op is p.update_slice and position == 1 else found

    def _may_hide_nan(self, product: Node, operand: Value) -> bool:
        """Whether a product's result can be finite where it is used, although this operand is not."""
        if product.op is not p.dot:  # a guard would more than double the convolutions that a program holds
            return self.zeros is Zeros.DISCARDED
        if self.zeros is Zeros.SATURATED:
            return operand not in self.active or may_overflow(operand)
        return self.zeros >= Zeros.GIVEN

    def _custom(self, node: Node, given: Changes) -> None:
        arguments = arguments_of(node, self.active)
        if node.op is marks.custom_vjp:
            found = apply_rule(node, list(map(or_zeros, given, node.outputs)), self.status)
        else:
            types = [argument.type for argument in arguments]
            found = self.transposed(lambda tangents: apply_rule(node, tangents, self.status), types, given)
        for argument, cotangent in zip(arguments, found, strict=True):
            self.add(argument, cotangent)

    def _recompute(self, node: Node, given: Changes) -> None:
        (region,) = node.regions
        captured = [value for value in region.captures() if not value.made_by(p.constant)]
        cotangents = list(map(or_zeros, given, node.outputs))
        # The barrier keeps XLA from sharing the copy with the original, or running it before the cotangents exist.
        delayed = current_builder().emit(marks.barrier, [*captured, *cotangents])
        copier = Copier()
        copier.mapping.update(zip(captured, delayed, strict=False))
        wanted = [value for value in captured if value in self.active]
        copier.mapping.update({value: new_variable(copier.mapping[value]) for value in wanted})
        inputs, start = [copier.mapping[value] for value in wanted], Bookmark()
        seeds = zip(copier.inline(region), delayed[len(captured) :], given, strict=True)
        used = [(output, cotangent) for output, cotangent, original in seeds if original is not None]
        for value, cotangent in zip(wanted, self.through_copy(start.since(), inputs, used), strict=True):
            self.add(value, cotangent)
