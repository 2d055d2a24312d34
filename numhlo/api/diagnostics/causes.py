"""Why a call needed a new program, in the user's terms, and what to do about it."""

from __future__ import annotations

import reprlib
import weakref
from typing import NamedTuple

import numpy as np

from numhlo.tracer.guards import EQUALS, IS, Call, Checks
from numhlo.tracer.terms import Term

_PAD = "Pad the arrays to a few fixed sizes, and slice or mask inside the function."
_REUSE = "Define it once, and pass what changes as arguments."
# By the attribute or function that gave the changed value.
_REMEDIES: dict[object, str] = {
    "shape": _PAD,
    "form": _PAD,
    "strides": "Pass `np.ascontiguousarray` of it.",
    "dtype": "Convert it to one dtype before the call.",
    "__code__": _REUSE,
    "__globals__": _REUSE,
    len: "Pass an array of a fixed size in place of a list or dictionary that grows.",
    type: "Pass one type, and define classes once.",
}
_first_programs: weakref.WeakKeyDictionary[object, tuple[int | None, int]] = weakref.WeakKeyDictionary()
_SHORT = reprlib.Repr()
_SHORT.maxother = _SHORT.maxstring = 60


class Cause(NamedTuple):
    text: str
    subject: str = ""  # the expression whose value changed
    remedy: str = ""


FIRST_CALL = Cause("the first call")
EARNED = Cause("one size kept recurring, and earned a program of its own")


def cause_of_miss(checks: Checks, call: Call) -> Cause:
    """The first of the checks that the call fails."""
    step, values = next(checks.failures(call), (None, {}))
    if step is None:
        return Cause("a size outgrew its room")
    if isinstance(step, Term):
        subject = checks.describe(step)
        return Cause(f"`{subject}` could no longer be read", subject, "Keep the inputs in one form.")
    text, subject = f"`{step.spelled(checks.describe)}` no longer held", checks.describe(step.subject)
    if step.relation not in (IS, EQUALS) or step.subject not in values:
        return Cause(text, step.spelled(checks.describe))
    value = values[step.subject]
    shown = getattr(value, "__name__", None) or (value if isinstance(value, np.dtype) else _SHORT.repr(value))
    remedy = _remedy(step.subject, value)
    if step.subject.attribute_name == "form":  # It is that of an `Array`.
        subject = checks.describe(step.subject.operands[0])
        return Cause(f"`{subject}` was {shown}, not {checks.describe(step.expected)}", subject, remedy)
    return Cause(f"{text}: `{subject}` was {shown}", subject, remedy)


def times_built_afresh(function: object, checks: Checks) -> int:
    """How many compiled functions of this code, in a row, have begun by building a program with the same guards."""
    code = getattr(function, "__code__", None)
    if code is None:
        return 1
    if code not in _first_programs:  # most code is compiled once, and need not pay for the description
        _first_programs[code] = None, 1
        return 1
    guards = hash(tuple(guard.spelled(checks.describe) for guard in checks.guards()))
    earlier, count = _first_programs[code]
    _first_programs[code] = guards, count + 1 if earlier in (None, guards) else 1
    return _first_programs[code][1]


def _remedy(subject: Term, value: object) -> str:
    if remedy := _REMEDIES.get(subject.attribute_name or subject.function):
        return remedy
    if isinstance(value, (int, np.integer)) or subject.function is repr:
        return "It sets a shape or a Python value, so each one needs a program. Round it to a few values."
    if isinstance(value, (str, bytes)):
        return "Each string needs a program. Use it outside the function, or pass a number."
    return "Each value needs a program. Pass the same one each time, or an array or a number in its place."
