"""A digest of a graph, which is the same in every process that builds the same graph."""

import hashlib
import io
import pickle
import types
from typing import Any, NamedTuple

from numhlo.ir.effects import callback
from numhlo.ir.graph import Node, Region, Value


class Fingerprint(NamedTuple):
    digest: bytes
    host_functions: list[Any]  # what the graph calls back. Only their order is in the digest.


class _DataPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A function or class is pickled by its name, which tells what it does only for code of a known version."""
        if isinstance(value, (types.FunctionType, type)):
            package = value.__module__.partition(".")[0]
            if package not in ("builtins", "copyreg", "ml_dtypes", "numhlo", "numpy"):
                raise pickle.PicklingError(value)
        return NotImplemented


def fingerprint(graph: Region, *context: Any) -> Fingerprint | None:
    """Covers all that passes and lowering can see, and the plain data in `context`. None if some part is not data."""
    numbers: dict[Value, int] = {}
    shared: dict[Any, int] = {}  # types and locations, which repeat
    host_functions: list[Any] = []

    def define(value: Value) -> Any:
        numbers[value] = len(numbers)
        return shared.setdefault(value.type, len(shared)), value.bounds, value.known is None

    def describe_node(node: Node) -> Any:
        params = node.params
        if node.op is callback:
            host_functions.append(params["function"])
            params = {**params, "function": None}
        inputs, location = [numbers[value] for value in node.inputs], shared.setdefault(node.location, len(shared))
        return node.op.name, inputs, params, location, [*map(describe, node.regions)], [*map(define, node.outputs)]

    def describe(region: Region) -> Any:
        params, nodes = [*map(define, region.params)], [*map(describe_node, region.nodes)]
        truths = [(numbers.get(value), truth) for value, truth in region.truths.items()]
        return params, nodes, truths, [numbers[value] for value in region.results]

    stream = io.BytesIO()
    pickler = _DataPickler(stream, protocol=4)
    pickler.fast = True  # no memo, so the bytes do not depend on which equal objects are one object
    description = describe(graph)
    try:
        pickler.dump((description, list(shared), [param.name for param in graph.params], context))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    return Fingerprint(hashlib.sha256(stream.getbuffer()).digest(), host_functions)
