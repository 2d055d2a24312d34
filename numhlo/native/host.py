"""A kernel's dealings with Python: its objects, the interpreter's lock, signals, and calls.

A kernel starts with the lock, and gives it up once it has run for a while, unless it needs it to draw or to call back.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from numhlo.ir import Type
from numhlo.native.arrays import View
from numhlo.native.code import RARELY, Code
from numhlo.native.indices import NULL, Index, Word, integer

FUEL = 200_000  # additions between two looks at the clock
_LOWEST_ADDRESS = 8  # NumPy takes a buffer at address zero for none.
MEMORY = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(_LOWEST_ADDRESS)).cast("B")
DATA, STRIDES = object.__basicsize__, object.__basicsize__ + 24  # where an ndarray has these pointers

# The state is the thread's own while the lock is given up, and then the time of the last look for signals.
_SUPPORT = """
define internal void @take_lock(ptr %state) {{
  %thread = load ptr, ptr %state
  %is_held = icmp eq ptr %thread, null
  br i1 %is_held, label %done, label %take
take:
  call void @PyEval_RestoreThread(ptr %thread)
  store ptr null, ptr %state
  br label %done
done:
  ret void
}}
define internal void @give_lock(ptr %state) {{
  %thread = call ptr @PyEval_SaveThread()
  store ptr %thread, ptr %state
  ret void
}}
define internal i64 @call_python(ptr %state, ptr %function, ptr %table) noinline {{
  %thread = load ptr, ptr %state
  call void @take_lock(ptr %state)
  %address = call ptr @PyLong_FromVoidPtr(ptr %table)
  %lacks_memory = icmp eq ptr %address, null
  br i1 %lacks_memory, label %failed, label %call
call:
  %result = call ptr @PyObject_CallOneArg(ptr %function, ptr %address)
  call void @Py_DecRef(ptr %address)
  %has_raised = icmp eq ptr %result, null
  br i1 %has_raised, label %failed, label %read
read:
  %number = call i64 @PyLong_AsLongLong(ptr %result)
  call void @Py_DecRef(ptr %result)
  %was_held = icmp eq ptr %thread, null
  br i1 %was_held, label %done, label %give
give:
  call void @give_lock(ptr %state)
  br label %done
done:
  ret i64 %number
failed:
  ret i64 -1
}}
define internal i64 @look_for_signals(ptr %state) noinline cold {{
  %clock = alloca [2 x i64]
  call i32 @clock_gettime(i32 {clock}, ptr %clock)
  %seconds = load i64, ptr %clock
  %second_field = getelementptr i64, ptr %clock, i64 1
  %fraction = load i64, ptr %second_field
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %field = getelementptr i64, ptr %state, i64 1
  %last = load i64, ptr %field
  %since = sub i64 %now, %last
  %is_time = icmp sgt i64 %since, {nanoseconds}
  br i1 %is_time, label %look, label %done
look:
  store i64 %now, ptr %field
  call void @take_lock(ptr %state)
  %raised = call i32 @PyErr_CheckSignals()
  %has_raised = icmp ne i32 %raised, 0
  br i1 %has_raised, label %failed, label %give
give:
  call void @give_lock(ptr %state)
  {after_giving}
  br label %done
done:
  ret i64 0
failed:
  ret i64 -1
}}
"""
_DECLARATIONS = {
    "PyEval_RestoreThread": "void @PyEval_RestoreThread(ptr)",
    "PyEval_SaveThread": "ptr @PyEval_SaveThread()",
    "PyErr_CheckSignals": "i32 @PyErr_CheckSignals()",
    "PyLong_FromVoidPtr": "ptr @PyLong_FromVoidPtr(ptr)",
    "PyLong_AsLongLong": "i64 @PyLong_AsLongLong(ptr)",
    "PyObject_CallOneArg": "ptr @PyObject_CallOneArg(ptr, ptr)",
    "Py_DecRef": "void @Py_DecRef(ptr)",
    "clock_gettime": "i32 @clock_gettime(i32, ptr)",
}


def array_at(address: int, type: Type, strides: Sequence[int] | None = None) -> np.ndarray:
    return np.ndarray(*type, MEMORY, max(address - _LOWEST_ADDRESS, 0), strides)  # type: ignore[arg-type]


class Host:
    def __init__(self, code: Code, keeps_lock: bool) -> None:
        self.code, self.keeps_lock = code, keeps_lock
        self.objects: list[object] = []  # The kernel gets them as a tuple, so its code holds no address.
        self.failure = code.label()  # An exception is set, and the lock is held.
        self.is_used = False
        self.stops: Stops | None = None  # while a task is being written
        self._own = Word("ptr", "%objects", code.serial())
        with code.aside() as self.opening:
            self.state = code.slot("[2 x i64]", NULL)
            code.set(code.beyond(self.state, 8), integer(0))
            self.fuel = code.slot("i64", integer(FUEL))
        self.remembered: dict[object, Word] = {}  # slots of addresses that hold only until Python runs again

    def at_start(self, make: Callable[[], Word]) -> Word:
        with self.code.isolated(), self.code.aside() as lines:
            made = make()
        self.opening += lines
        return made

    def keep(self, value: object) -> Word:
        self.objects.append(value)
        place = tuple.__basicsize__ + tuple.__itemsize__ * (len(self.objects) - 1)
        return self.at_start(lambda: self.code.get("ptr", self.code.beyond(self._own, place)))

    def data_of(self, array: Word) -> Word:
        return self.code.get("ptr", self.code.beyond(array, DATA))

    def support(self, type: str, name: str, *arguments: Word) -> Word:
        if not self.is_used:
            again = "call void @take_lock(ptr %state)" * self.keeps_lock
            interval = 5_000_000 if self.keeps_lock else 50_000_000
            text = _SUPPORT.format(clock=time.CLOCK_MONOTONIC, nanoseconds=interval, after_giving=again)
            self.code.globals |= {name: f"declare {text}" for name, text in _DECLARATIONS.items()}
            self.code.globals |= {"take_lock": text, "give_lock": "", "call_python": "", "look_for_signals": ""}
            self.is_used = True
        return self.code.call(type, name, self.state, *arguments)

    def after_python(self, outcome: Word) -> None:
        code, going_on = self.code, self.code.label()
        code.branch(code.compare("eq", outcome, integer(-1)), self.failure, going_on, RARELY)
        code.start(going_on)
        for slot in self.remembered.values():
            code.set(slot, NULL)

    def spend(self, work: Word) -> None:
        """Look for signals if enough work has been done since the last time."""
        code = self.code
        left = code.fresh("i64", f"sub {code.get('i64', self.fuel)}, {work.text}")
        code.set(self.fuel, left)
        with code.when(code.fresh("i1", f"icmp sle {left}, 0"), RARELY):
            code.set(self.fuel, integer(FUEL))
            if self.stops:
                self.stops.look()
            else:
                self.after_python(self.support("i64", "look_for_signals"))

    @contextmanager
    def shared(self) -> Iterator[Stops]:
        fuel, self.stops = self.fuel, Stops(self)
        yield self.stops
        self.fuel, self.stops = fuel, None

    def invoke(self, function: Word, table: Word = NULL) -> Word:
        """Call an object with an address. It must return an int that is not negative."""
        outcome = self.support("i64", "call_python", function, table)
        self.after_python(outcome)
        return outcome

    def call(self, function: Callable[..., object], operands: Sequence[View], results: Sequence[View] = ()) -> Word:
        """Call `function` with these as ndarrays, which it must not keep. Gives what it returns, if that is an int."""
        code, views, words = self.code, [*operands, *results], []
        for view in views:
            words.append(code.cast("ptrtoint", code.beyond(view.buffer.pointer, view.offset), "i64"))
            words += [code.word(stride.times(code, Index(1))) for stride in view.strides]
        table = code.slot(f"[{len(words)} x i64]")
        for position, word in enumerate(words):
            code.set(code.beyond(table, 8 * position), word)
        outcome = self.invoke(self.keep(_Unpacking(function, [Type(x.shape, x.dtype) for x in views])), table)
        for view in results:
            view.buffer.version += 1
        return outcome


class Stops:
    """How the threads in a loop learn that one of them has failed, or that their caller has been interrupted."""

    def __init__(self, host: Host) -> None:
        self.host, self.code = host, host.code
        self._flag, self._outcome = (self.code.slot("i64", integer(0)) for _ in range(2))

    def enter(self, is_on_caller: Word) -> None:
        self._is_on_caller, self.host.fuel = is_on_caller, self.code.slot("i64", integer(FUEL))
        self._leave_if_stopped()

    def _leave_if_stopped(self) -> None:
        flag = self.code.fresh("i64", f"load atomic i64, {self._flag} monotonic, align 8")
        with self.code.when(self.code.compare("ne", flag, integer(0)), RARELY):
            self.give_up()

    def give_up(self) -> None:
        self.code.do(f"store atomic i64 1, {self._flag} monotonic, align 8")
        self.code.do("ret void")
        self.code.start(self.code.label())

    def while_idle(self) -> None:
        code = self.code
        with code.when(code.compare("eq", code.get("i64", self._outcome), integer(0))):
            code.set(self._outcome, outcome := self.host.support("i64", "look_for_signals"))
            with code.when(code.compare("ne", outcome, integer(0)), RARELY):
                self.give_up()

    def look(self) -> None:
        with self.code.when(self._is_on_caller):
            self.while_idle()
        self._leave_if_stopped()

    def after(self) -> Word:
        """Whether every trip was made."""
        self.host.after_python(self.code.get("i64", self._outcome))
        return self.code.compare("eq", self.code.get("i64", self._flag), integer(0))


class _Unpacking:
    def __init__(self, function: Callable[..., object], types: Sequence[Type]) -> None:
        self.function, self.places, count = function, [], 0
        for type in types:
            self.places.append((count, type, slice(count + 1, count := count + 1 + len(type.shape))))
        self.unpack = struct.Struct(f"{count}q").unpack_from

    def __call__(self, address: int) -> int:
        table = self.unpack(MEMORY, address - _LOWEST_ADDRESS)
        outcome = self.function(*[array_at(table[at], type, table[strides]) for at, type, strides in self.places])
        return outcome if type(outcome) is int else 0
