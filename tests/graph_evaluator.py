"""Runs a traced graph node by node in NumPy, for tests of transforms that would spend minutes in XLA's compiler.

A primitive with no NumPy form is compiled on its own.
"""

import functools

import numpy as np

from numhlo.ir import Builder, marks
from numhlo.ir import primitives as p
from numhlo.lowering import Target, lower
from numhlo.passes.dead_code import find_live
from numhlo.program.tracing import trace_call
from numhlo.runtime.devices import resolve_device
from numhlo.runtime.executables import Executable
from numhlo.tracer.state import DEAD, Experience


def _pad(x, fill, low, high, interior):
    spans = [size + max(size - 1, 0) * gap for size, gap in zip(x.shape, interior, strict=True)]
    padded = np.full([sum(parts) for parts in zip(low, spans, high, strict=True)], fill)
    padded[tuple(slice(a, a + span, gap + 1) for a, span, gap in zip(low, spans, interior, strict=True))] = x
    return padded


def _dynamic_slice(x, *starts, shape):
    corner = np.clip(starts, 0, np.subtract(x.shape, shape))
    return x[tuple(map(slice, corner, corner + shape))]


def _scatter(x, updates, *indices, combine, unique):
    inside = np.all([(index >= 0) & (index < size) for index, size in zip(indices, x.shape, strict=False)], axis=0)
    result, places = x.copy(), tuple(index[inside] for index in indices)
    if combine == "set":
        result[places] = updates[inside]
    else:
        p.REDUCERS[combine].at(result, places, updates[inside])
    return result


def _dot(a, b, contract, batch):
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for own, other in zip(contract[0] + batch[0], contract[1] + batch[1], strict=True):
        right[other] = left[own]
    kept = [*batch[0], *p.free_axes(a.ndim, contract[0], batch[0]), *(axis for axis in right if axis >= a.ndim)]
    return np.einsum(a, left, b, right, kept)


def _complex(real, imaginary):
    return np.stack([real, imaginary], axis=-1).view(np.result_type(real, np.complex64))[..., 0]


_FORMS = {p.pad: _pad, p.dynamic_slice: _dynamic_slice, p.scatter: _scatter, p.dot: _dot, p.complex_: _complex}
_FORMS |= {p.variable: lambda x, serial: x, p.constant: lambda value: value}


@functools.cache
def _compiled(op, types, params):
    with Builder() as builder:
        builder.graph.results = list(
            builder.emit(op, [builder.graph.add_param(type) for type in types], **dict(params))
        )
    results = [result.type for result in builder.graph.results]
    return Executable(lower(builder.graph, Target("cpu")), results, resolve_device("cpu"))


class _Evaluator:
    def __init__(self, values, live):
        self.values, self.live = values, live

    def get(self, values):
        """None for a value that nothing needs."""
        return [x.node.params["value"] if x.made_by(p.constant) else self.values.get(x) for x in values]

    def run(self, region, arguments=()):
        self.values.update(zip(region.params, arguments, strict=False))
        for node in region.nodes:
            if node in self.live:
                self.values.update(zip(node.outputs, self._outputs(node, self.get(node.inputs)), strict=True))
        return self.get(region.results)

    def _outputs(self, node, inputs):
        if node.op is p.cond:
            return self.run(node.regions[0 if inputs[0] else 1])
        if node.op is p.while_:
            while self.run(node.regions[0], inputs)[0]:
                inputs = self.run(node.regions[1], inputs)
            return inputs
        if node.op in (marks.barrier, marks.alternative) or not node.op.runs_regions:
            return inputs[: len(node.outputs)]
        if form := _FORMS.get(node.op, node.op.fold):
            return [np.asarray(form(*inputs, **node.params), node.output.dtype)]
        executable = _compiled(node.op, tuple(x.type for x in node.inputs), tuple(node.params.items()))
        return [
            np.array(x) for x in executable.run([resolve_device("cpu").put(np.array(x, order="C")) for x in inputs])
        ]


def evaluate(function, *args):
    """The one array that `function` returns. It must not raise."""
    traced = trace_call(function, args, {}, Experience(), True)
    if traced.refusal:
        raise traced.refusal from traced.refusal.internal
    staging = traced.staging
    assert traced.result is not DEAD, staging.sites[-1]
    with staging:
        wanted = [traced.result.value, staging.error.value]
    values = {cell.initial: cell.origin.example for cell in staging.outside.cells}
    values |= {param: np.asarray(host.example) for param, host in staging.guards.scalar_inputs.items()}
    evaluator = _Evaluator(values, find_live(wanted))
    with np.errstate(all="ignore"):
        evaluator.run(staging.graph)
    result, error = evaluator.get(wanted)
    assert not error, staging.sites[error - 1]
    return result


def run_graph(graph, *arguments):
    return _Evaluator({}, find_live(graph.results)).run(graph, arguments)
