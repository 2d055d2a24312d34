"""Gets the actual contents of a graph value while tracing, where a shape or a Python container needs them."""

import linecache
import re

import numpy as np

from numhlo.errors import TraceError, is_own_file
from numhlo.ir import Builder, Node, Value, ops
from numhlo.passes import tune
from numhlo.passes.dead_code import LiveCopier, find_live
from numhlo.runtime.devices import resolve_device
from numhlo.tracer.state import current_trace


class NeedsConcrete(TraceError):
    """A value depends on `sources`. If they belong to a rolled loop, unrolling it may help."""

    def __init__(self, purpose: str, sources: set[Value]) -> None:
        stack = current_trace().call_stack()
        # Inputs that numhlo adds, or that a library's defaults give, mean nothing to the user.
        files = {location.file for location in stack if not is_own_file(location.file)}
        words = {word for file in files for word in re.findall(r"\w+", "".join(linecache.getlines(file)))}
        names = ", ".join(sorted({f"`{x.name}`" for x in sources if re.split(r"\W", x.name)[0] in words or not files}))
        super().__init__(
            f"{purpose} must be known when compiling, but it depends on {names or 'the data'}.",
            "Compute it from shapes or Python integers, or outside the compiled function.",
            stack,
        )
        self.sources = sources


def _sources(live: set[Value | Node]) -> set[Value]:
    return {x for x in live if isinstance(x, Value) and x.node is None and x.region.is_open}


def is_elastic(value: Value) -> bool:
    """Whether it follows from a size that should not become a constant."""
    elastic = current_trace().elastic
    return bool(elastic.keys) and elastic.is_among(_sources(find_live([value])))


def evaluate(value: Value, purpose: str) -> np.ndarray:
    """The contents of `value`. It may depend on constants, and on integer inputs, which become guards."""
    if value.known is not None:
        return value.known
    trace = current_trace()
    live = find_live([value])
    sources = _sources(live)
    hosts = {source: trace.guards.scalar_inputs.get(source) for source in sources}
    unknown = {source for source, host in hosts.items() if host is None or source.dtype.kind not in "biu"}
    if unknown or any(isinstance(item, Node) and item.effectful for item in live):
        raise NeedsConcrete(purpose, unknown)
    copier = LiveCopier(live)
    with Builder() as builder:
        for source in trace.graph.params:
            if host := hosts.get(source):
                copier.mapping[source] = ops.constant(trace.guards.pin(host), source.dtype)
        for region in trace.stack:
            copier.nodes(region.nodes)
        result = copier.get(value)
    if result.known is not None:
        return result.known
    builder.graph.results = [result]
    trace.count_compilation()

    from numhlo.lowering import Target, lower
    from numhlo.runtime.executables import Executable
    from numhlo.runtime.jaxlib_adapter import read_buffer

    executable = Executable(lower(tune(builder.graph, "cpu"), Target("cpu")), [result.type], resolve_device("cpu"))
    return read_buffer(executable.run([])[0]).copy()
