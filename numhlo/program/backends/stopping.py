"""Lets Ctrl-C stop the long loops of a program that XLA runs on the CPU.

XLA cannot cancel a program, so such a loop now and then asks Python whether to go on.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from numhlo import thresholds
from numhlo.ir import Builder, Node, Region, Type, Value, current_builder, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dtypes import BOOL, INT32, INT64
from numhlo.ir.effects import callback
from numhlo.native import costs
from numhlo.native.usage import lineage
from numhlo.program.backends.interface import Input, Source, Task
from numhlo.runtime.interrupts import WATCH

_TRIPS_AROUND_ANOTHER = 64  # A loop cannot know how long the loops inside it have run.


def _ask(error: np.ndarray, thread: np.ndarray) -> tuple[np.ndarray, ...]:
    return error, np.array(WATCH.must_stop(int(thread)))


def _is_long(node: Node) -> bool:
    return node.op is p.while_ and costs.whole_work(node) > thresholds.UNWATCHED_XLA_WORK


class _Stopper(Copier):
    """Once one loop has stopped, each later one stops before its first trip."""

    def __init__(self, thread: Value, keeps_results: bool) -> None:
        super().__init__()
        self.thread, self.keeps_results = thread, keeps_results
        self.after: dict[Node, Value] = {}  # for each node that may stop, whether the program has when it ends
        self.stopped = ops.constant(False)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        before, results = self.stopped, self._emit(node, inputs)
        self.after |= {node: self.stopped} if self.stopped is not before else {}
        return results

    def settled(self, region: Region, position: int, first: Value | None) -> Value:
        """A result, without the writes that came after a stop. `first` is what its array held as the region began."""
        order = {node: at for at, node in enumerate(region.nodes)}
        outer = set(region.captures())
        earlier, result = list(lineage(region.results[position])), self.get(region.results[position])
        for node in (each for each in region.nodes[::-1] if each in self.after and self.keeps_results):
            before = (x for x in earlier if x.node is None or order.get(x.node, -1) <= order[node])
            reached = (x for x in before if x.type == result.type and (x.region is region or x in outer))
            if (then := next(reached, first)) is not None and self.get(then) is not result:
                result = ops.select(self.after[node], self.get(then), result)
        return result

    def _emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        has_long = any(_is_long(each) for region in node.regions for each in region.walk())
        if node.op is p.cond and has_long:
            before = self.stopped
            sides = [lambda side=side: self._through(side, (), before) for side in node.regions]
            *results, self.stopped = ops.cond(inputs[0], *sides)  # type: ignore[arg-type]
            return results
        if not (_is_long(node) or (node.op is p.while_ and has_long)):
            return super().emit(node, inputs)
        (test, body), before = node.regions, self.stopped
        each = costs.trip_work(node) if has_long else int(costs.work(test) + costs.work(body)) + 1
        period = max(thresholds.UNWATCHED_WORK // each, 1)
        period = min(period, _TRIPS_AROUND_ANOTHER) if has_long else period

        def goes_on(left: Value, stopped: Value, *carried: Value) -> Value:
            return self._through(test, carried, stopped)[0] & ~stopped

        def step(left: Value, stopped: Value, *carried: Value) -> list[Value]:
            *results, stopped = self._through(body, carried, ops.constant(False))
            is_time = ops.eq(left, 0)
            (stopped,) = ops.cond(is_time, lambda: [stopped | self._asked()], lambda: [stopped])
            return [ops.select(is_time, period - 1, left - 1), stopped, *results]

        _, self.stopped, *results = ops.while_(
            [ops.as_index(period - 1), before, *inputs], goes_on, step, node.params["max_trips"]
        )
        return results

    def _through(self, region: Region, arguments: Sequence[Value], stopped: Value) -> list[Value]:
        self.stopped = stopped
        results, firsts = self.inline(region, arguments), dict(enumerate(region.params))
        return [
            *(self.settled(region, at, firsts.get(at)) if x.shape else x for at, x in enumerate(results)),
            self.stopped,
        ]

    def _asked(self) -> Value:
        inputs = [ops.zeros(Type((), INT32)), self.thread]
        return current_builder().emit(callback, inputs, function=_ask, results=(Type((), BOOL),), name="Ctrl-C")[1]


def stoppable(task: Task) -> Task | None:
    """The task with those questions, if it has a long loop."""
    if task.device.platform != "cpu" or not any(map(_is_long, task.graph.walk())):
        return None
    # An `Array` keeps what a stopped run leaves in it, so later writes must not reach it.
    writes_arrays = any(source.place and source.result is not None for source in task.inputs)
    with Builder() as builder:
        for param in task.graph.params:
            builder.graph.add_param(param.type, param.name).interval = param.interval
        *params, thread = (*builder.graph.params, builder.graph.add_param(Type((), INT64), "thread"))
        stopper = _Stopper(thread, writes_arrays)
        builder.graph.results = stopper.inline(task.graph, params)
        for param, source in zip(task.graph.params, task.inputs, strict=True):
            if source.place and source.result is not None:
                builder.graph.results[source.result] = stopper.settled(task.graph, source.result, param)
    caller = Input(Source.NUMBER, task.script.call(threading.get_ident))
    return task._replace(graph=builder.graph, inputs=[*task.inputs, caller])
