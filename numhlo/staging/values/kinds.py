"""The kinds of the caller's values that are taken as they are, and not read part by part."""

import enum
import functools
import types
from typing import Any

import numpy as np

from numhlo.staging import source
from numhlo.staging.values.objects import MODELS
from numhlo.tracer import table

# Values that cannot change, and whose attributes and methods have no effects.
BY_EQUALITY = (str, bytes, range, slice, frozenset, np.dtype)
BY_IDENTITY = (type(None), bool, type(...), type(NotImplemented), enum.Enum, np.finfo, np.iinfo, np.ufunc)
CODE = (
    type,
    types.ModuleType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.GetSetDescriptorType,
    type(np.sum),
)
DESCRIPTORS: tuple[Any, ...] = (
    property,
    staticmethod,
    classmethod,
    functools.cached_property,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    type(functools._CacheInfo.hits),
)
INDEX_HELPERS = (np.s_, np.index_exp, np.mgrid, np.ogrid, np.r_, np.c_)


def is_plain_named_tuple(cls: type) -> bool:
    """Whether its instances act as sequences just as tuples do."""
    protocol = ("__getitem__", "__len__", "__iter__", "__contains__")
    return hasattr(cls, "_fields") and all(getattr(cls, name) is getattr(tuple, name) for name in protocol)


def is_own_function(value: Any) -> bool:
    """Whether `value` is one of numhlo's functions that exist only once."""
    is_function = type(value) is types.FunctionType and "<locals>" not in value.__code__.co_qualname
    return is_function and source.is_own(value.__globals__.get("__name__"))


def _is_scipys(value: object) -> bool:
    """Whether it is one of the functions of `scipy.fft`, which are objects that choose a back end."""
    return type(value).__module__ == "uarray"


def is_modelled(value: object) -> bool:
    """Whether `value` is a callable or index helper that is known by its identity."""
    if isinstance(value, types.FunctionType):
        return value in MODELS or source.is_library(value.__globals__.get("__name__", "")) or bool(table.lookup(value))
    if type(value).__name__ == "cython_function_or_method":
        return True
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, (types.ModuleType, type(None)))
    if callable(value) and type(value).__hash__ is object.__hash__ and (table.lookup(value) or _is_scipys(value)):
        return True
    return any(value is helper for helper in INDEX_HELPERS)
