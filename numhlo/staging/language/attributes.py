"""Attribute access: Python's lookup order and descriptors, over the overlay."""

from __future__ import annotations

import builtins
import dataclasses
import enum
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.staging import source
from numhlo.staging.arena import methods
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import branch, holds, split, substitute
from numhlo.staging.control.merging import narrow
from numhlo.staging.language import calls, stand_ins
from numhlo.staging.models import arrays, dicts, direct
from numhlo.staging.values.containers import DictValue, Entries, ListValue, ObjectValue
from numhlo.staging.values.families import Handle
from numhlo.staging.values.frames import Function
from numhlo.staging.values.kinds import DESCRIPTORS
from numhlo.staging.values.objects import (
    METHOD_MODELS,
    MISSING,
    MODELS,
    BoundCall,
    Choice,
    ExceptionValue,
    Mutable,
    Raised,
    Record,
    Text,
    models,
    options_of,
    own_model,
    raised,
    run_now,
    type_of,
)
from numhlo.staging.values.stand_ins import StandIn
from numhlo.staging.values.structure import Staged
from numhlo.tracer import table
from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.state import DEAD, refusal
from numhlo.tracer.values import TracedArray, TracedScalar, Tracer

_HEAP_TYPE = 1 << 9


class Super(Record):
    """What `super()` returns. The tag is the class to start after."""


def or_else(value: Staged, otherwise: Any) -> Staged:
    """`value`, or what the function `otherwise` gives where it is `MISSING`."""
    if type(value) is not Choice:
        return otherwise() if value is MISSING else value
    return branch(holds(value, lambda x: x is MISSING), otherwise, lambda: substitute(value, {MISSING: DEAD}))


def module_attribute(namespace: dict[str, object], name: str) -> Staged:
    """A library's constants stay constants. Its functions are guarded, since they can be patched."""
    outside = current_staging().outside
    value = namespace.get(name)
    if isinstance(value, (int, float, complex)) and source.is_library(namespace.get("__name__")):
        return value
    return outside.namespace(namespace).slot(name).get()


def builtin(name: str) -> Staged:
    return module_attribute(vars(builtins), name)


def _imported(value: object) -> Staged:
    return current_staging().outside.captured(value)


def class_lookup(cls: type, name: str, after: type | None = None) -> Any:
    outside, order = current_staging().outside, cls.__mro__
    for owner in order[order.index(after) + 1 if after else 0 :]:
        member = vars(owner).get(name, MISSING)
        if not owner.__flags__ & _HEAP_TYPE or source.is_library(owner.__module__):
            if member is not MISSING:
                return member if callable(member) or isinstance(member, DESCRIPTORS) else _imported(member)
        elif name == "__init__" and dataclasses.is_dataclass(owner) and _is_generated(member):
            return _DataclassInit(owner)
        elif (value := outside.class_attributes(owner).slot(name).get()) is not MISSING:
            return value
    return MISSING


class _DataclassInit(Record):
    pass


def _is_generated(member: Staged) -> bool:
    return isinstance(member, types.FunctionType) and member.__code__.co_filename == "<string>"


def _bound(member: Any, instance: Any, cls: type, name: str) -> Staged:
    """Apply the descriptor protocol. `instance` is `MISSING` for access through the class."""
    if isinstance(member, staticmethod):
        return _imported(member.__func__)
    if isinstance(member, classmethod):
        return BoundCall.of(_imported(member.__func__), cls)
    if isinstance(member, _DataclassInit):
        return BoundCall.of(calls.initialise_dataclass, member.tag, *[instance][: instance is not MISSING])
    if isinstance(member, ObjectValue) and not isinstance(member, Function):
        getter = special_method(member, "__get__")
        return member if getter is MISSING else calls.call(getter, None if instance is MISSING else instance, cls)
    if instance is MISSING:
        return member
    if isinstance(member, property):
        return calls.call(_imported(member.fget), instance)
    if isinstance(member, functools.cached_property):
        instance.slot(name).set(value := calls.call(_imported(member.func), instance))
        return value
    if isinstance(member, DESCRIPTORS):
        if isinstance(instance, (Mutable, Record)):
            raise refusal(f"The attribute `{name}` of a `{cls.__name__}` cannot be compiled.")
        return run_now(member.__get__, instance)
    is_method = isinstance(member, Function) or (callable(member) and hasattr(type(member), "__get__"))
    return BoundCall.of(member, instance) if is_method and not isinstance(member, Tracer) else member


