"""Runs a loop backwards from a tape, which holds for each trip only what its reverse cannot work out."""

from collections.abc import Mapping, Sequence

from numhlo import thresholds
from numhlo.ir import Node, Region, Type, Value, current_builder, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.copying import Copier
from numhlo.ir.dtypes import INT64
from numhlo.passes.raising.counting import CountedLoop
from numhlo.transforms.editing import carry
from numhlo.transforms.reverse.cotangents import stored_read
from numhlo.transforms.reverse.overwrites import Write, history, log_overwritten
from numhlo.transforms.reverse.residuals import READS, Residuals, is_cheap

NESTED_SHARE = 4  # a loop inside another gets this many times less


def new_tape(type: Type, capacity: int) -> Value:
    return ops.full((capacity, *type.shape), 0, type.dtype)


def with_entry(tape: Value, index: Value | int, value: Value) -> Value:
    return ops.update_slice(tape, ops.reshape(value, (1, *value.shape)), [index] + [0] * value.ndim)


def entry(tape: Value, index: Value) -> Value:
    shape = tape.shape[1:]
    return ops.reshape(ops.dynamic_slice(tape, [index] + [0] * len(shape), (1, *shape)), shape)


def ready_for_tape(value: Value) -> Value:
    node = value.node
    return stored_read(value, node.inputs[0]) if node and node.op in READS else value


def _stride(body: Region, position: int) -> Value | None:
    """What each trip adds to a carried integer, if that is always the same."""
    node, param = body.results[position].made_by(p.add), body.params[position]
    if node and param.type == Type((), INT64) and node.inputs[0] is param and node.inputs[1].region is not body:
        return node.inputs[1]
    return None


