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
    description: list[Any] = []  # flat, since pickle cannot nest as deeply as regions do

    def define(value: Value) -> Any:
        numbers[value] = len(numbers)
        return shared.setdefault(value.type, len(shared)), value.interval, value.known is None

    def describe_node(node: Node) -> None:
        params = node.params
        if node.op is callback:
            host_functions.append(params["function"])
            params = {**params, "function": None}
        for region in node.regions:
            describe(region)
        inputs, location = [numbers[value] for value in node.inputs], shared.setdefault(node.location, len(shared))
        description.append((node.op.name, inputs, params, location, len(node.regions), [*map(define, node.outputs)]))

    def describe(region: Region) -> None:
        description.append([*map(define, region.params)])
        for node in region.nodes:
            describe_node(node)
        truths = [(numbers.get(value), truth) for value, truth in region.truths.items()]
        description.append((truths, [numbers[value] for value in region.results]))

    stream = io.BytesIO()
    pickler = _DataPickler(stream, protocol=4)
    pickler.fast = True  # no memo, so the bytes do not depend on which equal objects are one object
    describe(graph)
    try:
        pickler.dump((description, list(shared), [param.name for param in graph.params], context))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    return Fingerprint(hashlib.sha256(stream.getbuffer()).digest(), host_functions)
