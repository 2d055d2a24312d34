"""Builds an MLIR module from a graph, with one rule per primitive."""

from __future__ import annotations

import copy
import math
import threading
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numhlo import collector, thresholds
from numhlo.errors import Location
from numhlo.ir import Builder, Node, Primitive, Region, Type, Value, arena, dtypes
from numhlo.ir import primitives as p
from numhlo.ir.effects import hidden_one
from numhlo.ir.sharding import Partitioning
from numhlo.lowering import kernels, repeats, shardy
from numhlo.runtime import faults
from numhlo.runtime.custom_calls import denormals
from numhlo.runtime.jaxlib_adapter import func, mlir, new_mlir_context, stablehlo

# A rule takes the lowerer, the node and its inputs as MLIR values. It returns an MLIR value or a list of them.
Rule = Callable[..., Any]
RULES: dict[Primitive, Rule] = {}
MODULES_PER_CONTEXT = 16  # a context keeps every constant and type that it has seen, until it is dropped
_threads = threading.local()


def lowers(primitive: Primitive) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.setdefault(primitive, rule)


@dataclass(frozen=True)
class Target:
    """What a module is for. With no platform it is portable StableHLO.

    The platform decides the tuning: it is a device's, or "mesh" for a program that is divided among several.
    """

    platform: str | None = None
    precision: str = "highest"
    callbacks: list[Any] = field(default_factory=list)  # filled with the Python functions that the module calls
    backend: str | None = None  # whose custom calls there are, if that is not the platform's usual one
    partitioning: Partitioning | None = None

    @property
    def library(self) -> str | None:
        return self.backend or ("cuda" if self.platform == "gpu" else self.platform)


@collector.paused
def lower(
    graph: Region,
    target: Target,
    name: str = "main",
    aliases: Mapping[int, int] | None = None,
    donors: Collection[int] = (),
) -> Any:
    """`aliases` maps parameters to the results that take over their buffers; `donors` may be reused for anything."""
    arena.require_unused(graph, "So it has no StableHLO.")
    if not getattr(_threads, "modules_left", 0):
        _threads.context, _threads.modules_left = new_mlir_context(), MODULES_PER_CONTEXT
    _threads.modules_left -= 1
    with _threads.context, mlir.Location.unknown():
        lowerer = Lowerer(target)
        symbol = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
        lowerer.module.operation.attributes["sym_name"] = mlir.StringAttr.get(symbol)
        if target.partitioning:
            shardy.declare_mesh(lowerer.module, target.partitioning)
        main = lowerer.function("main", graph.params, lambda: _body(lowerer, graph), graph.results)
        attributes: list[dict[str, Any]] = [{} for _ in graph.params]
        for index in donors:
            attributes[index] = {"jax.buffer_donor": mlir.BoolAttr.get(True)}
        for index, result in (aliases or {}).items():
            attributes[index] = {"tf.aliasing_output": mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), result)}
        if any(attributes):
            main.arg_attrs = mlir.ArrayAttr.get([mlir.DictAttr.get(each) for each in attributes])
        if target.partitioning:
            shardy.annotate(main, graph, target.partitioning)
        lowerer.module.operation.verify()
        return lowerer.module


def _keep_denormals(lowerer: Lowerer) -> None:
    """Nothing uses this call's result, and XLA schedules such a call before all else."""

    def call() -> Any:
        version = mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), 4)
        flag = mlir.BoolAttr.get(True)
        return stablehlo.CustomCallOp(types, [], denormals.TARGET, has_side_effect=flag, api_version=version).results

    denormals.register()
    types, divided = [lowerer.type(Type((), dtypes.INT32))], lowerer.target.partitioning
    if divided and math.prod(divided.sizes.values()) > 1:
        shardy.on_every_device(divided, [], types, call)
    else:
        call()


def _body(lowerer: Lowerer, graph: Region) -> Any:
    computes_floats = any(dtypes.is_inexact(x.dtype) for node in graph.walk() for x in node.inputs)
    if computes_floats and lowerer.target.library == "cpu" and faults.FLUSHES_DENORMALS:
        _keep_denormals(lowerer)
    is_long = sum(1 for _ in graph.walk()) >= thresholds.PROGRAM_NODES
    is_small = lowerer.target.platform == "cpu" and kernels.fits_one_kernel([graph], thresholds.PROGRAM_WORK)
    if is_long and is_small and not repeats.has_calls_apart(graph):
        return _as_one_kernel(lowerer, graph)
    return lowerer.inline(graph)


def _as_one_kernel(lowerer: Lowerer, graph: Region) -> Any:
    """A hidden one stays outside the kernel, or LLVM would see it."""
    hidden = [node for node in graph.nodes if node.op is hidden_one]
    for node in hidden:
        lowerer.lower_node(node)
    rest = copy.copy(graph)
    rest.nodes = [node for node in graph.nodes if node not in hidden]
    operands = [*graph.params, *(value for node in hidden for value in node.outputs)]
    return kernels.separate_call(lowerer, operands, graph.results, lambda: lowerer.inline(rest))


