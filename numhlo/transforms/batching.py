"""Turns nodes that were traced for one example into nodes for a whole batch.

A branch on which the examples disagree runs both sides, and a loop runs until its last example has finished. The
examples that should not be there are masked: their results are dropped, and they keep no loop or effect going.
"""

from collections.abc import Callable, Mapping, Sequence

from numhlo.ir import Node, Region, Type, Value, current_builder, marks, ops
from numhlo.ir import primitives as p
from numhlo.ir.batching import BATCHING, all_batched, repeated, spread
from numhlo.ir.copying import Copier, apply_again
from numhlo.ir.dtypes import INT32, UINT64
from numhlo.ir.threefry import example_key, key_per_example, threefry
from numhlo.transforms.dependence import Dependence
from numhlo.transforms.editing import replacing
from numhlo.transforms.reverse.tapes import entry, new_tape, with_entry


def first_to_fail(codes: Value) -> Value:
    """The first example with an error code, or else the last one."""
    return ops.reduce(ops.select(ops.ne(codes, 0), ops.iota(codes.shape), codes.size - 1), "min")


def first_failure(status: Sequence[Value]) -> list[Value]:
    return [entry(part, first_to_fail(status[0])) for part in status]


def merged(mask: Value, new: Value, old: Value) -> Value:
    """`new` for the examples in `mask`. If it is `old` with some windows updated, only those are touched."""
    updates, base = [], new
    while base is not old and (node := base.made_by(p.update_slice)) and node.inputs[1].shape[0] == mask.size:
        updates.append(node)
        base = node.inputs[0]
    if base is not old:
        return ops.select(spread(mask, new.shape), new, old)
    for node in reversed(updates):
        _, update, *starts = node.inputs
        kept = ops.dynamic_slice(base, starts, update.shape)
        base = ops.update_slice(base, ops.select(spread(mask, update.shape), update, kept), starts)
    return base