class ReverseTrip(Residuals):
    """The reverse of one trip of `loop`, as a region that sees nothing of its body.

    It receives the trip's number, the draft's parameters, the `taped` values, and each array in `undone` as the trip
    left it. It returns the draft's results, and those arrays as the trip found them.
    """

    def __init__(self, loop: Node, draft: Region, rewound: Mapping[Value, Value], depth: int) -> None:
        body = loop.regions[1]
        super().__init__(body)
        self.loop, self.rewound = loop, rewound
        self.budget = thresholds.TAPE_BYTES // NESTED_SHARE**depth
        self.taped: dict[Value, Value] = {}  # a value of the body, to the parameter that receives it
        self.undone: dict[int, Value] = {}  # a carried position, to the parameter that receives its array
        self._strides = {
            body.params[k]: stride for k in range(len(body.params)) if (stride := _stride(body, k)) is not None
        }
        self._predictable = self._find_predictable()
        self._next_write: dict[Value, Write] = {}
        self._overwritten: dict[Value, int] = {}  # for each version of an array that can be undone, elements a trip
        self._find_histories()
        with current_builder().inside(Region()) as self._reverse:
            self._number = self._reverse.add_param(Type((), INT64))
            self._state = [self._reverse.add_param(param.type) for param in draft.params]
            self.mapping.update(zip(draft.params, self._state, strict=True))
            self._reverse.results = self.copy(draft)
            self._reverse.results += [self.recover(body.params[position]) for position in list(self.undone)]

    def _find_predictable(self) -> set[Value]:
        """The values that follow cheaply from the trip's number."""
        found = set(self._strides)
        for node in self.source.nodes:
            if is_cheap(node) and all(x in found or x.region is not self.source for x in node.inputs):
                found.update(node.outputs)
        return found

    def _find_histories(self) -> None:
        for param, result in zip(self.source.params, self.source.results, strict=True):
            start, writes = history(result, self.source, self.rewound)
            size = sum(write.size for write in writes)
            if start is param and 2 * size < param.size:
                self._next_write.update({write.before: write for write in writes})
                self._overwritten.update(dict.fromkeys([result, *(write.before for write in writes)], size))

    def obtain(self, value: Value) -> Value:
        node = value.node
        if value in self._strides:
            start = self.loop.inputs[self.source.params.index(value)]
            counter = start + self._number * self._strides[value]
            return ops.bounded(counter, *value.interval) if value.interval else counter
        if value in self._predictable:
            return self.recomputed(value)
        if value in self._overwritten:
            return self._version(value)
        if node and node.op in READS and value.size > 2 * self._overwritten.get(node.inputs[0], value.size) + 2:
            return stored_read(self.recomputed(value), node.inputs[0])
        return super().obtain(value)

    def saved(self, value: Value) -> Value:
        if value not in self.taped:
            self.taped[value] = self._reverse.add_param(value.type)
        return self.taped[value]

    def _version(self, array: Value) -> Value:
        write = self._next_write.get(array)
        if write is None:
            return self.undone.setdefault(self.source.results.index(array), self._reverse.add_param(array.type))
        if write.after in self.rewound:
            by_inner_loop = self.rewound[write.after]
            return self.mapping[by_inner_loop] if by_inner_loop in self.mapping else self.saved(array)
        contents = self.recover(write.after)
        for logged in log_overwritten(write):
            contents = logged.with_values([self._without_arrays(x) for x in logged.values()]).put_back(contents)
        # Otherwise XLA fuses the update into each read of it, which keeps the version before it alive.
        return ops.emit(marks.barrier, ops.reshape(contents, array.shape))

    def _without_arrays(self, value: Value) -> Value:
        """An index may have been read from the very array that it helps to restore."""
        return (
            self.recover(value) if value in self._predictable or value.region is not self.source else self.saved(value)
        )

    @property
    def taped_bytes(self) -> int:
        return sum(value.type.nbytes for value in self.taped)

    def fits_one_tape(self) -> bool:
        most = self.loop.params["max_trips"]
        return not self.taped_bytes or (most is not None and most * self.taped_bytes <= self.budget)

    def counter(self) -> int:
        """The position of a carried value that counts the loop's trips."""
        for position, param in enumerate(self.source.params):
            if ops.uniform(self.loop.inputs[position]) == 0 and ops.uniform(self._strides.get(param, param)) == 1:
                return position
        return carry(self.loop, lambda: ops.as_index(0), lambda count: count + 1)

    def run_from_one_tape(self, state: Sequence[Value]) -> tuple[Sequence[Value], dict[Value, Value]]:
        """Make the loop itself fill the tape. Also returns, by their final contents, the arrays that were undone."""
        loop, counter, most = self.loop, self.counter(), self.loop.params["max_trips"]

        def record(value: Value) -> Value:
            def write(tape: Value) -> Value:
                return with_entry(tape, self.source.params[counter], ready_for_tape(value))

            position = carry(loop, lambda: new_tape(value.type, max(most or 0, 1)), write)
            return loop.outputs[position]

        tapes = [record(value) for value in self.taped]
        count, counted = loop.outputs[counter], CountedLoop.of(loop)
        if counted and not counted.conditions:  # a loop around this one then need not keep the count on its tape
            count = ops.maximum(counted.limit, counted.first) - counted.first
        count = count if most is None else ops.bounded(count, 0, most)
        arrays = [loop.outputs[position] for position in self.undone]
        final = self.unwind(ops.as_index(0), count, tapes, [*state, *arrays])
        return final[: len(state)], dict(zip(arrays, final[len(state) :], strict=True))

    def unwind(self, first: Value, count: Value, tapes: Sequence[Value], state: Sequence[Value]) -> Sequence[Value]:
        """Reverse `count` trips, of which the earliest has the number `first`. `state` ends with the undone arrays."""

        def trip(done: Value, *carried: Value) -> list[Value]:
            index = count - 1 - done
            arguments = dict(zip([*self._state, *self.undone.values()], carried, strict=True))
            arguments |= {param: entry(tape, index) for param, tape in zip(self.taped.values(), tapes, strict=True)}
            arguments[self._number] = first + index
            return Copier().inline(self._reverse, [arguments[param] for param in self._reverse.params])

        return ops.repeat(count, state, trip)
