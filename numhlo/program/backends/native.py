"""A native kernel as a back end. It works on the caller's memory, on the caller's thread."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence

import numpy as np

from numhlo import thresholds
from numhlo.ir import Region, Value, dtypes, marks
from numhlo.ir import primitives as p
from numhlo.ir.effects import callback
from numhlo.native import costs, undo, versions
from numhlo.native.arrays import dense_strides
from numhlo.native.kernel import Kernel, Parameter, write
from numhlo.native.preparing import prepare, with_alternatives
from numhlo.native.primitives import routine
from numhlo.native.recipes import recipe_for
from numhlo.passes import Observer, simplify_for_kernels
from numhlo.passes.stages import EVERYTHING, NATIVE, XLA, switched_off
from numhlo.program.backends.interface import Backend, Crossing, Delivery, Input, Output, Placement, Source, Task
from numhlo.program.backends.xla import OnDevice, require_possible
from numhlo.program.convention.written import may_keep_elements
from numhlo.program.script import Script
from numhlo.runtime import write_back
from numhlo.runtime.devices import Device
from numhlo.tracer import strides as layouts
from numhlo.tracer.guards import Checks

_HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)


def is_possible(task: Task) -> bool:
    return switched_off().isdisjoint((NATIVE, EVERYTHING)) and not obstacle(task.graph, task.device)


def obstacle(graph: Region, device: Device) -> str:
    """Why no kernel can run this graph, if none can."""
    if device.platform != "cpu" or device.mesh is not None:
        return f"This call is on {device}."
    if os.name != "posix":
        return "This system has no kernels."
    nodes = list(graph.walk())
    if any(value.dtype in _HALVES for value in (*graph.params, *(value for node in nodes for value in node.outputs))):
        return "A kernel has no 16-bit floats."
    return "This function is too long for one." * (len(nodes) > thresholds.NATIVE_NODES)


def _crossings(task: Task) -> costs.Times:
    total = costs.LAUNCH
    for param, source in zip(task.graph.params, task.inputs, strict=True):
        copy = param.type.nbytes * costs.COPIED_BYTE
        if source.place:
            stored = costs.ARRAY_OUT.plus(costs.Times(2 * copy, 0))
            total = total.plus(costs.ARRAY_IN).plus(stored, source.result is not None)
        elif source.source is Source.NDARRAY:
            total = total.plus(costs.Times(0, copy), 3 if source.result is not None else not source.contiguous)
    for output in (each for each in task.outputs if each.delivery is Delivery.BUFFER):
        total = total.plus(costs.ARRAY_OUT).plus(costs.Times(costs.COPIED_BYTE, 0), output.value.type.nbytes)
    return total


def _in_xla(task: Task, graph: Region) -> Callable[..., Sequence[np.ndarray]]:
    """A function of ndarrays that XLA computes. It is compiled by its first call, which a rare branch never makes."""

    @functools.cache
    def launcher() -> Callable[..., Sequence[np.ndarray]]:
        script = Script(Checks())
        inputs = [Input(Source.NDARRAY, f"args[{at}]") for at in range(len(graph.params))]
        outputs = [Output(f"r{at}", result, Delivery.NDARRAY) for at, result in enumerate(graph.results)]
        backend = OnDevice(task._replace(graph=graph, inputs=inputs, outputs=outputs, script=script))
        crossing, names = backend.crossing, "".join(f"{output.name}, " for output in outputs)
        run = f"out = {script.constant(backend.runner())}([{', '.join(crossing.arguments)}])"
        return script.launcher([*crossing.before, run, *crossing.after, f"return {names}"]).launch

    return lambda *arrays: launcher()(None, arrays, None)


def _reader() -> Callable[[object], np.ndarray]:
    from numhlo.runtime.jaxlib_adapter import read_buffer

    return read_buffer


def _workplace(array: np.ndarray, snapshot: np.ndarray) -> np.ndarray:
    """The array itself, or else a copy of its snapshot, whose axes lie in the same order as the array's."""
    if snapshot is array:
        return array
    (copy := np.empty_like(array))[...] = snapshot
    return copy


