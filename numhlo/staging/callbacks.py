"""Calls from a running program to Python: how values get there and back, and what becomes of an exception."""

from __future__ import annotations

import _thread
import dataclasses
import threading
import types
from collections.abc import Callable, Sequence
from signal import SIGINT, default_int_handler, getsignal
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.errors import Location
from numhlo.ir import Type, Value, ops
from numhlo.ir.dtypes import INT64
from numhlo.ir.effects import LOGS, callback
from numhlo.runtime.signals import swap_handler
from numhlo.staging import attributes, calls, dicts, growth, redo
from numhlo.staging.containers import DictValue, ListValue, ObjectValue
from numhlo.staging.context import current_staging
from numhlo.staging.frames import Function
from numhlo.staging.merging import narrow
from numhlo.staging.objects import MISSING, BoundCall, Choice, ExceptionValue, Mutable, Record, Text
from numhlo.tracer.state import ErrorSite, refusal
from numhlo.tracer.values import TracedArray, TracedScalar

RUNS: dict[int, Run] = {}


class Run:
    """What one launch shares with its callbacks, which XLA may run on any thread.

    If it `may_be_abandoned`, the launcher ends it with `abandon` or `clean_up`.
    """

    def __init__(self, execute: Callable[..., Any], may_be_abandoned: bool, *objects: Any) -> None:
        self.may_be_abandoned = may_be_abandoned
        self.journal = redo.Journal(objects, may_be_abandoned) if may_be_abandoned or redo.CREDITS else None
        self.execute = execute
        self.objects = objects  # of the caller's
        self.made: dict[HostObject, Any] = {}
        self.cleanups: list[Callable[[], Any]] = []
        self.exception: BaseException | None = None
        self.is_interrupted = self.is_calling = False

    def _on_interrupt(self, number: int, frame: Any) -> None:
        self.is_interrupted = True
        if self.is_calling:
            raise KeyboardInterrupt

    def launch(self, *arguments: Any) -> Any:
        RUNS[id(self)] = self
        # An interrupt at the very start of a callback would escape into XLA, and cost the caller its donated arrays.
        defers = threading.current_thread() is threading.main_thread() and getsignal(SIGINT) is default_int_handler
        if defers:
            swap_handler(SIGINT, self._on_interrupt)
        try:
            return self.execute(*arguments)
        finally:
            if defers:
                swap_handler(SIGINT, default_int_handler)
                if self.is_interrupted and not isinstance(self.exception, KeyboardInterrupt):
                    _thread.interrupt_main()
            del RUNS[id(self)]
            LOGS.pop(id(self), None)
            if not self.may_be_abandoned or self.exception is not None or self.is_interrupted:
                self.clean_up()

    def clean_up(self) -> None:
        while self.cleanups:
            self.cleanups.pop(0)()

    def abandon(self) -> None:
        assert self.journal is not None
        self.journal.abandon()


class HostObject(ObjectValue):
    """A library's object that a callback makes on each run: a random generator, or a progress bar."""

    def take_apart(self) -> Any:
        return None


Rebuild = Callable[[Sequence[np.ndarray], Run], Any]
# Makes a call in a run that has a journal. It gets the journal, a function that does the work, and the arguments.
Once = Callable[[redo.Journal, Callable[[], Sequence[Any]], Sequence[Any], dict[str, Any]], Sequence[Any]]


@dataclasses.dataclass(frozen=True)
class _Fixed:
    """Rebuilds what is the same on each call."""

    value: Any

    def __call__(self, arrays: Sequence[np.ndarray], run: Run) -> Any:
        return self.value


