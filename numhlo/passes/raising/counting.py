"""Recognises loops that count, and reasons about integers that are affine in the counter."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from numhlo.ir import Node, Region, Type, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dataflow import derived
from numhlo.ir.dtypes import INT64
from numhlo.ir.intervals import Interval, exact_result, interval_of, linear_form
from numhlo.passes.rewriting import conjuncts

INDEX = Type((), INT64)


@dataclass(frozen=True)
class Affine:
    """A constant plus whole multiples of int64 scalars."""

    constant: int = 0
    terms: dict[Value, int] = field(default_factory=dict)

    @staticmethod
    def of(value: Value | int) -> Affine:
        form = linear_form(value)
        return Affine(form[None], {term: scale for term, scale in form.items() if term is not None and scale})

    def __add__(self, other: Affine) -> Affine:
        sums = {key: self.terms.get(key, 0) + other.terms.get(key, 0) for key in self.terms | other.terms}
        return Affine(self.constant + other.constant, {key: scale for key, scale in sums.items() if scale})

    def __sub__(self, other: Affine) -> Affine:
        return self + other * -1

    def __mul__(self, factor: int) -> Affine:
        return Affine() + Affine(self.constant * factor, {key: scale * factor for key, scale in self.terms.items()})

    def replaced(self, value: Value, by: Affine) -> Affine:
        return self + (by - Affine(0, {value: 1})) * self.terms.get(value, 0)

    def limits(self) -> Interval:
        parts = [exact_result("mul", interval_of(value), (scale, scale)) for value, scale in self.terms.items()]
        return self.constant + sum(low for low, _ in parts), self.constant + sum(high for _, high in parts)

    def emit(self, copier: Copier) -> Value:
        terms = [copier.get(value) * scale for value, scale in self.terms.items()]
        return functools.reduce(ops.add, terms, ops.as_index(self.constant))


@dataclass
class CountedLoop:
    """A loop whose counter goes from `first` up to `limit`, one at a time, while its `conditions` hold."""

    node: Node
    position: int  # of the counter among the carried values
    limit: Value
    conditions: list[Value]

    @staticmethod
    def of(node: Node) -> CountedLoop | None:
        test, body = node.regions
        parts = conjuncts(test.results[0])
        for conjunct in parts:
            less = conjunct.made_by(p.lt)
            if less and less.inputs[0] in test.params and less.inputs[1].region is not test:
                position = test.params.index(less.inputs[0])
                counter, result = body.params[position], body.results[position]
                if counter.type == INDEX and Affine.of(result) == Affine(1, {counter: 1}):
                    others = [each for each in parts if each is not conjunct]
                    return CountedLoop(node, position, less.inputs[1], others)
        return None

    @property
    def body(self) -> Region:
        return self.node.regions[1]

    @property
    def counter(self) -> Value:
        return self.body.params[self.position]

    @property
    def first(self) -> Value:
        return self.node.inputs[self.position]

    @functools.cached_property
    def last(self) -> Affine:
        """The counter in the last trip, if there is one."""
        node = self.limit.made_by(p.max_)
        is_floor = node and node.inputs[1].known is not None and int(node.inputs[1].known) <= interval_of(self.first)[0]
        return Affine.of(node.inputs[0] if node and is_floor else self.limit) - Affine(1)

    @functools.cached_property
    def varying(self) -> set[Value]:
        """The values of the body that may differ between trips."""
        return derived(self.body.nodes, self.body.params)

    @property
    def may_stop_early(self) -> bool:
        return any(condition.region is self.node.regions[0] for condition in self.conditions)

    def affine(self, index: Value | int) -> Affine | None:
        """`index`, if nothing in it varies but the counter."""
        form = Affine.of(index)
        return form if all(value is self.counter or value not in self.varying for value in form.terms) else None

    def smallest(self, form: Affine) -> int:
        """A lower limit on `form` over all trips."""
        extreme = Affine.of(self.first) if form.terms.get(self.counter, 0) > 0 else self.last
        return form.replaced(self.counter, extreme).limits()[0]