def _is_number(output: Output) -> bool:
    return output.delivery in (Delivery.NUMBER, Delivery.SCALAR)


class Native(Backend):
    @functools.cached_property
    def _simplified(self) -> Region:
        task = self.task
        marked = versions.marked(task.traced, task.graph, task.versions)
        return with_alternatives(simplify_for_kernels(marked, task.graph, is_changed=marked is not task.traced))

    def is_better(self) -> bool:
        """The one place that chooses between a kernel and XLA."""
        task, loops = self.task, [node for node in self.task.graph.walk() if node.op is p.while_]
        if XLA in switched_off():
            return True
        has_routines = any(node.op is marks.alternative for node in task.traced.walk())
        has_masks = any(node.op is p.cumulative for node in task.graph.nodes)
        if any(source.place for source in task.inputs) and not (loops or has_routines or has_masks):
            return False  # An `Array` stays in XLA's buffer.
        crossings, times = _crossings(task), costs.times(task.graph)
        native = costs.times(self._simplified).native if has_routines else times.native
        # Only a kernel can leave a long loop with the writes to an ndarray so far in place.
        is_long = any(costs.whole_work(loop) > thresholds.UNWATCHED_XLA_WORK for loop in loops)
        is_written = any(source.result is not None and not source.place for source in task.inputs)
        margin = costs.MARGIN_FOR_WRITES if is_long and is_written else costs.MARGIN_IN_LOOPS if loops else costs.MARGIN
        return crossings.native + native < (crossings.xla + times.xla) * margin

    @functools.cached_property
    def graph(self) -> Region:
        return self.tuned_graph()

    def tuned_graph(self, observer: Observer | None = None) -> Region:
        return prepare(self._simplified, functools.partial(_in_xla, self.task), observer)

    @functools.cached_property
    def _in_place(self) -> dict[Value, Input]:
        """The ndarrays whose own memory the kernel writes to."""
        inputs = zip(self.task.graph.params, self.task.inputs, strict=True)
        return {x: each for x, each in inputs if each.result is not None and _is_direct(each)}

    @functools.cached_property
    def kernel(self) -> Kernel:
        task = self.task
        require_possible(task.graph)
        parameters = list(map(_parameter, task.graph.params, task.inputs))
        written_bytes = sum(param.type.nbytes for param in self._in_place)
        is_logged = task.may_be_abandoned and written_bytes > thresholds.COPIED_FOR_UNDO
        is_noted = all(node in task.versions for node in task.traced.walk() if node.op is p.while_)
        return write(self.graph, parameters, list(map(_is_number, task.outputs)), is_logged, is_noted)

    @functools.cached_property
    def crossing(self) -> Crossing:
        task, kernel, call = self.task, self.kernel, self.task.script.call
        crossing = Crossing(graph=task.graph, is_direct=True)
        for at, (param, source) in enumerate(zip(task.graph.params, task.inputs, strict=True)):
            self._take(crossing, at, param, source)
        parts = 0
        for output in task.outputs:
            if _is_number(output):
                crossing.after.append(f"{output.name} = {self._number(output, parts)}")
                parts += 2 if output.value.dtype.kind == "c" else 1
                continue
            crossing.before.append(f"{output.name} = {call(np.empty, *map(task.script.constant, output.value.type))}")
            crossing.arguments.append(output.name)
            if output.delivery is Delivery.BUFFER:
                crossing.after.append(f"{output.name} = {call(task.device.put, output.name)}")
        crossing.arguments += [call(np.empty, str(kernel.scratch_bytes), "'u1'")] * bool(kernel.scratch_bytes)
        holders = [source.holder for source in self._in_place.values()]
        if kernel.log_room:
            crossing.before.append(f"log = {call(undo.Log, str(kernel.log_room), *holders)}")
            crossing.arguments += ["log.entries", "log.close"]
            crossing.undo.append("log.undo()")
        elif task.may_be_abandoned:
            crossing.before += [f"old{at} = {holder}.copy()" for at, holder in enumerate(holders)]
            crossing.undo += [f"{holder}[...] = old{at}" for at, holder in enumerate(holders)]
        return crossing

    def _take(self, crossing: Crossing, at: int, param: Value, source: Input) -> None:
        task, call, contents, name = self.task, self.task.script.call, source.contents, f"a{at}"
        if source.source is Source.NUMBER:
            crossing.arguments += [f"{contents}.real", f"{contents}.imag"] if param.dtype.kind == "c" else [contents]
            return
        is_written = source.result is not None
        if not _is_direct(source) and source.source is Source.NDARRAY and is_written:
            crossing.before += [f"s{at} = {call(write_back.snapshot, contents)}"]
            crossing.before += [f"{name} = s{at}.astype({task.script.constant(param.dtype)}, 'C')"]
            stored = [call(write_back.store, contents, f"s{at}", name)]
            crossing.write_back += stored
            crossing.if_stopped += stored
        elif source.place == task.device and not is_written:
            name = call(np.frombuffer, contents, task.script.constant(param.dtype))  # A kernel needs no shape.
        elif not _is_direct(source):
            contents = call(_reader(), contents) if source.place else contents
            made = call(
                np.array if is_written else np.asarray, contents, task.script.constant(param.dtype), "order='C'"
            )
            crossing.before.append(f"{name} = {made}")
            stored = [source.store(call(source.place.put, name) if source.place else name)] * is_written
            crossing.write_back += stored
            crossing.if_stopped += stored
        elif at in self.kernel.rewritten and may_keep_elements(param, task.graph.results[source.result or 0]):
            # The elements that stay must not be stored, as another thread may write to them meanwhile.
            crossing.before.append(f"s{at} = {call(write_back.snapshot, contents)}")
            crossing.before.append(f"{name} = {call(_workplace, contents, f's{at}')}")
            stored = [f"if {name} is not {contents}: {call(write_back.store, contents, f's{at}', name)}"]
            crossing.write_back += stored
            crossing.if_stopped += stored
        else:
            name = contents
        crossing.arguments.append(name)

    def _number(self, output: Output, at: int) -> str:
        dtype, call = output.value.dtype, self.task.script.call
        code = f"out[{at}]" + {"b": " != 0", "u": " % 2**64"}.get(dtype.kind, "")
        code = call(complex, code, f"out[{at + 1}]") if dtype.kind == "c" else code
        return code if output.delivery is Delivery.NUMBER else call(dtype.type, code)

    def runner(self) -> Callable[..., object]:
        from numhlo.native import jit

        return jit.load(self.kernel)

    def optimized_text(self) -> str:
        return OnDevice(self.task).optimized_text()

    def llvm_ir(self) -> str:
        from numhlo.native import jit

        return str(jit.optimized(self.kernel.text))

    def placement(self) -> Placement:
        kernel, nodes = self.kernel, list(self.graph.walk())
        remarks = [(x.location, f"calls {x.params['name']}") for x in nodes if x.op is routine]
        remarks += [(location, "threads share this loop") for location in kernel.shared_loops]
        remarks += [
            (location, f"copies an array of type {type} on each trip") for location, type in kernel.copies_in_loops
        ]
        draws = {node.location for node in nodes if node.op is callback and recipe_for(node)}
        copies = [location for location, _ in kernel.copies_in_loops]
        return Placement("a native kernel", [x.name for x in self._in_place], draws, [*dict.fromkeys(remarks)], copies)

    def temporary_bytes(self) -> int | None:
        return self.kernel.scratch_bytes


def _is_direct(source: Input) -> bool:
    return source.source is Source.NDARRAY and not source.is_swapped


def _parameter(param: Value, source: Input) -> Parameter:
    if source.source is Source.NUMBER:
        return Parameter()
    if not _is_direct(source) or source.layout is None:
        return Parameter(tuple(dense_strides(param.type)), True, source.result)
    # The guards fix the strides of an array without gaps. The size of a gap may vary from call to call.
    steps, size = source.layout, param.dtype.itemsize
    is_fixed = not any(step % size for step in steps) and layouts.is_dense(param.shape, tuple(s // size for s in steps))
    return Parameter(steps, is_fixed, source.result)