class Batcher(Copier):
    """`inputs` maps placeholders for one example to the batches that they stand for.

    With `repeats_effects`, an effect happens once per example even if it is the same for all of them.
    """

    def __init__(self, size: int, inputs: Mapping[Value, Value], repeats_effects: bool) -> None:
        super().__init__()
        self.size = size
        self.mapping.update(inputs)
        self.dependence = Dependence(inputs, repeats_effects)
        self.batched = self.dependence.batched
        self.mask: Value | None = None  # the examples that are on the current path, if not all

    def rewrite(self, nodes: Sequence[Node]) -> None:
        """Replace the last nodes of the current region. Values that are the same for all examples stay valid."""
        builder, location = current_builder(), current_builder().location
        region = builder.region
        self.dependence.spread(nodes)
        with replacing(region, nodes[0] if nodes else None) as originals:
            for node in originals:
                if node not in self.dependence.affected:
                    region.nodes.append(node)
                    continue
                self.nodes([node])
                self._keep_shared([output for output in node.outputs if output not in self.batched])
        builder.forget(self.dependence.affected)
        builder.location = location

    def _keep_shared(self, outputs: Sequence[Value]) -> None:
        """The interpreter may hold these, so they take the places of their copies."""
        for output in outputs:
            copy = self.mapping.pop(output)
            node = output.node = copy.node
            assert node is not None
            node.outputs = tuple(output if each is copy else each for each in node.outputs)

    def batch_of(self, value: Value) -> Value:
        return self.get(value) if value in self.batched else repeated(self.get(value), self.size)

    def _like(self, value: Value, model: Value) -> Value:
        return self.batch_of(value) if model in self.batched else self.get(value)

    def _type(self, value: Value) -> Type:
        return Type((self.size, *value.shape), value.dtype) if value in self.batched else value.type

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        batched = [value in self.batched for value in node.inputs]
        if node.op is p.while_:
            return self._loop(node)
        if node.op is p.cond:
            return self._both_sides(node, inputs[0]) if batched[0] else self._one_side(node, inputs[0])
        if node not in self.dependence.affected:
            return super().emit(node, inputs)
        if not node.op.runs_regions:
            return self._marked(node)
        if node.op is marks.barrier:  # what the examples share stays shared
            return apply_again(node, inputs)
        if node.op is example_key:
            return [self._example_keys(node)]
        if node.op.elementwise:
            return [ops.elementwise(node.op, *all_batched(inputs, batched), **node.params)]
        if node.op in BATCHING:
            return BATCHING[node.op](node, inputs, batched)
        return self._one_by_one(node, inputs, batched)

    def _example_keys(self, node: Node) -> Value:
        """They come from the last positions of the key's own stream, which no draw reaches."""
        keys = self.batch_of(node.inputs[0])
        positions = ~ops.convert(ops.iota(keys.shape), UINT64)
        return key_per_example(ops.emit(threefry, keys, positions), node.params["levels"] - 1)

    def _run(self, region: Region, mask: Value | None, arguments: Sequence[Value] = ()) -> None:
        outer, self.mask = self.mask, mask
        self.inline(region, arguments)
        self.mask = outer

    def _within_mask(self, condition: Value) -> Value:
        return condition if self.mask is None else condition & self.mask

    def _one_side(self, node: Node, predicate: Value) -> Sequence[Value]:
        def side(region: Region) -> Region:
            def run() -> list[Value]:
                self._run(region, self.mask)
                return list(map(self._like, region.results, node.outputs))

            return ops.build_region((), run)

        return current_builder().emit(p.cond, [predicate], list(map(side, node.regions)))

    def _both_sides(self, node: Node, predicate: Value) -> Sequence[Value]:
        sides = []
        for region, condition in zip(node.regions, (predicate, ~predicate), strict=True):
            self._run(region, self._within_mask(condition))
            sides.append(list(map(self.batch_of, region.results)))
        return [merged(predicate, taken, otherwise) for taken, otherwise in zip(*sides, strict=True)]

    def _loop(self, node: Node) -> Sequence[Value]:
        test, body = node.regions
        initial = list(map(self._like, node.inputs, body.params))

        def goes_on(*carried: Value) -> Value:
            self._run(test, self.mask, carried)
            return self.get(test.results[0])

        def trip(mask: Value | None, carried: Sequence[Value]) -> list[Value]:
            for value, param in zip(carried, body.params, strict=True):
                value.interval = param.interval
            self._run(body, mask, carried)
            return list(map(self._like, body.results, body.params))

        if test.results[0] in self.batched:
            return self._uneven_loop(node, initial, goes_on, trip)
        anyone = ops.constant(True) if self.mask is None else ops.any_(self.mask)
        return ops.while_(initial, lambda *x: goes_on(*x) & anyone, lambda *x: trip(self.mask, x), **node.params)

    def _uneven_loop(
        self, node: Node, initial: list[Value], goes_on: Callable[..., Value], trip: Callable[..., list[Value]]
    ) -> Sequence[Value]:
        """A value that all running examples share stays unbatched in the body. A batch beside it is the result."""
        params, count = node.regions[1].params, len(initial)
        shared = [position for position, param in enumerate(params) if param not in self.batched]

        def step(running: Value, *carried: Value) -> list[Value]:
            results = trip(running, carried[:count])
            state = [
                merged(running, new, old) if param in self.batched else new
                for new, old, param in zip(results, carried, params, strict=False)
            ]
            own = zip([repeated(results[position], self.size) for position in shared], carried[count:], strict=True)
            return [running & goes_on(*state), *state, *(merged(running, new, old) for new, old in own)]

        start = [self._within_mask(goes_on(*initial)), *initial, *(repeated(initial[k], self.size) for k in shared)]
        _, *final = ops.while_(start, lambda running, *_: ops.any_(running), step, **node.params)
        for position, value in zip(shared, final[count:], strict=True):
            final[position] = value
        return final[:count]

    def _marked(self, node: Node) -> Sequence[Value]:
        (rule,) = node.regions
        status = marks.STATUS_SIZE if node.op in marks.CUSTOM else 0

        def batched_rule(*arguments: Value) -> list[Value]:
            self._run(rule, self.mask, arguments)
            failure = rule.results[:status]
            differs = not self.batched.isdisjoint(failure)
            codes = list(map(self.batch_of if differs else self.get, failure))
            if differs and self.mask is not None:
                codes = [ops.select(self.mask, new, old) for new, old in zip(codes, arguments, strict=False)]
            return [*(first_failure(codes) if differs else codes), *map(self.batch_of, rule.results[status:])]

        region = ops.build_region([self._type(param) for param in rule.params], batched_rule)
        return current_builder().emit(node.op, list(map(self.batch_of, node.inputs)), [region], **node.params)

    def _one_by_one(self, node: Node, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
        def example(index: Value, failure: Value, *results: Value) -> list[Value]:
            own = [entry(x, index) if has_batch else x for x, has_batch in zip(inputs, batched, strict=True)]
            if node.effectful:  # effects keep their order, and stop at the first example that has failed
                own[0] = ops.select(ops.eq(failure, 0), own[0], failure)
            present = ops.constant(True) if self.mask is None else entry(self.mask, index)
            found = ops.cond(present, lambda: apply_again(node, own), lambda: [ops.zeros(x.type) for x in node.outputs])
            failure = ops.select(present, found[0], failure) if node.effectful else failure
            return [failure, *(with_entry(result, index, value) for result, value in zip(results, found, strict=True))]

        blank = [new_tape(output.type, self.size) for output in node.outputs]
        return ops.repeat(self.size, [ops.constant(0, INT32), *blank], example)[1:] if self.size else blank
