"""A graph as a function that another compiler can call, differentiate and batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from numhlo import passes
from numhlo.errors import TraceError
from numhlo.ir import Builder, Node, Region, Type, Value, dtypes, ops
from numhlo.ir.copying import Copier
from numhlo.ir.foreign import Flags, Foreign, are_inexact, chosen, with_batch
from numhlo.lowering import Target, lower
from numhlo.runtime import faults
from numhlo.runtime.jaxlib_adapter import modules
from numhlo.transforms.batching import Batcher
from numhlo.transforms.editing import Bookmark, new_variable
from numhlo.transforms.forward import push_forward
from numhlo.transforms.reverse.sweep import pull_back

Emit = Callable[..., Sequence[Value]]


class GraphFunction(Foreign):
    """`emit(*inputs)` adds its nodes to a graph. That is put off, as JAX asks for derivatives that it never runs."""

    def __init__(self, name: str, inputs: Sequence[Type], results: Sequence[Type], emit: Emit, precision: str) -> None:
        super().__init__(name, inputs, results)
        self._emit, self._precision = emit, precision
        self._tangent_of: tuple[GraphFunction, Flags] | None = None
        self.order, self.order_limit = 0, math.inf  # of this derivative, and of the last that has its custom rules
        # The same request must give the same object, or JAX compiles it again.
        for method in ("module", "tangent", "cotangent", "transposed", "batched"):
            setattr(self, method, functools.cache(getattr(self, method)))

    @functools.cached_property
    def _graph(self) -> Region:
        with Builder() as builder:
            builder.graph.results = list(self._emit(*map(builder.graph.add_param, self.inputs)))
        return builder.graph

    def module(self, platform: str | None) -> bytes:
        graph = passes.simplify(self._graph)
        graph = passes.tune(graph, platform) if platform else graph
        # Under JAX's options, older versions may drop a parameter of a single kernel, and then abort.
        # Their modules for the CPU would also change how JAX's thread treats denormal numbers.
        return modules.bytecode(
            lower(
                graph,
                Target(
                    None if faults.ABORTS_ON_ONE_KERNEL_CALLS or faults.FLUSHES_DENORMALS else platform, self._precision
                ),
            )
        )

    def _derived(self, word: str, inputs: Sequence[Type], results: Sequence[Type], emit: Emit) -> GraphFunction:
        made = GraphFunction(f"{word}({self.name})", inputs, results, emit, self._precision)
        made.order, made.order_limit = self.order + (word in ("jvp", "vjp")), self.order_limit
        return made

    def _on_variables(self, values: Sequence[Value], active: Flags) -> tuple[list[Value], list[Node], list[Value]]:
        """Run on the first of `values`. Returns the active inputs, the nodes and the floating-point results."""
        if self.order >= self.order_limit:
            cause = f"Inside JAX, a custom rule that calls its own function serves up to order {self.order_limit}."
            raise TraceError(cause, "Take some of the derivatives with numhlo's own functions.")
        inputs = [new_variable(x) if flag else x for x, flag in zip(values, active, strict=False)]
        start = Bookmark()
        results = Copier().inline(self._graph, inputs)
        return chosen(inputs, active), start.since(), chosen(results, are_inexact(results))

    def _changing_results(self) -> list[Type]:
        return chosen(self.results, are_inexact(self.results))

    def tangent(self, active: Flags) -> GraphFunction:
        def emit(*values: Value) -> list[Value]:
            status = _no_error()
            variables, nodes, results = self._on_variables(values, active)
            tangents = dict(zip(variables, values[len(active) :], strict=True))
            return _unless_failed(push_forward(nodes, tangents, results, status), status)

        made = self._derived("jvp", [*self.inputs, *chosen(self.inputs, active)], self._changing_results(), emit)
        made._tangent_of = self, active
        return made

    def cotangent(self, active: Flags) -> GraphFunction:
        def emit(*values: Value) -> list[Value]:
            status = _no_error()
            variables, nodes, results = self._on_variables(values, active)
            seeds = zip(results, values[len(active) :], strict=True)
            return _unless_failed(pull_back(nodes, variables, seeds, status), status)

        return self._derived("vjp", [*self.inputs, *self._changing_results()], chosen(self.inputs, active), emit)

    def transposed(self, linear: Flags) -> GraphFunction:
        """From the other inputs and the cotangents of the results, to those of the inputs that it is linear in."""
        if self._tangent_of:
            original, active = self._tangent_of
            if linear == (False,) * len(active) + (True,) * sum(active):
                return original.cotangent(active)
        others = chosen(self.inputs, [not flag for flag in linear])

        def emit(*values: Value) -> Sequence[Value]:
            given = iter(values)  # the derivative of a linear function is the same everywhere, so also at zero
            inputs = [ops.zeros(type) if flag else next(given) for type, flag in zip(self.inputs, linear, strict=True)]
            return self.cotangent(linear)._emit(*inputs, *given)

        return self._derived("transpose", [*others, *self._changing_results()], chosen(self.inputs, linear), emit)

    def batched(self, size: int, has_batch: Flags) -> GraphFunction:
        def emit(*values: Value) -> list[Value]:
            start = Bookmark()
            examples = [
                Value(type, start.region) if flag else x
                for x, type, flag in zip(values, self.inputs, has_batch, strict=True)
            ]
            results = Copier().inline(self._graph, examples)
            batcher = Batcher(size, dict(chosen([*zip(examples, values, strict=True)], has_batch)), False)
            batcher.rewrite(start.since())
            return list(map(batcher.batch_of, results))

        results = with_batch(self.results, size, [True] * len(self.results))
        return self._derived("vmap", with_batch(self.inputs, size, has_batch), results, emit)


def _no_error() -> list[Value]:
    return [ops.constant(0, dtypes.INT32), ops.as_index(0)]


def _unless_failed(values: Sequence[Value], status: Sequence[Value]) -> list[Value]:
    """A derivative has no way to raise, so an error in a custom rule makes it NaN."""
    return [ops.select(ops.eq(status[0], 0), value, float("nan")) for value in values]