def library_method(value: Staged, name: str) -> Staged:
    found = (model(value, name) for model in METHOD_MODELS) if isinstance(value, ObjectValue) else ()
    return next(filter(None, found), None)


def special_method(value: Staged, name: str) -> Staged:
    """A method that Python finds on the type, bound; `MISSING` if there is none but `object`'s."""
    cls = type_of(value)
    if isinstance(value, Handle):
        return methods.bound(value, name)
    if isinstance(value, StandIn):
        return stand_ins.member(value, name)
    if not hasattr(cls, name) or getattr(cls, name) is getattr(object, name, None):
        return MISSING
    if method := library_method(value, name):
        return method
    member = class_lookup(cls, name)
    return member if member is MISSING else _bound(member, value, cls, name)


def _absent(value: Staged, name: str) -> Staged:
    raise raised(AttributeError, f"'{type_of(value).__name__}' object has no attribute '{name}'")


def get_attribute(value: Staged, name: str) -> Staged:
    value = narrow(value)
    if type(value) is Choice and all(
        isinstance(x, (Handle, ListValue, DictValue)) and hasattr(x.stands_for, name) for x in options_of(value)
    ):
        # A merge would part each method from its owner.
        return Choice([(when, get_attribute(option, name)) for when, option in value.options])
    return split(lambda x: or_else(find_attribute(x, name), lambda: _absent(x, name)), value)


def find_attribute(value: Any, name: str) -> Staged:
    """The attribute, or `MISSING`."""
    cls = type_of(value)
    if name == "__class__":
        return calls.call(type, value)
    if isinstance(value, Tracer):
        return _tracer_attribute(value, name)
    if isinstance(value, Handle):
        return value.tag.option if name == "maxlen" and hasattr(cls, name) else methods.bound(value, name)
    if isinstance(value, StandIn):
        return stand_ins.member(value, name)
    if isinstance(value, ObjectValue):
        return _instance_attribute(value, name)
    if isinstance(value, types.ModuleType):
        return _module_member(value, name)
    if isinstance(value, type):
        if name in ("__name__", "__qualname__", "__module__") or issubclass(value, enum.Enum):
            return getattr(value, name, MISSING)
        member = class_lookup(value, name)
        if inspect.isdatadescriptor(inspect.getattr_static(cls, name, None)) or (
            member is MISSING and (hasattr(cls, name) or hasattr(cls, "__getattr__"))
        ):
            raise refusal(f"`{value.__name__}.{name}` comes from its metaclass, and cannot be compiled.")
        return _bound(member, MISSING, value, name)
    if isinstance(value, Super):
        (instance,) = value.parts
        owner = instance if isinstance(instance, type) else type_of(instance)
        return _bound(class_lookup(owner, name, value.tag), MISSING if owner is instance else instance, owner, name)
    if (
        isinstance(value, ExceptionValue)
        and name == "args"
        and not inspect.isfunction(inspect.getattr_static(cls, "__init__"))
    ):
        return value.parts
    if isinstance(value, (Mutable, Record)):
        if isinstance(value, (ListValue, DictValue)) and (not hasattr(cls, name) or getattr(cls, name) in MODELS):
            return _bound(getattr(cls, name, MISSING), value, cls, name)
        if cls.__module__.startswith("numpy") and (member := getattr(cls, name, None)) in MODELS:
            return BoundCall.of(member, value) if callable(member) else calls.call(member, value)
        raise calls.unsupported(value, f"The attribute `{name}` of")
    return _constant_attribute(value, name)


