"""A call of code that numhlo did not trace, and knows only as a StableHLO module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numhlo.ir import dtypes
from numhlo.ir.builder import current_builder
from numhlo.ir.graph import Primitive, Type, Value
from numhlo.ir.primitives import require

Flags = tuple[bool, ...]  # one for each input


class Foreign:
    """A pure function of arrays. One that knows its derivatives, or how to run on a batch, overrides those methods."""

    def __init__(self, name: str, inputs: Sequence[Type], results: Sequence[Type], code: bytes | str = b"") -> None:
        self.name, self.inputs, self.results, self._code = name, tuple(inputs), tuple(results), code

    def module(self, platform: str | None) -> bytes | str:
        """MLIR bytecode or text, whose function `main` is this function."""
        return self._code

    def tangent(self, active: Flags) -> Foreign:
        """From the inputs and the tangents of the active ones, to the tangents of the floating-point results."""
        raise NotImplementedError(self.name)

    def cotangent(self, active: Flags) -> Foreign:
        """From the inputs and the cotangents of the floating-point results, to the cotangents of the active inputs."""
        raise NotImplementedError(self.name)

    def batched(self, size: int, has_batch: Flags) -> Foreign | None:
        """The function on a batch along axis 0, or None if it must be called for one example at a time."""
        return None

    def __repr__(self) -> str:
        return self.name


def chosen(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def scattered(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    """The reverse of `chosen`, with None in the other places."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def are_inexact(items: Sequence[Any]) -> Flags:
    return tuple(dtypes.is_inexact(item.dtype) for item in items)


def with_batch(types: Sequence[Type], size: int, has_batch: Sequence[bool]) -> list[Type]:
    return [Type((size, *x.shape), x.dtype) if flag else x for x, flag in zip(types, has_batch, strict=True)]


def _foreign(*inputs: Type, function: Foreign) -> list[Type]:
    require(inputs == function.inputs, "the operands do not fit the function")
    return list(function.results)


foreign = Primitive("foreign", _foreign)


def call(function: Foreign, inputs: Sequence[Value]) -> Sequence[Value]:
    return current_builder().emit(foreign, inputs, function=function)
