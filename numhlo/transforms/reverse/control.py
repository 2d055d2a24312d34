"""Reverse mode through branches and loops.

The reverse of a region is first written as if it could see the region's values. Those that it uses are its residuals.
It is then copied with each residual computed again, or saved by the original branch or loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numhlo.ir import Node, Region, Value, current_builder
from numhlo.ir import primitives as p
from numhlo.transforms.editing import has_custom_rules, opened
from numhlo.transforms.reverse import checkpoints, tapes
from numhlo.transforms.reverse.residuals import BranchResiduals
from numhlo.transforms.zeros import splits

if TYPE_CHECKING:
    from numhlo.transforms.reverse.sweep import Sweep


def _captured(sweep: Sweep, regions: Sequence[Region]) -> list[Value]:
    return list(dict.fromkeys(value for region in regions for value in region.captures() if value in sweep.active))


def through_branch(sweep: Sweep, node: Node) -> None:
    builder, sums = current_builder(), sweep.cotangents.sums
    captured = _captured(sweep, node.regions)
    given = [(position, sums[output]) for position, output in enumerate(node.outputs) if output in sums]
    threaded = len(sweep.status) if has_custom_rules(node) else 0
    sides, zeros = [], sweep.zeros
    for region in node.regions:
        with opened(region):
            with builder.inside(Region()) as draft:
                inner = sweep.nested(region, sweep.status)
                inner.cotangents.sums.update({value: sums[value] for value in captured if value in sums})
                for position, cotangent in given:
                    inner.add(region.results[position], cotangent)
                inner.run(list(region.nodes))
                draft.results = [*inner.status[:threaded], *map(inner.cotangents.total, captured)]
            with builder.inside(Region()) as side:
                side.results = BranchResiduals(node, region).copy(draft)
        sides.append(side)
        zeros = max(zeros, inner.zeros)
    builder.location, sweep.zeros = node.location, zeros
    outputs = builder.emit(p.cond, node.inputs, sides)
    sweep.status[:threaded] = outputs[:threaded]
    sums.update(zip(captured, outputs[threaded:], strict=True))


def through_loop(sweep: Sweep, node: Node) -> None:
    builder, body, totals = current_builder(), node.regions[1], sweep.cotangents
    carried = [position for position, output in enumerate(node.outputs) if output in sweep.active]
    captured = _captured(sweep, [body])
    threaded = len(sweep.status) if has_custom_rules(node) else 0
    initial = [*sweep.status[:threaded], *map(totals.total, [*captured, *(node.outputs[k] for k in carried)])]
    if not all(node.outputs[position] in totals.sums for position in carried):  # the last trip makes it in vain
        sweep.notice(node)
    inside = list(body.walk())
    for each in set(inside) - splits(inside, sweep.active):  # the zeros of one trip reach the whole of the one before
        sweep.notice(each)
    with opened(body):
        with builder.inside(Region()) as draft:
            params = [draft.add_param(value.type) for value in initial]
            inner = sweep.nested(body, params[:threaded] or sweep.status)
            inner.depth += 1
            inner.cotangents.sums.update(zip(captured, params[threaded:], strict=False))
            for position, cotangent in zip(carried, params[threaded + len(captured) :], strict=True):
                inner.add(body.results[position], cotangent)
            inner.run(list(body.nodes))
            sources = [*captured, *(body.params[position] for position in carried)]
            draft.results = [*inner.status[:threaded], *map(inner.cotangents.total, sources)]
        builder.location = node.location
        trip = tapes.ReverseTrip(node, draft, inner.rewound, sweep.depth)
    if trip.fits_one_tape():
        final, rewound = trip.run_from_one_tape(initial)
        sweep.rewound.update(rewound)
    else:
        final = checkpoints.run_from_checkpoints(trip, initial)
    sweep.status[:threaded] = final[:threaded]
    totals.sums.update(zip(captured, final[threaded:], strict=False))
    for position, cotangent in zip(carried, final[threaded + len(captured) :], strict=True):
        sweep.add(node.inputs[position], cotangent)
