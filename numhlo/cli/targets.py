"""From the command line's text to a function and its arguments. The text is parsed, and never evaluated."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import os
import re
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from numhlo.errors import NumhloError, is_own_file
from numhlo.ir.dtypes import SHORT_NAMES

_DTYPES = {name: dtype for dtype, short in SHORT_NAMES.items() for name in (short, dtype.name)}


class UsageError(Exception):
    """The command line is wrong."""


def parse_arguments(texts: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = [], {}
    for text in texts:
        name, equals, rest = text.partition("=")
        if equals and name.isidentifier():
            kwargs[name] = _parse(rest)
        else:
            args.append(_parse(text))
    return args, kwargs


def _parse(text: str) -> Any:
    try:
        if re.fullmatch(r"[1-9]\d*(x\d+)+", text):
            return np.zeros([int(size) for size in text.split("x")])
        return _value(ast.parse(re.sub(r"(?<=\w)\[\]", "[()]", text.strip()), mode="eval").body)
    except MemoryError:
        raise UsageError(f"the argument {text!r} does not fit in memory") from None
    except (SyntaxError, ValueError, TypeError, RecursionError):
        hint = "write an array as f32[3,4], a Python value as 5, 0.1 or \"'text'\"; see `numhlo ir --help`"
        raise UsageError(f"cannot read the argument {text!r}: {hint}") from None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Name(id=name) if name in _DTYPES:
            return _DTYPES[name].type(0)
        case ast.Subscript(value=ast.Name(id=name), slice=shape) if name in _DTYPES:
            return np.zeros(ast.literal_eval(shape), _DTYPES[name])
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return (list if isinstance(node, ast.List) else tuple)(map(_value, items))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
    return ast.literal_eval(node)  # type: ignore[arg-type]


def load_function(target: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The callable that `file.py:name` or `module:name` means, if it takes such arguments."""
    source, colon, name = target.rpartition(":")
    if not (source and colon and name):
        raise UsageError(f"expected file.py:function, not {target!r}")
    module = _load_module(source)
    try:
        function = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        known = [
            key for key, x in vars(module).items() if callable(x) and getattr(x, "__module__", "") == module.__name__
        ]
        raise UsageError(f"{source} has no `{name}`; it defines {', '.join(known[:20]) or 'no function'}") from None
    if not callable(function):
        raise UsageError(f"`{name}` is of type {type(function).__name__}, not a function")
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(f"{name}{inspect.signature(function)}: {error}; see `numhlo ir --help`") from None
    except ValueError:
        pass  # it has no signature
    return function


def _load_module(source: str) -> types.ModuleType:
    is_file = source.endswith(".py") or os.sep in source
    if is_file and not os.path.isfile(source):
        raise UsageError(f"there is no file {source}")
    sys.path.insert(0, os.path.dirname(os.path.abspath(source)) if is_file else os.getcwd())
    try:
        return _import_file(source) if is_file else importlib.import_module(source)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if _is_users(frame.filename)]
        details = "".join([*traceback.format_list(frames[-3:]), *traceback.format_exception_only(error)])
        raise NumhloError(f"importing {source} failed:\n{details.rstrip()}") from None


def _import_file(path: str) -> types.ModuleType:
    name = os.path.splitext(os.path.basename(path))[0].replace(".", "_")
    name += "_" * (name in sys.modules)  # a file called random.py must not replace that module
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = os.path.abspath(path)
    exec(compile(Path(path).read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def _is_users(file: str) -> bool:
    return not is_own_file(file) and "importlib" not in file
