"""Calls. A callable is modelled, in the table, interpreted from its source, or pure; anything else is refused."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from numhlo import thresholds
from numhlo.errors import TraceError, is_own_file
from numhlo.staging import source
from numhlo.staging.arena import recursion
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import split, substitute
from numhlo.staging.control.loops import when_normal
from numhlo.staging.effects import output
from numhlo.staging.language import attributes, expressions, generators, stand_ins, statements
from numhlo.staging.models import assertions, direct
from numhlo.staging.scopes import Scope
from numhlo.staging.values.containers import DictValue, ObjectValue
from numhlo.staging.values.frames import Frame, Function
from numhlo.staging.values.kinds import is_plain_named_tuple
from numhlo.staging.values.objects import (
    MISSING,
    MODELS,
    BoundCall,
    Choice,
    ExceptionValue,
    Unsupported,
    own_model,
    raised,
    run_now,
    type_of,
)
from numhlo.staging.values.stand_ins import INTERCEPTORS, LAST_RESORTS, StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer import table
from numhlo.tracer.state import DEAD, refusal


def unsupported(value: Staged, doing: str) -> TraceError:
    if isinstance(value, Unsupported):
        return value.refusal()
    if type(value) is Choice:
        return refusal(f"{doing} a value whose type or identity depends on the data cannot be compiled.")
    remedy = "Use the arrays and numbers that it holds, or do this outside the compiled function."
    if type_of(value) is str or callable(value):
        remedy = "Do this outside the compiled function, and pass the result in."
    return refusal(f"{doing} an object of type `{type_of(value).__name__}` cannot be compiled.", remedy)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(function) is Choice:
        return split(lambda option: call(option, *args, **kwargs), function)
    if isinstance(function, BoundCall):
        inner, leading, values = function.parts
        is_model = not isinstance(inner, Function) or is_own_file(inner.environment.file)
        if leading and type(leading[0]) is Choice and is_model:  # A model needs one receiver.
            unbound = BoundCall(function.tag, inner, (), values)
            return split(lambda receiver: call(unbound, receiver, *leading[1:], *args, **kwargs), leading[0])
        return call(inner, *leading, *args, **dict(zip(function.tag, values, strict=True)) | kwargs)
    if isinstance(function, Function):
        return _interpret(function, args, kwargs)
    if isinstance(function, (ObjectValue, StandIn)):
        if (method := attributes.special_method(function, "__call__")) is not MISSING:
            return call(method, *args, **kwargs)
    elif isinstance(function, Unsupported):
        raise unsupported(function, "")
    elif callable(function) or isinstance(function, types.GetSetDescriptorType):
        return _call_known(function, args, kwargs)
    raise raised(TypeError, f"'{type_of(function).__name__}' object is not callable")


def _call_known(function: Any, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Staged:
    if function in INTERCEPTORS and (result := INTERCEPTORS[function](*args, **kwargs)) is not NotImplemented:
        return result
    if function in MODELS:
        return MODELS[function](*args, **kwargs)
    if table.load_deferred():
        return _call_known(function, args, kwargs)
    if not isinstance(function, type) and (found := list(stand_ins.among((*args, *kwargs.values())))):
        return stand_ins.taken_over(found, function, args, kwargs)
    if table.lookup(function):
        return direct.call_table(function, args, kwargs)
    has_arrays = any(hasattr(x, "cell") for x in (*args, *kwargs.values()))
    if direct.is_pure(function) and not (isinstance(function, np.ufunc) and has_arrays):
        return direct.call_pure(function, args, kwargs)
    if getattr(function, "__module__", None) == "collections" and function.__name__ in ("_replace", "_asdict"):
        return direct.adopted(run_now(function, *args, **kwargs))  # of a named tuple; they only move items
    if model := output.progress_model(function) or assertions.model_of(function):
        return model(*args, **kwargs)
    if isinstance(function, type):
        return _instantiate(function, args, kwargs)
    if isinstance(function, types.FunctionType) and _is_the_users_choice(function):
        return call(current_staging().outside.interpreted(function), *args, **kwargs)
    for attempt in LAST_RESORTS:
        if (result := attempt(function, args, kwargs)) is not NotImplemented:
            return result
    raise _unknown(function, [*kwargs])


def _is_the_users_choice(function: types.FunctionType) -> bool:
    """Whether a library's function is the one that is being compiled, or comes from the same package."""
    staging, package = current_staging(), str(function.__globals__.get("__name__")).partition(".")[0]
    if not staging.location.line:
        staging.chosen_package = package
    return package == staging.chosen_package


def _unknown(function: Staged, keywords: Sequence[str] = ()) -> TraceError:
    name, how = table.display_name(function), ""
    remedy = "Call it outside the compiled function and pass its result in, or call it through `numhlo.host_call`."
    if name in ("breakpoint", "pdb.set_trace"):
        remedy = "To step through the function, call it under `with numhlo.debug.plain():`."
    elif function in INTERCEPTORS:
        known = getattr(INTERCEPTORS[function], "keywords_served", keywords)
        others = ", ".join(f"`{keyword}`" for keyword in keywords if keyword not in known)
        how = f" with {others or 'these arguments'}"
        remedy = f"Leave out {others or 'its rarer options'}, or call it outside the compiled function."
    elif isinstance(function, type):
        remedy = "Use it outside the compiled function, and keep the data inside in arrays, lists or your own classes."
    refused = refusal(f"`{name}` cannot be compiled{how}.", remedy)
    refused.is_final = not isinstance(function, types.MethodDescriptorType)  # The arena may have that method.
    return refused


