"""Calls from a running program to Python: how values get there and back, and what becomes of an exception."""

from __future__ import annotations

import dataclasses
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo import trees
from numhlo.errors import Location, is_own_file
from numhlo.ir import Type, Value, ops
from numhlo.ir.effects import LOGS, Draw, Operand, callback
from numhlo.runtime.interrupts import Deferral
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import narrow
from numhlo.staging.effects import redo
from numhlo.staging.language import attributes, calls
from numhlo.staging.models import dicts
from numhlo.staging.values.containers import ObjectValue
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import MISSING, Choice
from numhlo.staging.values.structure import Composite, Realiser, Staged, take_apart
from numhlo.tracer.state import ErrorSite, refusal
from numhlo.tracer.terms import Term
from numhlo.tracer.values import TracedArray, TracedScalar, has_tracers

RUNS: dict[int, Run] = {}


class Run:
    """What one launch shares with its callbacks, which XLA may run on any thread.

    If it `may_be_abandoned`, the launcher ends it with `abandon` or `clean_up`.
    """

    def __init__(self, execute: Callable[..., Any], may_be_abandoned: bool, *objects: object) -> None:
        self.may_be_abandoned = may_be_abandoned
        self.journal = redo.Journal(objects, may_be_abandoned) if may_be_abandoned or redo.CREDITS else None
        self.execute = execute
        self.objects = objects  # of the caller's
        self.made: dict[HostObject, Any] = {}
        self.cleanups: list[Callable[[], object]] = []
        self.exception: BaseException | None = None
        self.deferral = Deferral()

    def launch(self, *arguments: object, defers_signals: bool = True) -> object:
        RUNS[id(self)], may_start_again = self, False
        try:
            # An interrupt at the start of a callback would escape into XLA, and cost the caller its donated arrays.
            results = self.deferral.around(self.execute, *arguments) if defers_signals else self.execute(*arguments)
            may_start_again = self.may_be_abandoned and self.exception is None
            return results
        finally:
            del RUNS[id(self)]
            LOGS.pop(id(self), None)
            if not may_start_again:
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

    def __call__(self, arrays: Sequence[np.ndarray], run: Run) -> object:
        return self.value


class Shipment:
    """Turns the interpreter's values into graph values, and a function that makes real values of their contents."""

    def __init__(self, shared: Sequence[object]) -> None:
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

    def _applied(self, make: Realiser, parts: Sequence[Staged], is_immutable: bool = False) -> Rebuild:
        """A loop may draw one number at a time, so a call visits only the parts that vary."""
        builders = [self.pack(part) for part in parts]
        fixed = [build.value if isinstance(build, _Fixed) else None for build in builders]
        varying = [(position, build) for position, build in enumerate(builders) if not isinstance(build, _Fixed)]

        def rebuild(arrays: Sequence[np.ndarray], run: Run) -> object:
            items = fixed.copy()
            for position, build in varying:
                items[position] = build(arrays, run)
            return make(*items)

        return _Fixed(make(*fixed)) if is_immutable and not varying else rebuild

    def pack(self, value: Staged) -> Rebuild:
        value = narrow(value)
        if any(value is each for each in self.shared):
            return self._as_it_is(self.staging.outside.terms[id(value)])
        match value:
            case Value():
                return self._leaf(value)
            case TracedScalar():
                return self._applied(np.ndarray.item if value.python else operator.itemgetter(()), [value.value])
            case TracedArray():
                return self._applied(_unpadded, [value.padded, *map(value.length, range(value.ndim))])
            case Choice():
                options = [(self._leaf(when), self.pack(option)) for when, option in value.options]
                return lambda arrays, run: next(x for when, x in options if when(arrays, run))(arrays, run)
            case HostObject():
                return lambda arrays, run: run.made[value]
            case ObjectValue() if (
                self.copy_objects and not isinstance(value, Function) and trees.is_ordinary_class(value.stands_for)
            ):
                pass
            case ObjectValue(term=Term() as term):
                return self._as_it_is(term)
            case Function():
                return self._function(value)
            case ObjectValue():
                raise calls.unsupported(value, "Handing Python")
        apart = take_apart(dicts.local_copy(value))
        if apart and (make := apart[0].realiser()):
            return self._applied(make, apart[1], isinstance(value, tuple))
        if isinstance(value, Composite):
            raise calls.unsupported(value, "Handing Python")
        return _Fixed(value)

    def _as_it_is(self, term: Term) -> Rebuild:
        position = self.staging.shared_objects.setdefault(term, len(self.staging.shared_objects))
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

        def make(defaults: tuple[Any, ...], keywords: Any, *contents: object) -> object:
            cells = tuple(map(types.CellType, contents))
            made = types.FunctionType(code, environment.globals.example, None, defaults, cells)
            made.__kwdefaults__ = dict(keywords)
            return made

        contents = [attributes.or_else(slot.get(), lambda: None) for slot in slots if slot]
        return self._applied(make, [defaults, keywords, *contents])


def _unpadded(array: np.ndarray, *lengths: Any) -> np.ndarray:
    real: Any = (*(slice(int(length)) for length in lengths), ...)
    return np.array(array[real])


def _caller_at(location: Location, namespace: dict[str, object]) -> Callable[..., object]:
    """A function that makes a call from the user's line, which is where logs and warnings say that they came from."""
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    return types.FunctionType(
        code.replace(co_filename=location.file, co_firstlineno=max(location.line, 1), co_name=location.function),
        namespace,
    )


