"""Proves inequalities between integer scalars from the tests of the branches and loops around them."""

from collections.abc import Iterator, Sequence

from numhlo.ir import Primitive, Value
from numhlo.ir import primitives as p
from numhlo.ir.intervals import LinearForm, interval_of, linear_form

STEPS = 2  # facts that one proof may combine
RECENT = 12  # facts that it may choose from


def _excess(low: Value | int, high: Value | int, gap: int) -> LinearForm:
    """What is not negative if `low + gap <= high`."""
    form = linear_form(high, low, exact=True)
    form[None] -= gap
    return form


def _ordered(low: Value, high: Value, gap: int) -> Iterator[LinearForm]:
    yield _excess(low, high, gap)
    if node := high.made_by(p.max_):  # a count of trips is often `max(stop - start, 0)`
        for floor, other in (node.inputs, node.inputs[::-1]):
            if interval_of(floor)[1] < interval_of(low)[0] + gap:
                yield _excess(low, other, gap)
    elif node := high.made_by(p.min_):
        yield from (_excess(low, limit, gap) for limit in node.inputs)


def facts_of(op: Primitive, operands: Sequence[Value], truth: bool) -> list[LinearForm]:
    """The forms that are not negative, given the result of a primitive."""
    if op not in (p.lt, p.le, p.eq, p.ne) or operands[0].shape or operands[0].dtype.kind != "i":
        return []
    a, b = operands
    if op in (p.eq, p.ne):
        return [_excess(a, b, 0), _excess(b, a, 0)] if truth == (op is p.eq) else []
    return list(_ordered(a, b, int(op is p.lt)) if truth else _ordered(b, a, int(op is p.le)))


def follows(low: Value | int, high: Value | int, gap: int, facts: Sequence[LinearForm]) -> bool:
    """Whether `low + gap <= high` for certain."""
    return interval_of(low)[1] + gap <= interval_of(high)[0] or _holds(_excess(low, high, gap), facts[-RECENT:], STEPS)


def _holds(form: LinearForm, facts: Sequence[LinearForm], steps: int) -> bool:
    least = sum(scale if value is None else scale * interval_of(value)[scale < 0] for value, scale in form.items())
    if least >= 0 or not steps:
        return least >= 0
    for fact in facts:
        shared = next((x for x, scale in fact.items() if x is not None and scale * form.get(x, 0) > 0), None)
        if shared is not None:
            times = max(form[shared] // fact[shared], 1)
            if _holds({x: form.get(x, 0) - times * fact.get(x, 0) for x in form | fact}, facts, steps - 1):
                return True
    return False
