"""Readable text for a graph."""

import os
from collections.abc import Sequence

from numhlo.errors import DerivedLocation, Location
from numhlo.ir import primitives as p
from numhlo.ir.graph import Node, Region, Value


def format_graph(graph: Region) -> str:
    return "\n".join(f"{text}  # {_place(location)}" if location else text for text, location in graph_lines(graph))


def graph_lines(graph: Region) -> list[tuple[str, Location | None]]:
    """Each line of text, with the user's line if it shows a node."""
    printer = _Printer()
    printer.region(graph, "graph", "")
    return printer.lines


def _place(location: Location) -> str:
    name = "".join(
        letter if letter.isprintable() else ascii(letter)[1:-1] for letter in os.path.basename(location.file)
    )
    return f"{name}:{location.line}" + ", derivative" * isinstance(location, DerivedLocation)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.lines: list[tuple[str, Location | None]] = []

    def define(self, values: Sequence[Value]) -> str:
        for value in values:
            self.names[value] = f"%{len(self.names)}"
        return ", ".join(f"{self.names[v]}: {v.type}{f' {v.name!r}' if v.name else ''}" for v in values)

    def use(self, values: Sequence[Value]) -> str:
        return ", ".join(str(v.known) if _is_literal(v) else self.names.get(v, "%?") for v in values)

    def region(self, region: Region, title: str, indent: str) -> None:
        self.lines.append((f"{indent}{title}({self.define(region.params)}):", None))
        for node in region.nodes:
            if not (node.op is p.constant and _is_literal(node.output)):
                self.node(node, indent + "  ")
        self.lines.append((f"{indent}  {'yield' if indent else 'return'} {self.use(region.results)}".rstrip(), None))

    def node(self, node: Node, indent: str) -> None:
        params = " ".join(f"{key}={_abbreviate(value)}" for key, value in node.params.items() if key != "serial")
        text = " ".join(filter(None, [node.op.name, self.use(node.inputs), params]))
        self.lines.append((f"{indent}{self.define(node.outputs)} = {text}", node.location))
        titles = ("then", "else") if node.op is p.cond else ("test", "body")[-len(node.regions) :]
        for title, region in zip(titles, node.regions, strict=False):
            self.region(region, title, indent + "  ")


def _is_literal(value: Value) -> bool:
    return not value.shape and value.known is not None


def _abbreviate(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= 60 else text[:57] + "..."
