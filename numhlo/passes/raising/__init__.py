"""Turns loops into array operations. Nests are raised from the inside."""

from collections.abc import Sequence

from numhlo.ir import Node, Value
from numhlo.ir import primitives as p
from numhlo.passes.raising.contractions import product_before_shifting, sum_of_products
from numhlo.passes.raising.fission import products_before_loop
from numhlo.passes.raising.loops import raise_loop
from numhlo.passes.rewriting import rule
from numhlo.passes.stages import Stage


@rule(p.while_)
def independent_trips(node: Node) -> Sequence[Value] | None:
    return raise_loop(node, for_derivatives=False)


@rule(p.while_)
def independent_trips_for_derivatives(node: Node) -> Sequence[Value] | None:
    return raise_loop(node, for_derivatives=True)


STAGES = [Stage("raising", [sum_of_products, product_before_shifting, independent_trips, products_before_loop])]
# Only what leaves derivatives as they are: no idle lanes, and no maxima, whose ties would be shared differently.
BEFORE_DERIVATIVES = [Stage("raising", [sum_of_products, independent_trips_for_derivatives])]
