"""Branches and loops."""

from collections.abc import Callable, Sequence

from numhlo.ir import primitives as p
from numhlo.ir.builder import current_builder
from numhlo.ir.graph import Region, Type, Value
from numhlo.ir.intervals import interval_of
from numhlo.ir.ops.moving import (
    Index,
    as_index,
)


def build_region(types: Sequence[Type], function: Callable[..., Sequence[Value]]) -> Region:
    with current_builder().inside(Region()) as region:
        region.results = list(function(*[region.add_param(type) for type in types]))
    return region


def cond(
    predicate: Value, taken: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    if predicate.known is not None:
        return taken() if predicate.known else otherwise()
    return current_builder().emit(p.cond, [predicate], [build_region((), taken), build_region((), otherwise)])


def while_(
    initial: Sequence[Value],
    test: Callable[..., Value],
    body: Callable[..., Sequence[Value]],
    max_trips: int | None = None,
) -> Sequence[Value]:
    types = [value.type for value in initial]
    regions = [build_region(types, lambda *carried: [test(*carried)]), build_region(types, body)]
    return current_builder().emit(p.while_, initial, regions, max_trips=max_trips)


def repeat(count: Index, initial: Sequence[Value], body: Callable[..., Sequence[Value]]) -> Sequence[Value]:
    """Run `carried = body(trip, *carried)` `count` times."""
    limit = as_index(count)

    def step(trip: Value, *carried: Value) -> list[Value]:
        trip.interval = 0, max(interval_of(limit)[1] - 1, 0)
        return [trip + 1, *body(trip, *carried)]

    most = limit.interval[1] if limit.interval else None
    return while_([as_index(0), *initial], lambda trip, *_: trip < limit, step, most)[1:]
