"""The Python code that runs before each launch: it reads outside state, checks it, and computes scalar inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo.ir import Region, Type, Value
from numhlo.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64

PYTHON_DTYPES: dict[type, np.dtype] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
INT64_RANGE = (-(2**63), 2**63 - 1)
SMALL_INTEGER = 2**40
_INTEGER_CLASSES = ((0, SMALL_INTEGER), (-SMALL_INTEGER, SMALL_INTEGER), INT64_RANGE)
_LABEL_LIMIT = 40


class Host:
    """A value that Python can compute before the launch. `example` is what it is on the call being traced.

    `template` is Python source with a {} for each operand; an operand is a `Host` or a constant.
    """

    def __init__(self, template: str, operands: Sequence[Any], example: Any, label: str = "") -> None:
        self.template = template
        self.operands = operands
        self.example = example
        self.name: str | None = None
        self.label = label or self._describe()

    def _describe(self) -> str:
        parts = [x.label if isinstance(x, Host) else getattr(x, "__name__", None) or str(x) for x in self.operands]
        text = self.template.format(*parts)
        return text if len(text) <= _LABEL_LIMIT else text[: _LABEL_LIMIT - 3] + "..."


class Guards:
    """Straight-line code over the names `function`, `args` and `kwargs`. A failed check or any exception is a miss.

    Text from the user's program never enters the code: it goes through `constant`.
    """

    def __init__(self, graph: Region) -> None:
        self.graph = graph
        self.lines: list[tuple[str | None, str]] = []  # (name, expression), or (None, condition)
        self.constants: dict[str, Any] = {}
        self.labels: dict[str, str] = {}
        self.scalar_inputs: dict[Value, Host] = {}
        self.pinned: set[str] = set()  # the names whose values the program is specialised on
        self._inputs: dict[str, Value] = {}
        self._names: dict[str, str] = {}
        self._constant_names: dict[int, str] = {}
        self._required: set[str] = set()

    def constant(self, value: Any) -> str:
        if value is None or type(value) is bool or (type(value) is int and 0 <= value <= INT64_RANGE[1]):
            return repr(value)
        if type(value) is str and value.isascii() and value.isidentifier():
            return repr(value)
        name = self._constant_names.setdefault(id(value), f"c{len(self._constant_names)}")
        self.constants[name] = value
        return name

    def bind(self, expression: str, label: str = "") -> str:
        """The name of a local that holds `expression`."""
        if expression not in self._names:
            name = self._names[expression] = f"v{len(self._names)}"
            self.labels[name] = label or describe(expression, self.labels, self.constants)
            self.lines.append((name, expression))
        return self._names[expression]

    def require(self, condition: str) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self.lines.append((None, condition))

    def name(self, host: Host) -> str:
        pending = [host]  # no recursion: an unrolled loop makes a long chain
        while pending:
            top = pending[-1]
            unnamed = [x for x in top.operands if isinstance(x, Host) and x.name is None]
            if unnamed:
                pending.extend(unnamed)
            elif pending.pop().name is None:
                operands = [x.name if isinstance(x, Host) else self.constant(x) for x in top.operands]
                top.name = self.bind(top.template.format(*operands), top.label)
        assert host.name is not None
        return host.name

    def input(self, host: Host) -> Value:
        """The graph parameter that receives a scalar."""
        name, kind = self.name(host), type(host.example)
        if name not in self._inputs:
            self.require(f"type({name}) is {self.constant(kind)}")
            self._inputs[name] = self.graph.add_param(Type((), PYTHON_DTYPES.get(kind) or np.dtype(kind)), host.label)
            self.scalar_inputs[self._inputs[name]] = host
            if kind is int:  # the sign and rough size of an int prove many checks needless
                low, high = next((low, high) for low, high in _INTEGER_CLASSES if low <= host.example <= high)
                self.require(f"{low} <= {name} <= {high}")
                self._inputs[name].bounds = low, high
        return self._inputs[name]

    def pin(self, host: Host) -> Any:
        """Specialise the program on a value."""
        name, example = self.name(host), host.example
        self.pinned.add(name)
        self.require(f"type({name}) is {self.constant(type(example))}")
        if isinstance(example, (float, complex, np.inexact)):  # equality is blind to the sign of zero, and to NaN
            self.require(f"repr({name}) == {self.constant(repr(example))}")
        else:
            self.require(f"{name} == {self.constant(example)}")
        return example


def describe(code: str, labels: dict[str, str], constants: dict[str, Any]) -> str:
    """Guard code with our names replaced by the user's."""

    def replace(match: re.Match[str]) -> str:
        if match[0] in labels or match[0] not in constants:
            return labels.get(match[0], match[0])
        value = constants[match[0]]
        return "globals()" if type(value) is dict else getattr(value, "__name__", None) or str(value)[:_LABEL_LIMIT]

    return re.sub(r"(?<!')\b[vc]\d+\b", replace, code)
