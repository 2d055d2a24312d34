"""Code for branches and loops. Each array that leaves one has a fixed place, where it is mostly updated in place."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Value
from numhlo.ir import primitives as p
from numhlo.native import costs, independent
from numhlo.native.arrays import Buffer, View, reads_of
from numhlo.native.demand import Limits, of_results
from numhlo.native.emitter import Emitter, Held, emits
from numhlo.native.host import FUEL
from numhlo.native.indices import WHOLE_RANGE, Range, Word, integer
from numhlo.native.scalars import word_count, word_type
from numhlo.native.usage import earlier_outside, lineage
from numhlo.passes.rewriting import conjuncts

Place = View | list[Word]  # A value with no axes has a slot for each of its words.


def _slots(emitter: Emitter, value: Value) -> list[Word]:
    return [emitter.code.slot(word_type(value.dtype)) for _ in range(word_count(value.dtype))]


def _read(emitter: Emitter, value: Value, place: Place) -> Held:
    if isinstance(place, View):
        place.buffer.version += 1
        return place
    return tuple(emitter.code.get(word_type(value.dtype), slot) for slot in place)


def _write(emitter: Emitter, values: Sequence[Value], places: Sequence[Place]) -> None:
    pairs = list(zip(values, places, strict=True))
    emitter.move([(place, value) for value, place in pairs if isinstance(place, View)])
    for value, place in pairs:
        for slot, word in zip(place, emitter.element(value), strict=True) if isinstance(place, list) else ():
            emitter.code.set(slot, word)


def _pinned(emitter: Emitter, also_needed: Collection[Value] = ()) -> frozenset[Buffer]:
    frame = emitter.frame
    needed = (array for x, array in frame.arrays().items() if frame.is_needed_later(x) or x in also_needed)
    return frame.pinned | reads_of(needed)


def _reserved(emitter: Emitter, places: Sequence[Place]) -> frozenset[Buffer]:
    return emitter.frame.reserved | reads_of(place for place in places if isinstance(place, View))


def _send_home(emitter: Emitter, region: Region, places: Sequence[Place]) -> None:
    for result, place in zip(region.results, places, strict=True):
        if isinstance(place, View):
            emitter.homes |= {result: place} if result.region is region else {}
            emitter.send_home(lineage(result), place)


def _place_of_result(emitter: Emitter, node: Node, output: Value) -> Place:
    if not output.shape:
        return _slots(emitter, output)
    frame, home = emitter.frame, emitter.homes.get(output)
    for earlier in earlier_outside(output, node):
        view = frame.values.get(earlier)
        if earlier.type != output.type or not isinstance(view, View) or view.buffer in frame.fresh:
            continue
        is_free = (
            not frame.is_needed_later(earlier)
            or view.buffer.is_callers
            or (home is not None and home.buffer is view.buffer)
        )
        if is_free and view.is_whole and emitter.may_change(view.buffer, output):
            return emitter.take(earlier, output)
    return emitter.allocate(output.type)


def _wanted(emitter: Emitter, node: Node) -> tuple[list[Limits], dict[Value, Held]]:
    """How much of each result is needed, and those of the limits that are at hand."""
    frame = emitter.frame
    wanted = of_results(node, frame.usage.demands)
    return wanted, {x: frame.values[x] for limits in wanted for x in limits.values() if x in frame.values}


@emits(p.cond)
def _cond(emitter: Emitter, node: Node) -> list[Held]:
    code, frame = emitter.code, emitter.frame
    places = [_place_of_result(emitter, node, output) for output in node.outputs]
    pinned, reserved = _pinned(emitter), _reserved(emitter, places)
    wanted, limits = _wanted(emitter, node)
    *labels, after = code.label(), code.label(), code.label()
    code.branch(emitter.element(node.inputs[0])[0], *labels)
    for label, region in zip(labels, node.regions, strict=True):
        code.start(label)
        _send_home(emitter, region, places)
        with code.scope():
            values = limits | {value: frame.values[value] for value in region.captures()}
            finish = functools.partial(_write, emitter, region.results, places)
            emitter.run(region, values, finish, pinned, reserved, wanted)
        code.jump(after)
    code.start(after)
    return [_read(emitter, output, place) for output, place in zip(node.outputs, places, strict=True)]


def counter_ranges(emitter: Emitter, node: Node) -> dict[Value, Range]:
    """The parameters of the body that rise in fixed steps towards a limit."""
    (test, body), found = node.regions, {}
    for condition in conjuncts(test.results[0]):
        below = condition.made_by(p.lt)
        if not below or below.inputs[0] not in test.params or below.inputs[1].region is test:
            continue
        at = test.params.index(below.inputs[0])
        step = body.results[at].made_by(p.add)
        if (
            step
            and step.output.dtype == "i8"
            and step.inputs[0] is body.params[at]
            and step.inputs[1].known is not None
        ):
            first, limit = (emitter.code.range(emitter.element(x)[0]) for x in (node.inputs[at], below.inputs[1]))
            if 0 < int(step.inputs[1].known) <= WHOLE_RANGE[1] - limit[1] + 1:
                found[body.params[at]] = first[0], max(limit[1] - 1, first[0])
    return found


def carried_places(emitter: Emitter, node: Node, captured: Sequence[Value]) -> list[Place]:
    places: list[Place] = []
    for at, (initial, output) in enumerate(zip(node.inputs, node.outputs, strict=True)):
        if initial.shape:
            places.append(emitter.take(initial, output, {*captured, *node.inputs[at + 1 :]}))
        else:
            places.append(_slots(emitter, initial))
            _write(emitter, [initial], places[-1:])
    return places


@emits(p.while_)
def _while(emitter: Emitter, node: Node) -> list[Held]:
    code, frame, (test, body) = emitter.code, emitter.frame, node.regions
    whole_work, captured = costs.whole_work(node), [*test.captures(), *body.captures()]
    # A short loop does not look for Ctrl-C, so that LLVM can vectorise it. A long one around it counts its work.
    is_watched, was_watched = whole_work > thresholds.UNWATCHED_WORK, emitter.is_watched
    places, ranges = carried_places(emitter, node, captured), counter_ranges(emitter, node)
    pinned, reserved = _pinned(emitter, captured), _reserved(emitter, places)
    wanted, outer = _wanted(emitter, node)
    outer |= {value: frame.values[value] for value in captured}

    def entering(region: Region, places: Sequence[Place]) -> dict[Value, Held]:
        return outer | {x: _read(emitter, x, place) for x, place in zip(region.params, places, strict=True)}

    def emit_trip(places: Sequence[Place], given: Mapping[Value, Held]) -> None:
        if is_watched:
            emitter.host.spend(integer(min(costs.trip_work(node), FUEL)))
        values = entering(body, places) | dict(given)
        code.ranges |= {values[param][0]: limits for param, limits in ranges.items()}  # type: ignore[index]
        _send_home(emitter, body, places)
        others = frame.reserved - reads_of(place for place in places if isinstance(place, View))
        emitter.run(body, values, lambda: _write(emitter, body.results, places), pinned | others, reserved, wanted)

    emitter.loop_depth, emitter.is_watched = emitter.loop_depth + 1, is_watched
    independent.share_out(emitter, node, places, ranges, emit_trip)
    head, trip, after = code.label(), code.label(), code.label()
    code.jump(head)
    code.start(head)
    with code.scope():
        values = entering(test, places)
        emitter.run(
            test, values, lambda: code.branch(emitter.element(test.results[0])[0], trip, after), pinned | reserved
        )
        code.start(trip)
        emit_trip(places, {})
    emitter.loop_depth, emitter.is_watched = emitter.loop_depth - 1, was_watched
    code.jump(head)
    code.start(after)
    if was_watched and not is_watched:
        trips = integer(most := max(node.params["max_trips"], 1))
        for at in [body.params.index(param) for param in ranges][:1]:
            made = code.binary("sub", code.get("i64", places[at][0]), emitter.element(node.inputs[at])[0])  # type: ignore[index]
            trips = code.call("i64", "llvm.umin.i64", made, trips, is_pure=True)
        emitter.host.spend(code.binary("mul", trips, integer(int(whole_work / most))))
    return [_read(emitter, output, place) for output, place in zip(node.outputs, places, strict=True)]
