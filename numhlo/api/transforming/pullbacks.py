"""The two halves of `vjp`. The second may run in another program, so all that it needs travels as ordinary values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numhlo.api.transforming.common import current_status, merge_status
from numhlo.api.transforming.differentiation import Differentiation, require_fixed_lengths
from numhlo.api.transforming.templates import contents, fill, matched, take_apart
from numhlo.ir import Node, Region, Value, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier, apply_again
from numhlo.ir.effects import callback
from numhlo.staging.context import current_staging
from numhlo.staging.effects import callbacks
from numhlo.staging.values.objects import own_model
from numhlo.staging.values.outside import Outside
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import ErrorSite, refusal
from numhlo.tracer.values import new_array
from numhlo.transforms.replay import recall
from numhlo.transforms.reverse.sweep import pull_back


@dataclass(frozen=True, eq=False)
class ReverseGraph:
    """`region` maps a status and cotangents to the same. The other fields tie it to the trace that made it."""

    region: Region
    residuals: list[Value]
    sites: list[ErrorSite]  # what its error codes mean
    run_id: Value | None  # if it has callbacks
    origin: Region


Outside.importers[ReverseGraph] = Outside.constant


@own_model
def value_and_residuals(f: Staged, has_aux: object, primals: tuple[Staged, ...]) -> Staged:
    staging, call = current_staging(), Differentiation(primals, tuple(range(len(primals))))
    result, aux = call.run(f, has_aux)
    template, outputs = take_apart(result)
    require_fixed_lengths("vjp", template, call.template)
    nodes = call.start.since()

    def reverse(*params: Value) -> list[Value]:
        status = list(params[: marks.STATUS_SIZE])
        found = pull_back(nodes, call.inputs, zip(outputs, params[marks.STATUS_SIZE :], strict=True), status)
        return [*status, *found]

    region = ops.build_region([value.type for value in (*current_status(), *outputs)], reverse)
    captured = [value for value in region.captures() if not value.made_by(p.constant)]
    residuals = [value for value in captured if value is not staging.run_id]
    sites = [] if region.results[0] is region.params[0] else list(staging.sites)
    graph = ReverseGraph(
        region, residuals, sites, staging.run_id if staging.run_id in captured else None, staging.graph
    )
    by_name = {each.term: each for each in staging.outside.mutables}
    objects = () if graph.run_id is None else tuple(by_name[name] for name in staging.shared_objects)
    saved = graph, template, call.template, tuple(map(new_array, residuals)), objects
    return call.arguments.restored(result), aux, saved


class _Transplanter(Copier):
    """Copies a graph into another trace, where the objects that its callbacks use have other positions."""

    def __init__(self, objects: Sequence[Any]) -> None:
        super().__init__()
        shared = current_staging().shared_objects
        self.positions = [shared.setdefault(each.term, len(shared)) for each in objects]

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is not callback:
            return super().emit(node, inputs)
        function, positions = node.params["function"], self.positions
        if function is recall:
            cause = "This pullback must repeat a long loop whose effects ran in an earlier call."
            raise refusal(cause, "Differentiation `vjp` and its pullback inside one compiled function.")

        def with_own_objects(error: Staged, run_id: Any, *arrays: Staged) -> Staged:
            run = callbacks.RUNS[int(run_id)]
            objects, run.objects = run.objects, tuple(run.objects[position] for position in positions)
            try:
                return function(error, run_id, *arrays)
            finally:
                run.objects = objects

        return apply_again(node, inputs, function=with_own_objects)


@own_model
def pull(saved: tuple[Any, ...], cotangent: Staged) -> Staged:
    graph, result_template, template, residuals, objects = saved
    staging = current_staging()
    copier = Copier() if graph.origin is staging.graph else _Transplanter(objects)
    copier.mapping.update(zip(graph.residuals, map(contents, residuals), strict=True))
    if graph.run_id is not None:
        copier.mapping[graph.run_id] = current_staging().launch_id()
    location, cotangents = staging.location, matched(result_template, cotangent, "The cotangent", summed=True)
    code, detail, *found = copier.inline(graph.region, [*current_status(), *cotangents])
    staging.location = location
    if graph.origin is not staging.graph and graph.sites:
        code = ops.select(ops.eq(code, 0), 0, code + len(staging.sites))
        staging.sites += graph.sites
    merge_status([code, detail])
    return fill(template, found)
