"""A typed SSA graph with regions, and the primitives that it is made of."""

from numhlo.ir.builder import Builder, current_builder
from numhlo.ir.graph import IRError, Node, Primitive, Region, Shape, Type, Value
from numhlo.ir.printer import format_graph
from numhlo.ir.verifier import verify

__all__ = [
    "Builder",
    "IRError",
    "Node",
    "Primitive",
    "Region",
    "Shape",
    "Type",
    "Value",
    "current_builder",
    "format_graph",
    "verify",
]
