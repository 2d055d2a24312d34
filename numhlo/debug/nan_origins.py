"""Rewrites a graph so that it also computes where the NaNs in its results came from.

Each floating-point array gets a shadow of int64 keys, which travels with its elements. So a NaN that is overwritten,
masked or not selected is forgotten, as are those that exist only inside one of NumPy's functions. In rising order:

- a NaN that was made: when, by which site, and the site of the infinity that it was made from, if any;
- a NaN that came in with an input;
- an infinity: the site that made it;
- a finite number.

The least of several keys is therefore the one to report.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from numhlo.errors import Location
from numhlo.ir import Builder, Node, Region, Value, current_builder, dtypes, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dtypes import INT64
from numhlo.ir.matrices import is_finite
from numhlo.passes.dead_code import remove_dead_code

_GIVEN, _INFINITE = 1 << 60, 1 << 61
_MOVES = {
    *(p.broadcast, p.reshape, p.transpose, p.reverse, p.slice_, p.pad, p.concatenate),
    *(p.dynamic_slice, p.update_slice, p.gather, p.select),
}


class Site(NamedTuple):
    """An operation, or with no location, the input of this name."""

    name: str
    location: Location | None = None


class Origins:
    """The sites of one graph, by which to read its keys."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.radix = 1

    def read(self, key: int) -> tuple[Site | None, Site | None]:
        """The sites of a NaN, and of the infinity behind it."""
        if key >= _INFINITE:
            return None, None
        nan, infinity = divmod(key % _GIVEN, self.radix)
        return self.sites[nan % self.radix], self.sites[infinity] if infinity < len(self.sites) else None

    def tracked(self, graph: Region, position: int) -> Region:
        """`graph`, with the least key of all its results as the result at `position`."""
        graph = remove_dead_code(graph)
        self.radix = len(graph.params) + len(graph.results) + 1
        self.radix += sum(1 + len(node.inputs) + sum(len(r.results) for r in node.regions) for node in graph.walk())
        with Builder() as builder:
            tracker = _Tracker(self)
            for param in graph.params:
                copy = builder.graph.add_param(param.type, param.name)
                copy.interval = param.interval
                if _is_float(param):
                    tracker.shadows[param] = tracker.of_input(copy)
            results = builder.graph.results = tracker.inline(graph, builder.graph.params)
            results[position] = tracker.least([tracker.shadow(x) for x in graph.results if _is_float(x)])
        return builder.graph


def _is_float(value: Value) -> bool:
    return dtypes.is_inexact(value.dtype)


