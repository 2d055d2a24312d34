"""A call of a JAX function, as a foreign call whose derivatives and batching JAX supplies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.api.transforming.templates import children
from numhlo.errors import TraceError
from numhlo.interop.captures import Captures
from numhlo.ir import Type, Value, dtypes, foreign, ops
from numhlo.ir.foreign import Flags, Foreign, are_inexact, chosen
from numhlo.runtime.jaxlib_adapter import jax_bridge
from numhlo.runtime.jaxlib_adapter.jax_bridge import jax
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import narrow
from numhlo.staging.language import calls
from numhlo.staging.models import direct
from numhlo.staging.values.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.values.objects import Choice, Mutable, Record, raised
from numhlo.tracer.guards import EQUALS
from numhlo.tracer.state import refusal
from numhlo.tracer.terms import applied
from numhlo.tracer.values import TracedScalar, Tracer, as_operand, concrete, new_result


class JaxFunction(Foreign):
    """`function` maps arrays to a list of them. JAX traces it once, with or without x64, for this thread alone."""

    def __init__(self, name: str, function: Callable[..., Any], specs: Sequence[Any], wide: bool) -> None:
        self._specs, self._wide = specs, wide
        with jax.enable_x64(wide):
            program = jax.make_jaxpr(function)(*specs)
        if program.effects:
            raise refusal(
                f"A part of {name} has effects, such as printing or callbacks.", "Splice in only pure functions."
            )
        self._function = functools.partial(jax.core.eval_jaxpr, program.jaxpr, program.consts)
        super().__init__(name, list(map(_type_of, specs)), list(map(_type_of, program.out_avals)))
        self.module = functools.cache(self.module)  # type: ignore[method-assign]

    def module(self, platform: str | None) -> bytes:
        with jax.enable_x64(self._wide):
            return jax_bridge.module_of(self._function, self._specs, platform)

    def _derived(self, function: Callable[..., Any], specs: Sequence[Any]) -> JaxFunction:
        try:
            return JaxFunction(self.name, function, specs, self._wide)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise NotImplementedError(f'{self.name}: JAX says "{str(error).splitlines()[0]}"') from None

    def _of_active(self, inputs: Sequence[Any], active: Flags) -> Callable[..., Any]:
        def function(*variables: Any) -> list[Any]:
            new = iter(variables)
            results = self._function(*(next(new) if flag else x for x, flag in zip(inputs, active, strict=False)))
            return chosen(results, are_inexact(self.results))

        return function

    def tangent(self, active: Flags) -> JaxFunction:
        def function(*values: Any) -> list[Any]:
            primals = chosen(values[: len(active)], active)
            return jax.jvp(self._of_active(values, active), primals, list(values[len(active) :]))[1]

        return self._derived(function, [*self._specs, *chosen(self._specs, active)])

    def cotangent(self, active: Flags) -> JaxFunction:
        def function(*values: Any) -> list[Any]:
            pullback = jax.vjp(self._of_active(values, active), *chosen(values[: len(active)], active))[1]
            return list(pullback(list(values[len(active) :])))

        changing = chosen(self.results, are_inexact(self.results))
        return self._derived(function, [*self._specs, *(jax.ShapeDtypeStruct(*type) for type in changing)])

    def batched(self, size: int, has_batch: Flags) -> JaxFunction | None:
        specs = [
            jax.ShapeDtypeStruct((size, *x.shape), x.dtype, weak_type=x.weak_type) if flag else x
            for x, flag in zip(self._specs, has_batch, strict=True)
        ]
        try:
            return self._derived(jax.vmap(self._function, tuple(0 if flag else None for flag in has_batch)), specs)
        except NotImplementedError:
            return None


def _type_of(spec: Any) -> Type:
    if not isinstance(spec.dtype, np.dtype) or not dtypes.is_supported(spec.dtype):
        raise refusal(f"A JAX function gives an array of dtype {spec.dtype}.", "Convert it to one of NumPy's.")
    return Type(spec.shape, spec.dtype)


def trace_jax_call(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    """An integer argument is traced, unless JAX needs its value."""
    try:
        try:
            return _call(function, name, (args, DictValue.of(kwargs)), static_integers=False)
        except TypeError:
            return _call(function, name, (args, DictValue.of(kwargs)), static_integers=True)
    except TraceError:
        raise
    except jax.errors.JAXTypeError as error:
        raise refusal(f"JAX cannot trace `{name}`: {str(error).splitlines()[0]}") from None
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        raise raised(type(error), *error.args) from None
    finally:
        current_staging().guards.require(applied(Captures(function).are_unchanged), EQUALS, True)


def _call(function: Callable[..., Any], name: str, arguments: Any, static_integers: bool) -> Any:
    leaves: list[Any] = []
    rebuild = _template(arguments, leaves, static_integers)
    strong = [x.dtype for x in leaves if not getattr(x, "python", None)]
    wide = jax.config.jax_enable_x64 or any(jax.dtypes.canonicalize_dtype(dtype) != dtype for dtype in strong)
    with jax.enable_x64(wide):
        inputs = [ops.convert(x.value, jax.dtypes.canonicalize_dtype(x.dtype)) for x in leaves]
        specs = [
            jax.ShapeDtypeStruct(*value.type, weak_type=getattr(x, "python", None) in (int, float, complex))
            for x, value in zip(leaves, inputs, strict=True)
        ]
    structures = []

    def flat(*arrays: Any) -> list[Any]:
        args, kwargs = rebuild(arrays)
        found, structure = jax.tree.flatten(function(*args, **kwargs))
        structures.append(structure)
        return found

    outputs = foreign.call(JaxFunction(f"the JAX function `{name}`", flat, specs, wide), inputs)
    return _adopted(structures[0].unflatten(outputs))


def _template(value: Any, leaves: list[Any], static_integers: bool) -> Callable[[Sequence[Any]], Any]:
    """A function that makes the real tree from JAX's stand-ins for `leaves`, to which this adds the tree's tracers."""
    value = narrow(value)
    if static_integers and isinstance(value, TracedScalar) and value.python is int and value.host:
        value = concrete(value)
    if isinstance(value, (Tracer, np.number)):
        position = len(leaves)
        leaves.append(as_operand(value))
        return lambda arrays: arrays[position]
    if (branches := children(value)) is None:
        if isinstance(value, (Mutable, Record, Choice)):
            raise calls.unsupported(value, "Passing to a JAX function")
        return lambda arrays: value
    parts = {key: _template(item, leaves, static_integers) for key, item in branches.items()}

    def rebuild(arrays: Sequence[Any]) -> Any:
        items = {key: part(arrays) for key, part in parts.items()}
        if isinstance(value, (tuple, ListValue)):
            return tuple.__new__(type(value), items.values()) if isinstance(value, tuple) else list(items.values())
        if isinstance(value, DictValue):
            return value.stands_for(items)
        made = value.stands_for.__new__(value.stands_for)
        for key, item in items.items():
            object.__setattr__(made, str(key), item)
        return made

    return rebuild


def _adopted(tree: Any) -> Any:
    """The interpreter's value for a real tree of graph values."""
    if isinstance(tree, Value):
        return new_result(tree)
    if isinstance(tree, (tuple, list)):
        items = list(map(_adopted, tree))
        return tuple.__new__(type(tree), items) if isinstance(tree, tuple) else ListValue(items)
    if isinstance(tree, dict):
        return DictValue.of({key: _adopted(item) for key, item in tree.items()})
    if trees.is_ordinary_class(type(tree)):
        attributes = trees.attributes(tree)
        return ObjectValue.put_together((type(tree), tuple(attributes)), list(map(_adopted, attributes.values())))
    if not direct.is_constant(tree):
        raise refusal(f"A JAX function returns a `{type(tree).__name__}`, which compiled code cannot hold.")
    return tree
