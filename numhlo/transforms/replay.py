"""Runs the trips of a loop a second time, as far as some of their values need it.

Effects must happen once. So the original loop logs what callbacks and the arena gave it, under a ticket that it carries
along, and the second run reads them back.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Node, Region, Type, Value, arena, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT32, INT64
from numhlo.ir.effects import LOGS, callback
from numhlo.passes.dead_code import LiveCopier, find_live
from numhlo.transforms.editing import add_carried, add_output, carry, inserting

_TICKET = Type((), INT64)
_tickets = itertools.count()


def _begin(error: np.ndarray, run_id: np.ndarray) -> tuple[np.ndarray, ...]:
    return error, np.array(next(_tickets), INT64)


def _save(error: np.ndarray, run_id: np.ndarray, ticket: np.ndarray, *results: np.ndarray) -> tuple[np.ndarray, ...]:
    answer = _begin(error, run_id)
    LOGS.setdefault(int(run_id), {})[int(ticket)] = (*answer, *results)
    return answer


def recall(error: np.ndarray, run_id: np.ndarray, ticket: np.ndarray, *_: np.ndarray) -> tuple[np.ndarray, ...]:
    """The error code that the callback left, the next ticket, and its results."""
    return LOGS[int(run_id)][int(ticket)]


def _call(function: Callable[..., Any], name: str, inputs: Sequence[Value], *results: Type) -> Sequence[Value]:
    return current_builder().emit(callback, inputs, function=function, results=(_TICKET, *results), name=name)


def _is_logged(node: Node) -> bool:
    if node.op is callback:
        return not getattr(node.params["function"], "is_silent", False)
    return node.op in (arena.load, arena.load_array, arena.call)


def _logged_callbacks(nodes: Sequence[Node]) -> list[Node]:
    found = list(filter(_is_logged, nodes))
    regions = [region for node in nodes if node.effectful for region in node.regions]
    return found + [inner for region in regions for inner in _logged_callbacks(region.nodes)]


class Replay:
    """`positions` are those of the carried values that `wanted` depends on, and the `required` ones."""

    def __init__(self, loop: Node, wanted: Sequence[Value], required: Sequence[int]) -> None:
        self.body, self.wanted = loop.regions[1], wanted
        self.saves: dict[Node, Node] = {}  # a callback, to the node that logs its results
        self._find_needed(required)
        if logged := _logged_callbacks([node for node in self.body.nodes if node in self.live]):
            run_id = next((node.inputs[1] for node in logged if node.op is callback), current_builder().run_id)
            assert run_id is not None
            self.run_id = run_id
            position = carry(loop, lambda: _call(_begin, "log", [ops.constant(0, INT32), run_id])[1], lambda x: x)
            ticket = self._log(self.body, self.body.params[position])
            self.body.results[position] = ticket
            self._find_needed([*self.positions, position])

    def _find_needed(self, required: Sequence[int]) -> None:
        self.positions, outside = sorted(required), self.body.captures()
        while True:
            roots = [*self.wanted, *(self.body.results[position] for position in self.positions)]
            self.live = find_live(roots, given=outside)
            needed = sorted({*self.positions, *(k for k, param in enumerate(self.body.params) if param in self.live)})
            if needed == self.positions:
                return
            self.positions = needed

    def _log(self, region: Region, ticket: Value) -> Value:
        """Pass a ticket through the region's callbacks, and return the last one."""
        nodes = list(region.nodes)
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            if not _logged_callbacks([node]):
                continue
            with inserting(region, following):
                if node.op is callback:
                    ticket = _call(_save, "log", [node.output, node.inputs[1], ticket, *node.outputs[1:]])[1]
                    self.saves[node] = region.nodes[-1]
                elif not node.regions:
                    ticket = _call(_save, "log", [ops.constant(0, INT32), self.run_id, ticket, node.output])[1]
                    self.saves[node] = region.nodes[-1]
                elif node.op is p.cond:
                    for side in node.regions:
                        side.results = [*side.results, self._log(side, ticket)]
                    ticket = add_output(node, _TICKET)
                else:
                    body, position = node.regions[1], add_carried(node, ticket)
                    body.results[position] = self._log(body, body.params[position])
                    ticket = node.outputs[position]
        return ticket

    def trip(self, state: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The next state, and the wanted values."""
        copier = _WithoutEffects(self.live, self.saves)
        copier.mapping.update(zip([self.body.params[position] for position in self.positions], state, strict=True))
        copier.nodes(self.body.nodes)
        results = [self.body.results[position] for position in self.positions]
        return list(map(copier.get, results)), list(map(copier.get, self.wanted))


class _WithoutEffects(LiveCopier):
    def __init__(self, live: set[Value | Node], saves: dict[Node, Node]) -> None:
        super().__init__(live)
        self.saves = saves
        self._next_tickets: dict[Node, Value] = {}

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not node.op.runs_regions:  # the effects in a derivative rule have not happened yet
            plain = LiveCopier(self.live)
            plain.mapping = self.mapping
            return plain.emit(node, inputs)
        if node.op in arena.OPERATIONS:
            if (save := self.saves.get(node)) is None:
                return [ops.zeros(node.output.type)]
            _, self._next_tickets[save], found = _call(
                recall, "log", list(map(self.get, save.inputs[:3])), node.output.type
            )
            return [found]
        if node.op is not callback:
            return super().emit(node, inputs)
        if node not in self.saves:
            return [inputs[0], self._next_tickets[node]] if node in self._next_tickets else inputs[:1]
        # The arguments go along unused, so that a higher derivative still sees what the results depend on.
        save = self.saves[node]
        operands = [*inputs[:2], self.get(save.inputs[2]), *inputs[2:]]
        code, self._next_tickets[save], *results = _call(recall, node.params["name"], operands, *node.params["results"])
        return [code, *results]