class _Tracker(Copier):
    def __init__(self, origins: Origins) -> None:
        super().__init__()
        self.sites, self.radix = origins.sites, origins.radix
        self.finite = _INFINITE + self.radix - 1
        self.shadows: dict[Value, Value] = {}  # by the values of the old graph
        self.clock = ops.as_index(0)  # the trips that all loops have made

    def _new_site(self, name: str, location: Location | None = None) -> int:
        self.sites.append(Site(name, location))
        return len(self.sites) - 1

    def _clean(self, value: Value) -> Value:
        return ops.full(value.shape, self.finite, INT64)

    def least(self, shadows: Sequence[Value]) -> Value:
        return functools.reduce(ops.minimum, [ops.reduce(x, "min") for x in shadows], ops.as_index(self.finite))

    def of_input(self, value: Value) -> Value:
        site = self._new_site(value.name)
        others = ops.select(is_finite(value), self._clean(value), _INFINITE + site)
        return ops.select(ops.is_nan(value), _GIVEN + (site + 1) * self.radix - 1, others)

    def _of_result(self, value: Value, inherited: Value, site: int) -> Value:
        """`inherited` has the least key among the operands of each element."""
        made = (self.clock * self.radix + site) * self.radix + (inherited - _INFINITE)
        if_nan = ops.select(inherited < _INFINITE, inherited, made)
        if_infinite = ops.select((inherited >= _INFINITE) & (inherited < self.finite), inherited, _INFINITE + site)
        return ops.select(ops.is_nan(value), if_nan, ops.select(is_finite(value), self.finite, if_infinite))

    def shadow(self, value: Value) -> Value:
        if value in self.shadows:
            return self.shadows[value]
        node, user = value.node, current_builder().location
        # Equal constants are one node, so the line that uses a scalar says more than the line that first did.
        location = node.location if node and (value.shape or not user.line) else user
        return self._of_result(self.get(value), self._clean(value), self._new_site("", location))

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op in (p.cond, p.while_):
            return self._control(node, inputs)
        if node.op in (marks.barrier, marks.alternative) or not node.op.runs_regions:
            pairs = zip(node.outputs, node.inputs, strict=False)
            self.shadows.update({output: self.shadow(x) for output, x in pairs if _is_float(output)})
            return inputs[: len(node.outputs)]
        copier = Copier()
        copier.mapping = self.mapping
        outputs = copier.emit(node, inputs)
        for old, new in zip(node.outputs, outputs, strict=True):
            if (shadow := self._follow(node, inputs, new)) is not None:
                self.shadows[old] = shadow
        return outputs

    def _follow(self, node: Node, inputs: list[Value], output: Value) -> Value | None:
        op, params = node.op, node.params
        sources = [x for x in node.operands() if _is_float(x) or x in self.shadows]
        if not _is_float(output):  # functions such as `copysign` take floats apart as integers
            bits = [x for x in sources if op is p.bitcast or not _is_float(x)]
            is_bits = bits and op.elementwise and output.dtype != dtypes.BOOL
            return functools.reduce(ops.minimum, map(self.shadow, bits)) if is_bits else None
        if op in _MOVES or op is p.scatter:
            operands = [self.shadow(old) if _is_float(old) else x for old, x in zip(node.inputs, inputs, strict=True)]
            if params.get("combine", "set") == "set":
                return ops.emit(op, *operands, **params)
            inherited = ops.emit(op, *operands, **params | {"combine": "min"})
        elif op in (p.reduce, p.cumulative):
            inherited = ops.emit(op, self.shadow(node.inputs[0]), **params | {"combine": "min"})
        elif op.elementwise:
            inherited = functools.reduce(ops.minimum, map(self.shadow, sources), self._clean(output))
        else:
            inherited = ops.broadcast(self.least(list(map(self.shadow, sources))), output.shape, ())
        return self._of_result(output, inherited, self._new_site(params.get("name", op.name), node.location))

    def _control(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """Branches yield, and loops carry, the shadows and the clock after their own values."""
        builder, count, start = current_builder(), len(node.outputs), self.clock
        floats = [position for position, output in enumerate(node.outputs) if _is_float(output)]
        is_loop = node.op is p.while_
        if is_loop:
            inputs = [*inputs, *(self.shadow(node.inputs[position]) for position in floats), start]
        regions = []
        for region in node.regions:
            with builder.inside(Region()) as copy:
                params = [copy.add_param(value.type) for value in inputs] if is_loop else []
                for old, new in zip(region.params, params, strict=False):
                    new.interval = old.interval
                self.shadows.update(zip([region.params[k] for k in floats if is_loop], params[count:], strict=False))
                self.clock = ops.minimum(params[-1] + 1, _GIVEN // self.radix**2 - 1) if is_loop else start
                copy.results = self.inline(region, params[:count])
                builder.location = node.location
                if not is_loop or region is node.regions[1]:
                    copy.results += [*(self.shadow(region.results[position]) for position in floats), self.clock]
            regions.append(copy)
        outputs = builder.emit(node.op, inputs, regions, **node.params)
        self.shadows.update(zip([node.outputs[position] for position in floats], outputs[count:], strict=False))
        self.clock = outputs[-1]
        return outputs[:count]
