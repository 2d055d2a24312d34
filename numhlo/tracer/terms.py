"""Terms: what Python computes from a call before its program is launched."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Hashable

import numpy as np


class Term:
    """`function` applied to `operands`. Equal terms are one object, so they are compared by identity.

    With no function it is a constant `value`, or one of the `ROOTS`.
    """

    __slots__ = ("__weakref__", "function", "operands", "value")

    def __init__(self, function: Callable | None, operands: tuple[Term, ...] = (), value: object = None) -> None:
        self.function, self.operands, self.value = function, operands, value

    def attribute(self, name: str) -> Term:
        return applied(getattr, self, name)

    def item(self, key: object) -> Term:
        return applied(operator.getitem, self, key)

    @property
    def attribute_name(self) -> object:
        """The attribute that this term reads of its first operand, or None."""
        return self.operands[1].value if self.function is getattr else None

    def spelled(self, word: Callable[[Term], str]) -> str:
        """This term in Python, given the words for its operands."""
        if self.function is getattr:
            return f"{word(self.operands[0])}.{self.attribute_name}"
        words = list(map(word, self.operands))
        if self.function in _NOTATIONS:
            return _NOTATIONS[self.function](*words)
        return f"{word(constant(self.function))}({', '.join(words)})"


ROOTS = FUNCTION, ARGS, KWARGS = tuple(Term(None, value=name) for name in ("function", "args", "kwargs"))
_interned: weakref.WeakValueDictionary[Hashable, Term] = weakref.WeakValueDictionary()


def is_literal(value: object) -> bool:
    """Whether its `repr` can stand in generated source. Any other text of the user's must not."""
    if type(value) is str:
        return value.isascii() and value.isidentifier()
    return value is None or type(value) is bool or (type(value) is int and 0 <= value < 2**63)


def constant(value: object) -> Term:
    key = repr(value) if is_literal(value) or (type(value) is int and -(2**63) <= value < 0) else id(value)
    return _interned.get(key) or _interned.setdefault(key, Term(None, value=value))


def as_term(value: object) -> Term:
    return value if type(value) is Term else constant(value)


def applied(function: Callable, *operands: object) -> Term:
    terms = tuple(map(as_term, operands))
    key = id(function), *map(id, terms)
    return _interned.get(key) or _interned.setdefault(key, Term(function, terms))


def count_objects(*values: object) -> int:
    return len(set(map(id, values)))


def own_their_memory(*arrays: np.ndarray) -> bool:
    return all(array.base is None for array in arrays) and count_objects(*arrays) == len(arrays)


def _counted(*words: str) -> str:
    return f"len({{{', '.join(f'id({word})' for word in words)}}})"


_INFIX = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_INFIX |= {"lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
# These are spelled with no call, which is quicker to run and easier to read.
_NOTATIONS: dict[Callable | None, Callable[..., str]] = {
    **{getattr(operator, name): f"({{}} {symbol} {{}})".format for name, symbol in _INFIX.items()},
    operator.neg: "(-{})".format,
    operator.pos: "(+{})".format,
    operator.invert: "(~{})".format,
    operator.getitem: "{}[{}]".format,
    count_objects: _counted,
    own_their_memory: lambda *xs: f"({' and '.join(f'{x}.base is None' for x in xs)} and {_counted(*xs)} == {len(xs)})",
}
