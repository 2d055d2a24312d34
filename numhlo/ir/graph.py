"""The data structures of the graph. Regions may use any value of the regions around them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from numhlo.errors import Location
from numhlo.ir.dtypes import SHORT_NAMES

Shape = tuple[int, ...]
R = TypeVar("R", bound=Callable[..., object])


class IRError(Exception):
    """A node does not fit its primitive's typing rule, or uses a value that is out of scope."""


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        name = SHORT_NAMES[self.dtype]
        return f"{name}[{','.join(map(str, self.shape))}]" if self.shape else name


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation. `infer` maps input types and parameters to the result type, or to a list of them."""

    name: str
    infer: Callable[..., Type | list[Type]]
    fold: Callable[..., Any] | None = None  # the same operation on ndarrays, for constant inputs
    elementwise: bool = False
    effectful: bool = False  # It stays in order, and is never removed, merged or repeated.
    calls_python: bool = False
    late: bool = False  # made only for one device, after every transform, so it needs no rule but its lowering
    runs_regions: bool = True  # if not, they are only there for derivatives to use

    def __post_init__(self) -> None:
        if not self.late:
            PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name


def registrar(table: dict[Primitive, Any]) -> Callable[..., Callable[[R], R]]:
    """Makes the decorator that enters a rule in a table, for the primitives that it is given."""

    def for_primitives(*primitives: Primitive) -> Callable[[R], R]:
        def register(rule: R) -> R:
            table.update(dict.fromkeys(primitives, rule))
            return rule

        return register

    return for_primitives


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    def apply(*operands: Any) -> Value:
        from numhlo.ir import ops

        return getattr(ops, name)(*(operands[::-1] if reflected else operands))

    return apply


class Value:
    """The result of a node, or a parameter of a region.

    Operators emit primitives with no promotion; `==` stays identity, so that values can be dictionary keys.
    """

    __slots__ = ("dtype", "interval", "known", "name", "node", "region", "shape", "type")
    __array_ufunc__ = None

    def __init__(self, type: Type, region: Region, node: Node | None = None, name: str = "") -> None:
        self.type = type
        self.shape, self.dtype = type
        self.region = region
        self.node = node
        self.name = name
        self.known: np.ndarray | None = None  # the contents, if small and constant
        self.interval: tuple[int, int] | None = None  # inclusive limits on every element of an integer value

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def made_by(self, primitive: Primitive) -> Node | None:
        return self.node if self.node is not None and self.node.op is primitive else None

    def __repr__(self) -> str:
        return f"<{self.node.op.name if self.node else self.name or 'parameter'}: {self.type}>"

    def __bool__(self) -> bool:
        raise IRError("a graph value has no truth value")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __rand__ = _operator("and_"), _operator("and_", True)
    __or__, __ror__ = _operator("or_"), _operator("or_", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __neg__, __invert__ = _operator("neg"), _operator("not_")


class Node:
    __slots__ = ("effectful", "inputs", "location", "op", "outputs", "params", "regions")

    def __init__(
        self,
        op: Primitive,
        inputs: Sequence[Value],
        params: dict[str, Any],
        regions: Sequence[Region],
        location: Location,
    ) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.params = params
        self.regions = tuple(regions)
        self.location = location
        self.outputs: tuple[Value, ...] = ()
        self.effectful: bool = op.effectful
        if regions and op.runs_regions:
            self.effectful |= any(node.effectful for region in regions for node in region.nodes)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def operands(self) -> list[Value]:
        """The inputs, and the outer values that the node's regions use."""
        return [*self.inputs, *(value for region in self.regions for value in region.captures())]


class Region:
    """A list of nodes between parameters and results. A whole graph is a region with nothing around it."""

    __slots__ = ("interned", "is_open", "nodes", "params", "results", "truths")

    def __init__(self) -> None:
        self.params: list[Value] = []
        self.nodes: list[Node] = []
        self.results: list[Value] = []
        self.is_open = False
        self.interned: dict[Any, Node] = {}
        self.truths: dict[Value, bool] = {}  # predicates whose value is fixed wherever this region runs

    def add_param(self, type: Type, name: str = "") -> Value:
        self.params.append(Value(type, self, name=name))
        return self.params[-1]

    def captures(self) -> list[Value]:
        """The values of enclosing regions that this one uses, in order of first use."""
        used = [value for node in self.nodes for value in node.operands()] + self.results
        return [value for value in dict.fromkeys(used) if value.region is not self]

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested regions too."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def __str__(self) -> str:
        from numhlo.ir.printer import format_graph

        return format_graph(self)
