"""Appends nodes to a graph, folding constants and sharing equal nodes on the way."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from numhlo import thresholds
from numhlo.errors import UNKNOWN_LOCATION
from numhlo.ir import primitives as p
from numhlo.ir.graph import IRError, Node, Primitive, Region, Type, Value
from numhlo.ir.intervals import infer_bounds, merged_bounds

P = ParamSpec("P")
R = TypeVar("R")
FOLDING, SHARING = "constant_folding", "common_subexpressions"
_KEPT_WHEN_CONSTANT = (p.broadcast, p.iota)  # cheaper to compute than to load
_COMMUTATIVE = frozenset((p.add, p.mul, p.and_, p.or_, p.xor, p.eq, p.ne))


class _Active(threading.local):
    builder: Builder | None = None


_active = _Active()
_left_out: ContextVar[frozenset[str]] = ContextVar("left_out", default=frozenset())


@contextmanager
def builders_without(names: Iterable[str]) -> Iterator[None]:
    """Builders that are made in the block leave out `FOLDING` or `SHARING`, if it is among `names`."""
    token = _left_out.set(frozenset(names))
    try:
        yield
    finally:
        _left_out.reset(token)


def current_builder() -> Builder:
    if _active.builder is None:
        raise IRError("no graph is being built")
    return _active.builder


def keeping_builder(function: Callable[P, R]) -> Callable[P, R]:
    """Ctrl-C can strike as a builder's block is entered or left, which would leave that builder active."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        outer = _active.builder
        try:
            return function(*args, **kwargs)
        finally:
            _active.builder = outer

    return run


class Builder:
    """While active (`with builder:`), it receives the nodes that the functions in `ops` emit on this thread."""

    def __init__(self) -> None:
        self.graph = Region()
        self.graph.is_open = True
        self.stack = [self.graph]
        self.location = UNKNOWN_LOCATION
        self.run_id: Value | None = None  # the parameter by which callbacks find their launch
        self.emitted = self.elements = 0  # how many nodes, and how many elements they compute
        self._folds, self._shares = (name not in _left_out.get() for name in (FOLDING, SHARING))
        self._outer: list[Builder | None] = []

    def __enter__(self) -> Builder:
        self._outer.append(_active.builder)
        _active.builder = self
        return self

    def __exit__(self, *_: object) -> None:
        _active.builder = self._outer.pop()

    @property
    def region(self) -> Region:
        return self.stack[-1]

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Emit into `region`, which may be entered again later."""
        self.stack.append(region)
        region.is_open = True
        try:
            yield region
        finally:
            region.is_open = False
            self.stack.pop()

    def rewind(self, count: int) -> None:
        """Drop all but the first `count` nodes of the current region. Constants stay."""
        region = self.region
        dropped = {node for node in region.nodes[count:] if node.op is not p.constant}
        if dropped:
            region.nodes[count:] = [node for node in region.nodes[count:] if node not in dropped]
            self.forget(dropped)

    def forget(self, nodes: Iterable[Node]) -> None:
        """Stop sharing nodes that have left the current region."""
        interned = self.region.interned
        for node in nodes:
            if not (node.regions or node.effectful or node.op is p.constant):
                key = (node.op, *node.inputs, *node.params.items())
                if interned.get(key) is node:
                    del interned[key]

    def assume(self, predicate: Value, truth: bool) -> None:
        """Record what a predicate is wherever the current region runs."""
        self.region.truths.update(implied(predicate, truth))

    def truth(self, predicate: Value) -> bool | None:
        """What a scalar predicate is known to be here."""
        if predicate.known is not None:
            return bool(predicate.known)
        for region in self.stack:
            if predicate in region.truths:
                return region.truths[predicate]
        if node := predicate.made_by(p.not_):
            inner = self.truth(node.inputs[0])
            return None if inner is None else not inner
        return None

    def constant(self, array: np.ndarray) -> Value:
        """Constants go to the outermost region, so that every region sees them."""
        small = array.size <= thresholds.FOLDED_ELEMENTS
        key = (array.dtype, array.shape, array.tobytes() if small else id(array))
        node = self.graph.interned.get(key)
        if node is None:
            node = self.graph.interned[key] = Node(p.constant, (), {"value": array}, (), self.location)
            node.outputs = (Value(Type(array.shape, array.dtype), self.graph, node),)
            node.output.known = array if small else None
            if array.dtype.kind in "iu" and array.size:
                node.output.interval = int(array.min()), int(array.max())
            self.graph.nodes.append(node)
        return node.output

    def emit(
        self, op: Primitive, inputs: Sequence[Value], regions: Sequence[Region] = (), /, **params: Any
    ) -> tuple[Value, ...]:
        if op is p.constant:
            return (self.constant(params["value"]),)
        for value in inputs:
            if not value.region.is_open:
                raise IRError("a value is used outside the branch or loop that made it")
        key = (op, *inputs, *params.items()) if self._shares and not regions and not op.effectful else None
        if key:
            swapped = (op, *inputs[::-1]) if op in _COMMUTATIVE else None
            for region in self.stack:
                if equal := region.interned.get(key) or region.interned.get(swapped):
                    return equal.outputs
        types = infer_types(op, inputs, regions, params)
        known = None
        if isinstance(types, Type):
            if types.size == 0:
                return (self.constant(np.zeros(*types)),)
            known = _fold(op, inputs, params, types) if self._folds else None
            if known is not None and op not in _KEPT_WHEN_CONSTANT:
                return (self.constant(known),)
            types = [types]
        node = Node(op, inputs, params, regions, self.location)
        region = self.stack[-1]
        node.outputs = tuple([Value(type, region, node) for type in types])
        if len(types) == 1 and not regions:
            node.output.known = known
            if types[0].dtype.kind in "iu":
                node.output.interval = infer_bounds(node)
        elif regions:
            for position, output in enumerate(node.outputs):
                output.interval = merged_bounds(node, position) if output.dtype.kind in "iu" else None
        region.nodes.append(node)
        self.emitted += 1
        self.elements += node.outputs[0].size if node.outputs and op.elementwise else 0
        if key:
            region.interned[key] = node
        return node.outputs


def implied(predicate: Value, truth: bool) -> list[tuple[Value, bool]]:
    """The predicates whose truth follows from that of `predicate`, each once and after its own operands."""
    found: dict[Value, bool] = {}
    seen, pending = set(), [(predicate, truth, False)]
    while pending:
        value, holds, is_expanded = pending.pop()
        if is_expanded:
            found[value] = holds
        elif value not in seen:
            seen.add(value)
            pending.append((value, holds, True))
            if node := value.made_by(p.not_):
                pending.append((node.inputs[0], not holds, False))
            elif node := value.made_by(p.and_ if holds else p.or_):
                pending += [(operand, holds, False) for operand in node.inputs[::-1]]
    return list(found.items())


def infer_types(
    op: Primitive, inputs: Sequence[Value], regions: Sequence[Region], params: dict[str, Any]
) -> Type | list[Type]:
    types = [value.type for value in inputs]
    try:
        return op.infer(*types, regions=tuple(regions), **params) if regions else op.infer(*types, **params)
    except IRError as error:
        raise IRError(f"{op.name}({', '.join(map(str, types))}): {error}") from None


def _fold(op: Primitive, inputs: Sequence[Value], params: dict[str, Any], type: Type) -> np.ndarray | None:
    for value in inputs:
        if value.known is None:
            return None
    if op.fold is None or type.size > thresholds.FOLDED_ELEMENTS:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(op.fold(*(value.known for value in inputs), **params), type.dtype)