class Shipment:
    """Turns the interpreter's values into graph values, and a function that makes real values of their contents."""

    def __init__(self, shared: Sequence[Any]) -> None:
        self.shared = shared  # containers and arrays of the caller's that go as they are
        self.copy_objects = False  # else the caller's objects go as they are, without the trace's writes
        self.values: list[Value] = []
        self.staging = current_staging()

    def _leaf(self, value: Value) -> Rebuild:
        if value.known is not None or not value.size:
            return _Fixed(np.zeros(*value.type) if value.known is None else value.known)
        position = len(self.values)
        self.values.append(value)
        return lambda arrays, run: arrays[position]

    def _applied(self, function: Callable[..., Any], parts: Sequence[Any]) -> Rebuild:
        items = self._tuple(tuple(parts))
        return lambda arrays, run: function(*items(arrays, run))

    def _tuple(self, parts: tuple[Any, ...]) -> Rebuild:
        """A loop may draw one number at a time, so a call visits only the items that vary."""
        cls, builders = type(parts), [self.pack(part) for part in parts]
        fixed = [build.value if isinstance(build, _Fixed) else None for build in builders]
        varying = [(position, build) for position, build in enumerate(builders) if not isinstance(build, _Fixed)]

        def rebuild(arrays: Sequence[np.ndarray], run: Run) -> Any:
            items = fixed.copy()
            for position, build in varying:
                items[position] = build(arrays, run)
            return tuple.__new__(cls, items)

        return rebuild if varying else _Fixed(tuple.__new__(cls, fixed))

    def pack(self, value: Any) -> Rebuild:
        value = narrow(value)
        if any(value is each for each in self.shared):
            return self._as_it_is(self.staging.outside.names[id(value)])
        match value:
            case Value():
                return self._leaf(value)
            case TracedScalar():
                return self._applied(_python_number if value.python else _numpy_scalar, [value.value])
            case TracedArray():
                return self._applied(_unpadded, [value.padded, *map(value.length, range(value.ndim))])
            case Choice():
                options = [(self._leaf(when), self.pack(option)) for when, option in value.options]
                return lambda arrays, run: next(x for when, x in options if when(arrays, run))(arrays, run)
            case tuple():
                return self._tuple(value)
            case slice():
                return self._applied(slice, [value.start, value.stop, value.step])
            case ListValue():
                return self._applied(growth.real_items, [value.items()])
            case growth.Appended():
                return self._applied(value.tag.rows, value.parts)
            case DictValue():
                return self._applied(value.stands_for, [tuple(dicts.pairs(value))])
            case Text() | ExceptionValue():
                return self._applied(value.tag, value.parts)
            case BoundCall():
                return self._applied(lambda *parts: _bound(value.tag, *parts), value.parts)
            case HostObject():
                return lambda arrays, run: run.made[value]
            case ObjectValue() if self.copy_objects and trees.is_ordinary_class(value.stands_for):
                pairs = tuple(dicts.pairs(dicts.of_attributes(value)))
                return self._applied(lambda pairs: _instance(value.stands_for, pairs), [pairs])
            case ObjectValue(name=str(name)):
                return self._as_it_is(name)
            case Function():
                return self._function(value)
            case Mutable() | Record():
                raise calls.unsupported(value, "Handing Python")
        return _Fixed(value)

    def _as_it_is(self, name: str) -> Rebuild:
        position = self.staging.shared_objects.setdefault(name, len(self.staging.shared_objects))
        return lambda arrays, run: run.objects[position]

    def _function(self, function: Function) -> Rebuild:
        """A real function for one that the traced code defined, closed over the present values of its variables."""
        code, environment = function.syntax().code, function.environment  # type: ignore[union-attr]
        slots = [environment.enclosing(name) for name in code.co_freevars]
        defaults = tuple(
            x for name in code.co_varnames[: code.co_argcount] if (x := function.default(name)) is not MISSING
        )

        keyword_names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        keywords = tuple((name, x) for name in keyword_names if (x := function.default(name)) is not MISSING)

        def make(defaults: tuple[Any, ...], keywords: Any, *contents: Any) -> Any:
            cells = tuple(map(types.CellType, contents))
            made = types.FunctionType(code, environment.globals.example, None, defaults, cells)
            made.__kwdefaults__ = dict(keywords)
            return made

        contents = [attributes.or_else(slot.get(), lambda: None) for slot in slots if slot]
        return self._applied(make, [defaults, keywords, *contents])


def _python_number(array: np.ndarray) -> Any:
    return array.item()


def _numpy_scalar(array: np.ndarray) -> Any:
    return array[()]


def _instance(cls: type, pairs: Any) -> Any:
    made: Any = cls.__new__(cls)  # type: ignore[call-overload]
    vars(made).update(pairs)
    return made


def _unpadded(array: np.ndarray, *lengths: Any) -> np.ndarray:
    real: Any = (*(slice(int(length)) for length in lengths), ...)
    return np.array(array[real])


