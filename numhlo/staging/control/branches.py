"""Branches on run-time values, and the paths that end in an exception."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numhlo import thresholds
from numhlo.ir import Region, Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.intervals import hull, interval_of
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import CommonForm, Flattened, Unpacker, local_objects, narrow
from numhlo.staging.values.objects import MISSING, Choice, Raised
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import DEAD, ErrorSite, Slot, current_trace, now, refusal
from numhlo.tracer.values import NUMBERS, TracedScalar

Thunk = Callable[[], Any]
_RESULT = "result"


def record_error(raised: Raised) -> None:
    """Turn an exception on the current path into the error code."""
    trace, exception = current_trace(), raised.exception
    if exception is None:
        return
    fixed = all(isinstance(arg, (str, type(None), *NUMBERS)) for arg in exception.parts)
    if not fixed:
        trace.error_args.set(exception.parts)
    site = ErrorSite(exception.tag, raised.location, exception.parts if fixed else None)
    if raised.cause is not MISSING:
        site.has_cause = True
        trace.error_cause.set(raised.cause)
    trace.fail(ops.constant(True), site)


class Side:
    """One traced path: its region, the writes that it made, and its result. The writes are undone afterwards."""

    def __init__(self, run: Thunk, region: Region | None = None) -> None:
        trace = current_trace()
        self.region = region or Region()
        self.result, self.raises = DEAD, False
        location, callers = trace.location, len(trace.callers)
        with trace.inside(self.region), trace.tentatively() as self.changes:
            try:
                self.result = run()
            except Raised as raised:
                record_error(raised)
                self.raises = True
        trace.location, trace.callers[callers:] = location, []

    def value_of(self, slot: Slot) -> Any:
        value = self.changes.get(slot, slot.value)
        return DEAD if self.raises and not slot.is_watched() and not isinstance(value, Value) else value

    def changed(self, since: int) -> list[Slot]:
        return [slot for slot in self.changes if slot.born < since and self.value_of(slot) is not DEAD]

    @contextmanager
    def resumed(self) -> Iterator[None]:
        trace = current_trace()
        with trace.inside(self.region), trace.tentatively():
            for slot, value in self.changes.items():
                trace.store(slot, value)
            yield


def carry_intervals(results: Sequence[Value], *sources: Sequence[Value]) -> None:
    for result, *options in zip(results, *sources, strict=True):
        if result.dtype.kind in "iu" and result.node is not None and result.node.regions:
            result.interval = hull(*map(interval_of, options))


def predicate_of(condition: Any) -> Value | bool:
    """A Python bool or a traced one, as a graph value unless its truth is known."""
    staging = current_staging()
    if isinstance(condition, TracedScalar):
        if condition.host is not None:
            staging.took_shortcut = True
            if staging.cautious:
                return bool(staging.guards.pin(condition.host))
        condition = condition.value
    known = staging.truth(condition) if isinstance(condition, Value) else bool(condition)
    return condition if known is None else known


def branch(condition: Staged, taken: Thunk, otherwise: Thunk = lambda: None) -> Staged:
    """The result of one of two functions, with their effects on every slot merged."""
    predicate = predicate_of(condition)
    if isinstance(predicate, bool):
        return taken() if predicate else otherwise()
    trace, since = current_trace(), now()
    if len(trace.stack) > thresholds.BRANCH_DEPTH:
        cause = f"Branches on data nest more than {thresholds.BRANCH_DEPTH} deep, as in a long chain of `elif`."
        raise refusal(cause, "Look the case up in an array, or use `np.select`.")

    def under(truth: bool, run: Thunk) -> Side:
        return Side(lambda: trace.assume(predicate, truth) or run())  # type: ignore[func-returns-value]

    sides = [under(True, taken), under(False, otherwise)]
    slots = list(dict.fromkeys(slot for side in sides for slot in side.changed(since)))
    flats: list[Flattened] = []
    kept_slots: list[Slot] = []
    for side in sides:
        with side.resumed():
            roots: dict[Staged, Staged] = {slot: side.value_of(slot) for slot in slots} | {_RESULT: side.result}
            # An object that is reached twice, or cannot be rebuilt, lives on, and its slots are merged one by one.
            counts = local_objects(list(roots.values()), since)
            kept = {each for each, count in counts.items() if count > 1 or each.take_apart() is None}
            inner = {slot: slot.value for each in counts if each in kept for slot in each.slots() if slot.born > since}
            flats.append(Flattened(roots | inner, since, kept))
            kept_slots += inner
    common = CommonForm(*flats)
    for side, flat in zip(sides, flats, strict=True):
        with trace.inside(side.region):
            side.region.results = common.pack(flat)
    unpacker = Unpacker(common, _emit_cond(predicate, *(side.region for side in sides)))
    unpacker.assign([*slots, *kept_slots], trace.store)
    if all(side.raises for side in sides):
        raise Raised(None)
    return unpacker.root(_RESULT)


def _emit_cond(predicate: Value, taken: Region, otherwise: Region) -> list[Value]:
    """Scalars that neither side computes are selected outside, where they stay visible to later reasoning."""
    pairs = list(zip(taken.results, otherwise.results, strict=True))
    inner = [(a, b) for a, b in pairs if a.shape or not (a.region.is_open and b.region.is_open)]
    inner = list(dict.fromkeys(inner))
    taken.results, otherwise.results = [a for a, _ in inner], [b for _, b in inner]
    outputs: Sequence[Value] = ()
    if inner or any(node.effectful for node in (*taken.nodes, *otherwise.nodes)):
        outputs = current_trace().emit(p.cond, [predicate], [taken, otherwise])
        carry_intervals(outputs, taken.results, otherwise.results)
    merged = dict(zip(inner, outputs, strict=True))
    return [merged[pair] if pair in merged else ops.select(predicate, *pair) for pair in pairs]


def split(function: Callable[..., Staged], *values: Staged) -> Any:
    """`function(*values)`, traced once for each option of the choices among them."""
    for index, value in enumerate(values):
        if type(value) is Choice:
            return _each_option(value, lambda x: split(function, *values[:index], x, *values[index + 1 :]))  # noqa: B023
    return function(*values)


def _each_option(choice: Choice, function: Callable[[Staged], Staged]) -> Staged:
    value = narrow(choice)
    if type(value) is not Choice:
        return function(value)
    (when, first), *rest = value.options
    return branch(when, lambda: function(first), lambda: _each_option(Choice(rest), function))


def holds(value: Staged, test: Callable[[Staged], bool]) -> Value | bool:
    """Whether a value, or the option that a choice takes, passes a test that needs no tracing."""
    value = narrow(value)
    if type(value) is not Choice:
        return test(value)
    verdicts = [holds(option, test) for _, option in value.options]
    if all(verdict is verdicts[0] for verdict in verdicts):
        return verdicts[0]
    result = ops.constant(False)
    for (when, _), verdict in zip(value.options, verdicts, strict=True):
        result = result | (when & verdict)
    return result


def substitute(value: Staged, replacements: dict[Staged, Staged]) -> Staged:
    """Replace markers in a value or among its options. Those replaced by `DEAD` are known not to occur."""
    if type(value) is not Choice:
        return next((new for old, new in replacements.items() if old is value), value)
    joined: dict[int, tuple[Value, Staged]] = {}
    for when, option in value.options:
        if (option := substitute(option, replacements)) is not DEAD:
            joined[id(option)] = (joined[id(option)][0] | when if id(option) in joined else when), option
    return narrow(Choice(list(joined.values()))) if joined else DEAD