def _bind(
    function: Function, parameters: ast.arguments, args: tuple[Staged, ...], kwargs: dict[str, Staged]
) -> dict[str, Staged]:
    positional = [a.arg for a in (*parameters.posonlyargs, *parameters.args)]
    by_keyword = [a.arg for a in (*parameters.args, *parameters.kwonlyargs)]
    bound = dict(zip(positional, args, strict=False))
    extra: dict[str, Staged] = {}
    if parameters.vararg:
        bound[parameters.vararg.arg] = args[len(positional) :]
    elif len(args) > len(positional):
        raise raised(
            TypeError, f"{function.title}() takes {len(positional)} positional arguments but {len(args)} were given"
        )
    for name, value in kwargs.items():
        if name in by_keyword and name in bound:
            raise raised(TypeError, f"{function.title}() got multiple values for argument '{name}'")
        (bound if name in by_keyword else extra)[name] = value
    if parameters.kwarg:
        bound[parameters.kwarg.arg] = DictValue.of(extra)
    elif extra:
        raise raised(TypeError, f"{function.title}() got an unexpected keyword argument '{next(iter(extra))}'")
    for name in (*positional, *by_keyword):
        if name not in bound and bound.setdefault(name, function.default(name)) is MISSING:
            raise raised(TypeError, f"{function.title}() missing required argument: '{name}'")
    return bound


def _interpret(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    staging = current_staging()
    if function.example is not None and not staging.location.line:
        code = function.example.__code__
        statements.move_to(function.environment.file, code.co_firstlineno, code.co_name)
    node = function.syntax()
    scope = Scope.of(node)
    bound = _bind(function, node.args, args, kwargs)

    def enter(values: tuple[Staged, ...]) -> Staged:
        frame = Frame(function.title, function.environment, scope.locals, scope)
        frame.receiver, *given = values
        for name, value in zip(sorted(bound), given, strict=True):
            frame.variables[name].value = value
        if scope.is_generator:
            return generators.make(frame, lambda: _run_body(function, node, frame))
        return _run_body(function, node, frame)

    values = (args[0] if args and scope.may_call_super else MISSING, *map(bound.get, sorted(bound)))
    is_plain = scope.is_generator or is_own_file(function.environment.file)
    return enter(values) if is_plain else recursion.call(function, values, enter)


def _run_body(function: Function, node: source.FunctionNode, frame: Frame) -> Any:
    staging = current_staging()
    if staging.depth >= thresholds.CALL_DEPTH:
        raise refusal(f"Calls nest more than {thresholds.CALL_DEPTH} deep.", "Write it as a loop.")
    staging.count_call()
    location, namespace = staging.location, staging.namespace
    if not is_own_file(function.environment.file):
        staging.namespace = function.environment.globals.example
    staging.callers.append(location if staging.depth else location._replace(line=0))
    staging.depth += 1
    try:
        if isinstance(node, ast.Lambda):
            statements.move_to(function.environment.file, node.lineno, function.title)
            return expressions.evaluate(frame, node.body)
        statements.run_block(frame, node.body)
        when_normal(frame.status, lambda: frame.result.set(None))
        return substitute(frame.result.value, {DEAD: DEAD})
    finally:
        staging.depth -= 1
        staging.callers.pop()
        staging.location, staging.namespace = location, namespace


def _instantiate(cls: type, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Staged:
    if issubclass(cls, BaseException) and not kwargs:
        return ExceptionValue(cls, *args)
    is_named_tuple = issubclass(cls, tuple) and is_plain_named_tuple(cls)
    if is_named_tuple and cls.__new__.__globals__.get("__name__", "").startswith("namedtuple"):  # not overridden
        return _named_tuple(cls, args, kwargs)
    plain = cls.__new__ is object.__new__ and type(cls).__call__ is type.__call__ and not hasattr(cls, "__del__")
    if cls is types.SimpleNamespace and not args:
        return ObjectValue.put_together((cls, tuple(kwargs)), list(kwargs.values()))
    if not plain or source.is_library(cls.__module__):
        raise _unknown(cls)
    run_now(object.__new__, cls)  # an abstract class raises
    instance = ObjectValue(cls)
    initialiser = attributes.special_method(instance, "__init__")
    if initialiser is not MISSING:
        call(initialiser, *args, **kwargs)
    elif args or kwargs:
        raise raised(TypeError, f"{cls.__name__}() takes no arguments")
    return instance


def _named_tuple(cls: Any, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Staged:
    """A default that can change is the caller's state, like any other."""
    outside, given = current_staging().outside, {*cls._fields[: len(args)], *kwargs}
    defaults = {
        name: outside.captured(value, f"{cls.__name__}.{name}")
        for name, value in zip(cls._fields[::-1], (cls.__new__.__defaults__ or ())[::-1], strict=False)
        if name not in given and (isinstance(value, tuple) or not isinstance(value, direct.IMMUTABLE))
    }
    return run_now(cls, *args, **kwargs, **defaults)


@own_model
def initialise_dataclass(cls: Any, instance: ObjectValue, /, *args: Any, **kwargs: Staged) -> None:
    """The `__init__` that `dataclasses` writes, which has no source."""
    outside = current_staging().outside
    signature = inspect.signature(cls.__init__)
    given = run_now(signature.bind, instance, *args, **kwargs).arguments
    fields, post_init_args = dataclasses.fields(cls), []
    for name, field in cls.__dataclass_fields__.items():
        if field not in fields and name not in signature.parameters:
            continue
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = call(outside.captured(field.default_factory))
        elif field.default is not dataclasses.MISSING:
            value = outside.captured(field.default, f"{cls.__name__}.{name}")
        else:
            continue
        if field not in fields:
            post_init_args.append(value)
        elif cls.__dataclass_params__.frozen:
            instance.slot(name).set(value)
        else:
            attributes.set_attribute(instance, name, value)
    if (method := attributes.special_method(instance, "__post_init__")) is not MISSING:
        call(method, *post_init_args)