def _bound(names: tuple[str, ...], function: Any, args: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
    return lambda *more, **kwargs: function(*args, *more, **dict(zip(names, values, strict=True)) | kwargs)


def _caller_at(location: Location, namespace: dict[str, Any]) -> Callable[..., Any]:
    """A function that makes a call from the user's line, which is where logs and warnings say that they came from."""
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    return types.FunctionType(
        code.replace(co_filename=location.file, co_firstlineno=max(location.line, 1), co_name=location.function),
        namespace,
    )


def checked(name: str, result: Any, type: Type) -> np.ndarray:
    """`result` as an array of `type`. A Python number takes that dtype if NumPy's promotion would give it."""
    if (array := np.asarray(result, order="C")).dtype is type.dtype and array.shape == type.shape:
        return array
    is_weak = isinstance(result, (int, float, complex)) and np.result_type(result, type.dtype) == type.dtype
    array = np.asarray(result, type.dtype if is_weak else None, "C")
    if (array.shape, array.dtype) != type:
        found, wanted = f"{array.dtype}{list(array.shape)}", f"{type.dtype}{list(type.shape)}"
        raise TypeError(f"`{name}` returned {found}, but {wanted} was expected")
    return array


@dataclasses.dataclass(eq=False)
class _Callback:
    """What XLA calls. Nothing may escape from it, and XLA checks nothing that it returns."""

    name: str
    call: Callable[..., Any]
    rebuild: Rebuild
    finish: Callable[[Any, Run], Sequence[Any]]
    types: Sequence[Type]
    codes: dict[type[BaseException], int]
    once: Once | None

    def __call__(self, error: np.ndarray, run_id: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        run = RUNS[int(run_id)]
        if not error:
            try:
                function, args, names, values = self.rebuild(arrays, run)
                try:
                    run.is_calling = True
                    if run.is_interrupted:
                        raise KeyboardInterrupt
                    kwargs = dict(zip(names, values, strict=True)) if names else {}
                    if self.once is None or run.journal is None:
                        results = self.finish(self.call(function, args, kwargs), run)
                    else:
                        with run.journal.on_this_thread():
                            results = self.once(
                                run.journal, lambda: self.finish(self.call(function, args, kwargs), run), args, kwargs
                            )
                finally:
                    run.is_calling = False
                if len(results) == len(self.types) == 1:  # a draw, for which the loop below would be a large cost
                    return error, checked(self.name, results[0], self.types[0])
                return error, *(checked(self.name, x, type) for x, type in zip(results, self.types, strict=True))
            except BaseException as exception:
                frames = exception.__traceback__
                own = self.call.__code__, getattr(self.once, "__code__", None)
                while frames and (frames.tb_frame.f_code.co_filename == __file__ or frames.tb_frame.f_code in own):
                    frames = frames.tb_next
                run.exception = exception.with_traceback(frames)
                error = np.array(
                    next(code for cls, code in self.codes.items() if isinstance(exception, cls)), error.dtype
                )
        return error, *(np.zeros(*type) for type in self.types)

    @property
    def is_silent(self) -> bool:
        """Whether a run that goes on learns nothing from the call: it has no results, and no handler awaits it."""
        return not self.types and len(self.codes) == 1

    def __repr__(self) -> str:
        return "python"


def run_id() -> Value:
    staging = current_staging()
    if staging.run_id is None:
        staging.run_id = staging.graph.add_param(Type((), INT64), "run")
    return staging.run_id


def call_back(
    name: str,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    types: Sequence[Type] = (),
    finish: Callable[[Any, Run], Sequence[Any]] = lambda result, run: (),
    copy_objects: bool = False,
    once: Once | None = None,
    shared: Sequence[Any] = (),
) -> Sequence[Value]:
    """Have each run call `function`, in order with its other effects. `finish` makes arrays of its result.

    A call needs `once` unless it can simply be made again, after the generators have been rewound.
    """
    staging, shipment = current_staging(), Shipment(shared)
    callee = shipment.pack(function)
    shipment.copy_objects, shipment.shared = copy_objects, ()
    arguments = shipment.pack((tuple(args), tuple(kwargs), tuple(kwargs.values())))

    def rebuild(arrays: Sequence[np.ndarray], run: Run) -> tuple[Any, ...]:
        return callee(arrays, run), *arguments(arrays, run)

    # The class of an exception is not known yet, so there is a code for each class that a handler here could name.
    codes = {}
    for cls in dict.fromkeys([*reversed(staging.handled), BaseException]):
        staging.sites.append(ErrorSite(cls, staging.location, None, from_python=True))
        codes[cls] = len(staging.sites)
    target = _Callback(name, _caller_at(staging.location, staging.namespace), rebuild, finish, types, codes, once)
    inputs = [staging.error.value, run_id(), *shipment.values]
    error, *results = staging.emit(callback, inputs, function=target, results=tuple(types), name=name)
    staging.error.set(error)
    return [result if result.size else ops.zeros(result.type) for result in results]


def make_on_host(
    name: str, cls: type, function: Any, args: Sequence[Any], kwargs: dict[str, Any], once: Once
) -> HostObject:
    if current_staging().mapped_since:
        raise refusal(f"Under `vmap`, `{name}` cannot make an object for each example.", "Make it outside.")
    made = HostObject(cls)

    def keep(result: Any, run: Run) -> tuple[()]:
        run.made[made] = result
        return ()

    call_back(name, function, args, kwargs, (), keep, once=once)
    return made