def _module_member(module: types.ModuleType, name: str) -> Staged:
    is_computed = "__getattr__" in vars(module) or hasattr(type(module), name) or type(module) is not types.ModuleType
    if name not in vars(module) and (source.is_library(module.__name__) or module.__name__ == "numhlo"):
        with without_warnings():
            found = getattr(module, name, MISSING)  # which loads a lazy submodule
        if name not in vars(module) and (found is MISSING or callable(found)):
            return found if found is MISSING else _imported(found)  # an old name of a function
    if is_computed and name not in vars(module):
        raise refusal(f"`{module.__name__}.{name}` is computed on demand, which cannot be compiled.")
    return module_attribute(vars(module), name)


def _constant_attribute(value: Staged, name: str) -> Staged:
    cls = type(value)
    if isinstance(value, np.generic) and callable(member := getattr(np.ndarray, name, None)) and table.lookup(member):
        return BoundCall.of(member, value)
    declared = getattr(cls, name, None)
    if (callable(declared) or isinstance(declared, property)) and not isinstance(value, (np.finfo, np.iinfo)):
        return _bound(class_lookup(cls, name), value, cls, name)
    if isinstance(value, tuple):
        is_own = name in getattr(cls, "_fields", ()) or not hasattr(cls, name)
        return getattr(value, name, MISSING) if is_own else _bound(class_lookup(cls, name), value, cls, name)
    if isinstance(value, (*direct.IMMUTABLE, set)) or name in ("__name__", "__doc__"):
        found = getattr(value, name, MISSING)
        return _imported(found) if isinstance(value, enum.Enum) and found is not MISSING else direct.adopted(found)
    raise calls.unsupported(value, f"The attribute `{name}` of")


def _instance_attribute(value: ObjectValue, name: str) -> Any:
    cls = value.stands_for
    if isinstance(value, Function) and name == "__name__":
        if value.term is None:
            return or_else(value.slot(name).get(), lambda: value.title)
        return current_staging().outside.read(value.term.attribute("__name__"), value.example.__name__)
    if isinstance(value, Function) and value.example is None and name.startswith("__") and name != "__call__":
        raise calls.unsupported(value, f"The attribute `{name}` of")
    if isinstance(cls.__getattribute__, types.FunctionType):
        raise refusal(f"`{cls.__name__}` defines `__getattribute__`, which cannot be compiled.")
    if method := library_method(value, name):
        return method
    if name == "__dict__":
        return dicts.of_attributes(value)
    static = next((vars(owner)[name] for owner in cls.__mro__ if name in vars(owner)), None)
    stored = isinstance(static, types.MemberDescriptorType)

    def inherited() -> Staged:
        member = MISSING if stored else class_lookup(cls, name)
        bind = functools.partial(split, lambda x: _bound(x, value, cls, name), member)
        return or_else(_missing_if_raised(bind) if hasattr(cls, "__getattr__") else bind(), last_resort)

    def last_resort() -> Staged:
        method = special_method(value, "__getattr__")
        return MISSING if method is MISSING else calls.call(method, name)

    if hasattr(type(static), "__set__") and not stored:
        return inherited()
    return or_else(value.slot(name).get(), inherited)


def _tracer_attribute(value: Any, name: str) -> Staged:
    cls = type_of(value)
    if not hasattr(cls, name):
        return MISSING
    if name in ("shape", "ndim", "size", "dtype"):
        return direct.adopted(getattr(value, name))
    if name in ("itemsize", "nbytes"):
        return value.dtype.itemsize * (value.size if name == "nbytes" else 1)
    member = getattr(cls, name) if table.lookup(getattr(cls, name)) else getattr(np.ndarray, name, None)
    if name == "conjugate" and getattr(value, "python", None):
        return BoundCall.of(_conjugate_number, value)
    if member is None or not (table.lookup(member) or member in MODELS):
        raise refusal(f"`{cls.__name__}.{name}` cannot be compiled.")
    return BoundCall.of(member, value) if callable(member) else calls.call(member, value)


@own_model
def _conjugate_number(value: TracedScalar) -> Staged:
    return calls.call(complex, value.real, -value.imag) if value.python is complex else value.real


def _storage(value: Staged, name: str) -> Entries:
    outside = current_staging().outside
    if isinstance(value, types.ModuleType) and not source.is_library(value.__name__):
        return outside.namespace(vars(value))
    if isinstance(value, type) and not source.is_library(value.__module__):
        return outside.class_attributes(value)
    if not isinstance(value, ObjectValue):
        raise calls.unsupported(value, f"Setting `{name}` of")
    cls = value.stands_for
    if not cls.__dictoffset__ and not isinstance(getattr(cls, name, None), types.MemberDescriptorType):
        _absent(value, name)
    return value