def module_text(module: Any) -> str:
    return module.operation.get_asm(enable_debug_info=True)


def element_type(dtype: np.dtype) -> Any:
    bits = 8 * dtype.itemsize
    match dtypes.kind(dtype):
        case "b" | "i":
            return mlir.IntegerType.get_signless(1 if dtype == dtypes.BOOL else bits)
        case "u":
            return mlir.IntegerType.get_unsigned(bits)
        case "c":
            return mlir.ComplexType.get(element_type(dtypes.real_part(dtype)))
    return mlir.Type.parse(dtypes.SHORT_NAMES[dtype])


def integers(values: Sequence[int]) -> Any:
    return mlir.DenseI64ArrayAttr.get(list(values))


class Lowerer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.module = mlir.Module.create()
        self.values: ChainMap[Value, Any] = ChainMap()
        self.in_kernel = False
        self.functions = 0
        self._types: dict[Type, Any] = {}
        self._locations: dict[Location, Any] = {}

    def type(self, type: Type) -> Any:
        if type not in self._types:
            self._types[type] = mlir.RankedTensorType.get(type.shape, element_type(type.dtype))
        return self._types[type]

    def types(self, values: Sequence[Value]) -> list[Any]:
        return [self.type(value.type) for value in values]

    def constant(self, contents: Any, dtype: np.dtype) -> Any:
        array = np.array(contents, dtype, order="C")
        type = self.type(Type(array.shape, dtype))
        if dtype == dtypes.BOOL and not array.size:
            attribute = mlir.DenseElementsAttr.get_splat(type, mlir.BoolAttr.get(False))
        elif dtype == dtypes.BOOL:
            attribute = mlir.DenseElementsAttr.get([mlir.BoolAttr.get(bool(bit)) for bit in array.flat], type)
        else:
            attribute = mlir.DenseElementsAttr.get(array.reshape(-1).view(np.uint8), type=type)
        return stablehlo.constant(attribute)

    def get(self, value: Value) -> Any:
        """Constants are made where they are used, so that XLA does not pass them into loops as arguments."""
        node = value.made_by(p.constant)
        if node and value not in self.values.maps[0]:
            self.values[value] = self.constant(node.params["value"], value.dtype)
        return self.values[value]

    def inline(self, region: Region) -> list[Any]:
        for step in region.nodes if self.target.partitioning else repeats.steps_of(region):
            if isinstance(step, Node):
                self.lower_node(step)
            else:
                with self._location(step.nodes[0].location):
                    step.lower(self)
        return [self.get(result) for result in region.results]

    def lower_node(self, node: Node) -> None:
        if node.op is not p.constant:
            with self._location(node.location):
                results = RULES[node.op](self, node, *map(self.get, node.inputs))
            self.bind(node, results)

    def expand(self, node: Node, build: Callable[..., Any], types: Sequence[Type], *inputs: Any) -> list[Any]:
        """Lower what `build` emits for graph values of these types, which stand for `inputs`."""
        with Builder() as builder:
            builder.location = node.location
            params = [builder.graph.add_param(type) for type in types]
            results = build(*params)
        builder.graph.results = [results] if isinstance(results, Value) else list(results)
        self.values.update(zip(params, inputs, strict=True))
        return self.inline(builder.graph)

    def bind(self, node: Node, results: Any) -> None:
        self.values.update(zip(node.outputs, [results] if isinstance(results, mlir.Value) else results, strict=True))

    @contextmanager
    def block(self, block: Any, params: Sequence[Value] = ()) -> Iterator[None]:
        outer = self.values
        self.values = outer.new_child(dict(zip(params, block.arguments, strict=False)))
        with mlir.InsertionPoint(block):
            yield
        self.values = outer

    def fill(self, target: Any, region: Region) -> None:
        """Lower `region` into an empty region of a StableHLO operation."""
        with self.block(target.blocks.append(*self.types(region.params)), region.params):
            stablehlo.return_(self.inline(region))

    def function(
        self, name: str, params: Sequence[Value], body: Callable[[], Sequence[Any]], results: Sequence[Value]
    ) -> Any:
        with mlir.InsertionPoint(self.module.body):
            signature = mlir.FunctionType.get(self.types(params), self.types(results))
            function = func.FuncOp(name, signature, visibility="public" if name == "main" else "private")
        with self.block(function.add_entry_block(), params):
            func.ReturnOp(list(body()))
        return function

    def _location(self, location: Location) -> Any:
        if location not in self._locations:
            file, function = (text.encode(errors="replace").decode() for text in (location.file, location.function))
            self._locations[location] = mlir.Location.name(function, mlir.Location.file(file, location.line, 0))
        return self._locations[location]
