"""A loop that sweeps along the last axis of an array works on a transposed copy, whose parts are contiguous."""

from collections.abc import Callable, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.passes.rewriting import Rewriting, rule
from numhlo.passes.rules import transposes
from numhlo.passes.rules.slices import window_of


def _elements_swept(body: Region, array: Value) -> int:
    """How many elements of `array` a trip touches, if it takes only columns."""
    versions, total = {array}, 0
    for node in body.nodes:
        if versions.isdisjoint(node.operands()):
            continue
        window = window_of(node)
        if window is None or not versions.isdisjoint(node.inputs[1:]) or window[1][-1] != 1:
            return 0
        column = node.inputs[1] if node.op is p.update_slice else node.output
        total += column.size * (column.size >= thresholds.SHORTEST_COLUMN)
        versions.update(node.outputs if node.op is p.update_slice else ())
    return total


def _turned(x: Value) -> Value:
    return transposes.transposed(x, (x.ndim - 1, *range(x.ndim - 1)))


def _turned_back(x: Value) -> Value:
    return transposes.transposed(x, (*range(1, x.ndim), 0))


@rule(p.while_)
def sweep_along_rows(node: Node) -> Sequence[Value] | None:
    (test, body), trips = node.regions, node.params["max_trips"] or 0
    tested = {value for each in test.nodes for value in each.operands()}

    def gains(array: Value) -> bool:
        return (
            array.ndim > 1
            and array.type.nbytes >= thresholds.UNCACHED_BYTES
            and 2 * trips * _elements_swept(body, array) >= array.size
        )

    carried = [gains(param) and other not in tested for param, other in zip(body.params, test.params, strict=True)]
    captured = {value: _turned(value) for value in body.captures() if gains(value)}
    if not captured and not any(carried):
        return None

    def each(turn: Callable[[Value], Value], values: Sequence[Value]) -> list[Value]:
        return [turn(value) if flag else value for value, flag in zip(values, carried, strict=True)]

    def rebuilt(region: Region) -> Region:
        def run(*params: Value) -> list[Value]:
            copier = Copier()
            copier.mapping = {value: _turned_back(turned) for value, turned in captured.items()}
            for param, original in zip(params, region.params, strict=True):
                param.interval = None if param.shape else original.interval
            results = copier.inline(region, each(_turned_back, params))
            return each(_turned, results) if region is body else results

        return Rewriting(transposes.RULES).region(ops.build_region([x.type for x in initial], run))

    initial = each(_turned, node.inputs)
    return each(_turned_back, current_builder().emit(p.while_, initial, [rebuilt(test), rebuilt(body)], **node.params))
