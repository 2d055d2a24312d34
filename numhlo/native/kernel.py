"""A whole graph as one function that Python calls like a built-in one, and the text of its module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import numhlo.native.rules  # noqa: F401
from numhlo import collector, thresholds
from numhlo.errors import Location
from numhlo.ir import Region, Type, Value, effects
from numhlo.ir.dtypes import FLOAT64, INT64, UINT64, real_part
from numhlo.native import costs, scalars, undo, versions
from numhlo.native.arrays import Buffer, Stride, View
from numhlo.native.code import Code
from numhlo.native.emitter import Emitter, Held
from numhlo.native.host import FUEL, STRIDES, Host
from numhlo.native.indices import NULL, Word, integer
from numhlo.native.outlining import outlined
from numhlo.native.recipes import recipe_for

ENTRY = "kernel"
ALIGNMENT = 64


class Parameter(NamedTuple):
    """How a parameter of the graph arrives. A number is one argument, or two if it is complex."""

    strides: tuple[int, ...] | None = None  # of an ndarray, in bytes
    is_fixed: bool = True  # If not, the strides are only likely.
    result: int | None = None  # The ndarray gets this result of the graph.


@dataclass
class Kernel:
    """Its arguments are the parameters, an ndarray for each result that is no number, the scratch memory if it needs
    any, and, if it has `log_room`, the `entries` and `close` of an `undo.Log`. It returns a tuple of numbers' parts.
    """

    text: str
    imported: list[str]
    objects: tuple[object, ...]
    scratch_bytes: int
    log_room: int
    rewritten: set[int]  # The parameters that get every element stored, changed or not.
    copies_in_loops: list[tuple[Location, Type]]
    shared_loops: list[Location]


class _Writer:
    def __init__(self, graph: Region, parameters: Sequence[Parameter], are_numbers: Sequence[bool]) -> None:
        self.graph, self.parameters, self.are_numbers = graph, parameters, are_numbers
        self.code = code = Code()
        callbacks = [node for node in graph.walk() if node.op is effects.callback]
        self.host = host = Host(code, keeps_lock=bool(callbacks))
        for recipe in filter(None, map(recipe_for, callbacks)):
            host.remembered[recipe.draw.identity] = host.at_start(lambda: code.slot("ptr", NULL))
        self.emitter = Emitter(code, host, undo.Undo(code, host))
        self.count = 0  # of the arguments so far
        self.homes = self.emitter.callers
        self.outputs: list[Buffer] = []
        self.numbers: list[Word] = []
        self.rewritten: set[int] = set()

    def argument(self) -> Word:
        self.count += 1
        return self.code.get("ptr", self.code.beyond(Word("ptr", "%arguments"), 8 * (self.count - 1)))

    def number(self, param: Value) -> Held:
        code, dtype = self.code, real_part(param.dtype)
        if dtype.kind == "b":
            return (code.compare("ne", code.call("i32", "PyObject_IsTrue", self.argument()), integer(0, "i32")),)
        if dtype.kind == "f":
            count = scalars.word_count(param.dtype)
            parts = [code.call("double", "PyFloat_AsDouble", self.argument()) for _ in range(count)]
            return tuple(scalars.converted(code, (part,), FLOAT64, dtype)[0] for part in parts)
        word = code.call("i64", "PyLong_AsUnsignedLongLongMask", self.argument())
        if dtype == INT64 and param.interval:  # The guards have checked it.
            code.ranges[word] = param.interval
            offset = code.binary("sub", word, integer(param.interval[0]))
            span = np.uint64(param.interval[1] - param.interval[0]).view(INT64).item()
            code.call("void", "llvm.assume", code.compare("ule", offset, integer(span)))
        return (code.cast("trunc", word, scalars.word_type(dtype)),)

    def array(self, param: Value, how: Parameter) -> View:
        code, holder = self.code, self.argument()
        assert how.strides is not None
        is_written = how.result is not None
        buffer = Buffer(self.host.data_of(holder), param.type.nbytes, is_written, is_callers=True)
        strides = [Stride(stride) for stride in how.strides]
        for axis, stride in enumerate(() if how.is_fixed else how.strides):
            table = code.get("ptr", code.beyond(holder, STRIDES))
            strides[axis] = Stride(1, code.get("i64", code.beyond(table, 8 * axis)), stride)
        return View(buffer, *param.type, tuple(strides))

    def enter(self, is_noted: bool) -> dict[Value, Held]:
        values: dict[Value, Held] = {}
        for at, (param, how) in enumerate(zip(self.graph.params, self.parameters, strict=True)):
            if how.strides is None:
                values[param] = self.number(param)
                continue
            view = self.array(param, how)
            values[param] = view if param.shape else view.at(self.code, ())
            if how.result is not None:
                self.homes[at] = view
                found = versions.at_home(self.graph, at, self.graph.results[how.result], is_noted)
                self.emitter.versions[view.buffer] = set(found)
                self.emitter.send_home((value for value in found if value.region is self.graph), view)
        return values

    def leave(self) -> None:
        emitter, results = self.emitter, self.graph.results
        for result, is_number in zip(results, self.are_numbers, strict=False):
            if is_number:
                self.numbers += [self._widened(word, real_part(result.dtype)) for word in emitter.element(result)]
                continue
            array = emitter.array(result)
            is_own = isinstance(array, View) and array.buffer in emitter.temporaries and array.is_dense()
            view = array if is_own and array.buffer not in self.outputs else emitter.copied(array)  # type: ignore[union-attr]
            self.outputs.append(view.buffer)  # type: ignore[union-attr]
        finals = {at: emitter.array(results[self.parameters[at].result or 0]) for at in self.homes}
        self.rewritten = {
            at for at, x in finals.items() if self.homes[at].buffer not in x.reads - emitter.updated_in_parts
        }
        emitter.move([(home, results[self.parameters[at].result or 0]) for at, home in self.homes.items()])

    def _widened(self, word: Word, dtype: np.dtype) -> Word:
        wide = FLOAT64 if dtype.kind == "f" else UINT64 if dtype.kind == "u" else INT64
        return scalars.converted(self.code, (word,), dtype, wide)[0]

    def place_buffers(self) -> int:
        """Give each temporary its address. Returns how many bytes of scratch memory they take."""
        code, on_stack, scratch, starts = self.code, 0, 0, {}
        for buffer in self.outputs:
            code.do(f"{buffer.pointer.text} = getelementptr i8, {self.host.data_of(self.argument())}, i64 0")
        for buffer in (each for each in self.emitter.temporaries if each not in self.outputs):
            fits = buffer.nbytes <= thresholds.NATIVE_STACK_ARRAY and on_stack < thresholds.NATIVE_STACK
            if fits or buffer.nbytes <= 16:
                buffer.put_on_stack(code)
                on_stack += buffer.nbytes * (buffer.nbytes > 16)
            else:
                starts[buffer], scratch = scratch, scratch + -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
        if scratch:
            unaligned = code.beyond(self.host.data_of(self.argument()), ALIGNMENT - 1)
            base = code.call("ptr", "llvm.ptrmask.p0.i64", unaligned, integer(-ALIGNMENT), is_pure=True)
            for buffer, start in starts.items():
                code.do(f"{buffer.pointer.text} = getelementptr inbounds i8, {base}, i64 {start}")
        return scratch and scratch + ALIGNMENT

    def give_numbers(self) -> None:
        code = self.code
        if self.host.is_used:
            self.host.support("void", "take_lock")
        kinds = "".join("d" if word.type == "double" else "L" for word in self.numbers)
        code.globals["format"] = f'@format = private constant [{len(kinds) + 3} x i8] c"({kinds})\\00"'
        code.globals["Py_BuildValue"] = "declare ptr @Py_BuildValue(ptr, ...)"
        arguments = ", ".join(["ptr @format", *map(str, self.numbers)])
        code.do(f"ret {code.fresh('ptr', f'call ptr (ptr, ...) @Py_BuildValue({arguments})')}")
        code.start(self.host.failure)
        code.do("ret ptr null")


@collector.paused
def write(
    graph: Region, parameters: Sequence[Parameter], are_numbers: Sequence[bool], is_logged: bool, is_noted: bool
) -> Kernel:
    """`are_numbers` has an entry for each result but those that the parameters get."""
    writer = _Writer(graph, parameters, are_numbers)
    code, host, log = writer.code, writer.host, writer.emitter.undo
    values = writer.enter(is_noted)
    if is_logged:
        log.room = undo.room_for(sum(graph.params[at].size for at in writer.homes))
        log.entries, log.close = code.register("ptr"), code.register("ptr")
    # A long loop gives the lock up when it first looks for signals, so that one which ends early need not.
    if not host.keeps_lock and (costs.own_work(graph) > FUEL or FUEL < costs.work(graph) <= thresholds.UNWATCHED_WORK):
        host.support("void", "give_lock")
    writer.emitter.run(graph, values, writer.leave)
    writer.give_numbers()
    body, code.lines = code.lines, []
    with code.isolated():
        scratch_bytes = writer.place_buffers()
        if is_logged:
            code.do(f"{log.entries.text} = getelementptr i8, {host.data_of(writer.argument())}, i64 0")
            code.do(f"{log.close.text} = getelementptr i8, {writer.argument()}, i64 0")
    head = f"ptr @{ENTRY}(ptr %objects, ptr %arguments, i64 %count)"
    function = code.function(head, outlined(code, [*code.slots.values(), *host.opening, *code.lines, *body]))
    text = "\n".join([function, *filter(None, code.globals.values())])
    return Kernel(
        text,
        [*code.globals],
        tuple(host.objects),
        scratch_bytes,
        log.room,
        writer.rewritten,
        writer.emitter.copies_in_loops,
        writer.emitter.shared_loops,
    )
