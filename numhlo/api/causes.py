"""Why a call needed a new program, in the user's terms, and what to do about it."""

from __future__ import annotations

import ast
import reprlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from numhlo.api.program import Launcher

_PAD = "Pad the arrays to a few fixed sizes, and slice or mask inside the function."
_REUSE = "Define it once, and pass what changes as arguments."
# By how the changed expression ends.
_REMEDIES = {
    ".shape": _PAD,
    "._form": _PAD,
    ".strides": "Pass `np.ascontiguousarray` of it.",
    ".dtype": "Convert it to one dtype before the call.",
    ".__code__": _REUSE,
    ".__globals__": _REUSE,
}
_first_programs: weakref.WeakKeyDictionary[Any, tuple[int | None, int]] = weakref.WeakKeyDictionary()
_SHORT = reprlib.Repr()
_SHORT.maxother = _SHORT.maxstring = 60


class Cause(NamedTuple):
    text: str
    subject: str = ""  # the expression whose value changed
    remedy: str = ""


FIRST_CALL = Cause("the first call")


def failed_checks(launcher: Launcher, call: dict[str, Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The position of each guard line that a call fails, with the variables of the guard code so far."""
    names = {**launcher.__globals__, **call}  # type: ignore[attr-defined]
    for position, (name, code) in enumerate(launcher.checks[0]):  # type: ignore[attr-defined]
        try:
            value = eval(code, names)
            if name:
                names[name] = value
            holds = bool(name or value)
        except Exception:
            holds = False
        if not holds:
            yield position, names


def cause_of_miss(launcher: Launcher, call: dict[str, Any]) -> Cause:
    """From the first check of `launcher` that the call fails."""
    failure = next(failed_checks(launcher, call), None)
    if failure is None:
        return Cause("a size outgrew its room")
    lines, describe = launcher.checks  # type: ignore[attr-defined]
    (name, code), names = lines[failure[0]], failure[1]
    if name:
        return Cause(f"`{describe(code)}` could no longer be read", describe(code), "Keep the inputs in one form.")
    check = ast.parse(code, mode="eval").body
    check = check.values[0] if isinstance(check, ast.BoolOp) else check
    text = f"`{describe(ast.unparse(check))}` no longer held"
    if not isinstance(check, ast.Compare) or not isinstance(check.ops[0], (ast.Eq, ast.Is)):
        return Cause(text, describe(ast.unparse(check)))
    subject = describe(ast.unparse(check.left))
    try:
        value = eval(ast.unparse(check.left), names)
    except Exception:
        return Cause(text, subject)
    shown = getattr(value, "__name__", None) or (value if isinstance(value, np.dtype) else _SHORT.repr(value))
    remedy = _remedy(subject, value)
    if subject.endswith("._form"):  # of an `Array`
        subject = subject.removesuffix("._form")
        return Cause(f"`{subject}` was {shown}, not {describe(ast.unparse(check.comparators[0]))}", subject, remedy)
    return Cause(f"{text}: `{subject}` was {shown}", subject, remedy)


def times_built_afresh(function: Any, launcher: Launcher) -> int:
    """How many compiled functions of this code, in a row, have begun by building a program with the same guards."""
    code = getattr(function, "__code__", None)
    if code is None:
        return 1
    if code not in _first_programs:  # most code is compiled once, and need not pay for the description
        _first_programs[code] = None, 1
        return 1
    lines, describe = launcher.checks  # type: ignore[attr-defined]
    guards = hash(tuple(describe(text) for _, text in lines))
    earlier, count = _first_programs[code]
    _first_programs[code] = guards, count + 1 if earlier in (None, guards) else 1
    return _first_programs[code][1]


def _remedy(subject: str, value: Any) -> str:
    if remedy := next((text for ending, text in _REMEDIES.items() if subject.endswith(ending)), None):
        return remedy
    if subject.startswith("len("):
        return "Pass an array of a fixed size in place of a list or dictionary that grows."
    if subject.startswith("type("):
        return "Pass one type, and define classes once."
    if isinstance(value, (int, np.integer)) or subject.startswith("repr("):
        return "It sets a shape or a Python value, so each one needs a program. Round it to a few values."
    if isinstance(value, (str, bytes)):
        return "Each string needs a program. Use it outside the function, or pass a number."
    return "Each value needs a program. Pass the same one each time, or an array or a number in its place."