def set_attribute(target: Staged, name: str, value: Staged) -> None:
    def assign(target: Staged) -> None:
        cls = type_of(target)
        if isinstance(target, ObjectValue) and isinstance(cls.__setattr__, types.FunctionType):
            if not _is_generated(cls.__setattr__):
                calls.call(special_method(target, "__setattr__"), name, value)
            elif "__setattr__" in vars(cls) or name in getattr(cls, "__dataclass_fields__", ()):
                raise raised(dataclasses.FrozenInstanceError, f"cannot assign to field {name!r}")
            else:
                raise calls.unsupported(target, f"Setting `{name}` of")
        elif isinstance(target, StandIn) and hasattr(target, "on_setattr"):
            calls.call(special_method(target, "__setattr__"), name, value)
        elif isinstance(target, (TracedArray, arrays.FlagsValue)):
            arrays.set_attribute(target, name, value)
        else:
            _plain_set(target, name, value)

    split(assign, target)


@models(object.__setattr__)
def _plain_set(target: Any, name: str, value: Staged) -> None:
    static = getattr(type_of(target), name, None) if isinstance(target, ObjectValue) else None
    if isinstance(static, property):
        if class_lookup(type_of(target), name).fset is None:
            raise raised(AttributeError, f"property '{name}' of '{type_of(target).__name__}' object has no setter")
        calls.call(_imported(static.fset), target, value)
        return
    declared = next((vars(owner)[name] for owner in type_of(target).__mro__ if name in vars(owner)), None)
    if hasattr(type(declared), "__set__") and not isinstance(declared, types.MemberDescriptorType):
        if not isinstance(descriptor := class_lookup(type_of(target), name), ObjectValue):
            raise calls.unsupported(target, f"Setting `{name}` of")
        calls.call(special_method(descriptor, "__set__"), target, value)
    else:
        _storage(target, name).assign(name, value)


@models(delattr)
def delete_attribute(target: Staged, name: str) -> None:
    cls = type_of(target)
    if isinstance(cls.__delattr__, types.FunctionType) or isinstance(getattr(cls, name, None), property):
        raise calls.unsupported(target, f"Deleting `{name}` of")
    slot = _storage(target, name).slot(name)
    or_else(slot.get(), lambda: _absent(target, name))
    slot.set(MISSING)


def _name(name: Any) -> str:
    if isinstance(name, Text):
        return str(name.known("An attribute's name"))
    if not isinstance(name, str):
        raise refusal("The name of this attribute is not a constant string.")
    return name


def _missing_if_raised(read: Callable[[], Staged]) -> Staged:
    sites = current_staging().sites
    first = len(sites)
    try:
        return read()
    except Raised as error:
        if error.exception is None or not issubclass(error.exception.tag, AttributeError):
            raise
        return MISSING
    finally:
        if any(issubclass(site.type, AttributeError) for site in sites[first:]):
            raise refusal("Whether this attribute exists depends on the data.")


def _find_or_catch(value: Staged, name: Staged) -> Staged:
    return _missing_if_raised(lambda: find_attribute(value, _name(name)))


@models(getattr)
def _getattr(value: Staged, name: Staged, *default: Staged) -> Staged:
    if not default:
        return split(lambda x: get_attribute(value, _name(x)), name)
    return or_else(split(_find_or_catch, value, name), lambda: default[0])


@models(hasattr)
def _hasattr(value: Staged, name: Staged) -> Staged:
    def has(x: Staged, name: Staged) -> Staged:
        if isinstance(x, (Tracer, ListValue, DictValue, Handle)):
            return hasattr(type_of(x), _name(name))
        return split(lambda found: found is not MISSING, _find_or_catch(x, name))

    return split(has, value, name)


models(setattr)(lambda target, name, value: set_attribute(target, _name(name), value))
models(super)(lambda cls, instance: Super(cls, instance))
models(object.__init__)(lambda instance: None)