def checked(name: str, result: object, type: Type) -> np.ndarray:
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
class _Target:
    """What XLA calls. Nothing may escape from it, and XLA checks nothing that it returns."""

    name: str
    call: Callable[..., Any]
    rebuild: Rebuild
    finish: Callable[[object, Run], Sequence[object]]
    types: Sequence[Type]
    codes: dict[type[BaseException], int]
    once: Once | None
    draw: Draw | None = None

    def __call__(self, error: np.ndarray, run_id: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        run = RUNS[int(run_id)]
        if not error:
            try:
                results = run.deferral.lifted(self._perform, run, *self.rebuild(arrays, run))
                if len(results) == len(self.types) == 1:  # a draw, for which the loop below would be a large cost
                    return error, checked(self.name, results[0], self.types[0])
                return error, *(checked(self.name, x, type) for x, type in zip(results, self.types, strict=True))
            except BaseException as exception:
                frames = exception.__traceback__
                own = self.call.__code__
                while frames and (is_own_file(frames.tb_frame.f_code.co_filename) or frames.tb_frame.f_code is own):
                    frames = frames.tb_next
                run.exception = exception.with_traceback(frames)
                error = np.array(
                    next(code for cls, code in self.codes.items() if isinstance(exception, cls)), error.dtype
                )
        return error, *(np.zeros(*type) for type in self.types)

    def _perform(self, run: Run, function: object, args: tuple, names: tuple, values: tuple) -> Sequence[object]:
        kwargs = dict(zip(names, values, strict=True)) if names else {}
        if self.once is None or run.journal is None:
            return self.finish(self.call(function, args, kwargs), run)
        with run.journal.on_this_thread():
            return self.once(run.journal, lambda: self.finish(self.call(function, args, kwargs), run), args, kwargs)

    @property
    def is_silent(self) -> bool:
        """Whether a run that goes on learns nothing from the call: it has no results, and no handler awaits it."""
        return not self.types and len(self.codes) == 1

    def __repr__(self) -> str:
        return "python"


def call_back(
    name: str,
    function: object,
    args: Sequence[object],
    kwargs: dict[str, Any],
    types: Sequence[Type] = (),
    finish: Callable[[Any, Run], Sequence[Any]] = lambda result, run: (),
    copy_objects: bool = False,
    once: Once | None = None,
    shared: Sequence[object] = (),
    is_draw: bool = False,
    is_constant: bool = False,
) -> Sequence[Value]:
    """Have each run call `function`, in order with its other effects. `finish` makes arrays of its result.

    A call needs `once` unless it can simply be made again, after the generators have been rewound. The `args` of a
    draw begin with the generator and the name of its method. Derivatives ignore a call that `is_constant`.
    """
    staging, shipment = current_staging(), Shipment(shared)
    callee = shipment.pack(function)
    shipment.copy_objects, shipment.shared = copy_objects, ()
    arguments = shipment.pack((tuple(args), tuple(kwargs), tuple(kwargs.values())))

    def rebuild(arrays: Sequence[np.ndarray], run: Run) -> tuple[object, ...]:
        return callee(arrays, run), *arguments(arrays, run)

    # The class of an exception is not known yet, so there is a code for each class that a handler here could name.
    codes = {}
    for cls in dict.fromkeys([*reversed(staging.handled), BaseException]):
        staging.sites.append(ErrorSite(cls, staging.location, None, from_python=True))
        codes[cls] = len(staging.sites)
    target = _Target(name, _caller_at(staging.location, staging.namespace), rebuild, finish, types, codes, once)
    inputs = [
        staging.error.value,
        staging.launch_id(),
        *(map(ops.detach, shipment.values) if is_constant else shipment.values),
    ]
    if is_draw:
        target.draw = _described(shipment, inputs, *args, **kwargs)
    error, *results = staging.emit(callback, inputs, function=target, results=tuple(types), name=name)
    staging.error.set(error)
    return [result if result.size else ops.zeros(result.type) for result in results]


def _described(
    shipment: Shipment, inputs: Sequence[Value], generator: Any, name: Any, /, *args: object, **kwargs: object
) -> Draw:
    def operand(x: object) -> object:
        if not isinstance(x, TracedScalar):
            return x if isinstance(x, (int, float, np.number, range, tuple, type(None))) and not has_tracers(x) else ...
        return Operand(inputs.index(x.value, 2)) if x.value.known is None else x.value.known.item()

    find, keywords = shipment.pack(generator), {key: operand(x) for key, x in kwargs.items()}
    identity = id(generator) if isinstance(generator, HostObject) else generator.term
    return Draw(
        generator.stands_for, name, tuple(map(operand, args)), keywords, identity, lambda run: find((), RUNS[run])
    )


def make_on_host(
    name: str, cls: type, function: object, args: Sequence[object], kwargs: dict[str, object], once: Once | None
) -> HostObject:
    if current_staging().mapped_since:
        raise refusal(f"Under `vmap`, `{name}` cannot make an object for each example.", "Make it outside.")
    made = HostObject(cls)

    def keep(result: object, run: Run) -> tuple[()]:
        run.made[made] = result
        return ()

    call_back(name, function, args, kwargs, (), keep, once=once)
    return made
