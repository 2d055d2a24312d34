"""`vmap`. The function is traced once, on placeholders for one example, and its nodes are then batched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numhlo.api.transforming.common import transformed
from numhlo.api.transforming.templates import (
    Copies,
    Leaf,
    children,
    contents,
    is_numeric,
    map_tree,
    rebuilt,
    with_one_type,
)
from numhlo.api.transforming.variables import slots_of, written_under_two_names
from numhlo.ir import Type, Value, ops
from numhlo.staging.context import current_staging
from numhlo.staging.control.branches import record_error
from numhlo.staging.control.merging import VARYING, CommonForm, Flattened, Unpacker, narrow
from numhlo.staging.language import calls
from numhlo.staging.models import dicts
from numhlo.staging.values.objects import Choice, Mutable, Raised, Record, own_model, raised, type_of
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import Slot, now, refusal
from numhlo.tracer.values import TracedArray, TracedScalar, concrete, new_array
from numhlo.transforms.batching import Batcher, first_to_fail
from numhlo.transforms.editing import Bookmark
from numhlo.transforms.reverse.tapes import entry


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `f` to each slice of its arguments along `in_axes`, and stacks along `out_axes`.

    An axis is an int, or None for a value that all examples share. A tuple, list or dict of axes gives each branch of
    a tree its own. Keyword arguments are mapped along axis 0.
    """

    def vectorised(*args: Staged, **kwargs: Staged) -> Staged:
        return _vectorise(f, in_axes, out_axes, args, kwargs)

    return transformed(vectorised, f)


def _along_axes(
    function: Callable[[Any, Any], Any], tree: Staged, axes: Staged, done: Copies, mapped_only: bool
) -> Any:
    """`tree` with `function(leaf, axis)` for each leaf. `axes` has its structure down to some depth."""
    tree = narrow(tree)
    if (by_key := children(axes)) is not None:
        if (items := children(tree)) is None or items.keys() != by_key.keys():
            cause = "the axes of vmap do not have the structure of the values that they are for"
            raise raised(ValueError, f"{cause}; give one axis, or None, for each positional argument")
        return rebuilt(tree, lambda key, item: _along_axes(function, item, by_key[key], done, mapped_only), done)
    if axes is not None and type_of(axes) is not int:
        raise raised(TypeError, f"an axis of vmap must be an int or None, not {type_of(axes).__name__}")
    if axes is None and mapped_only:
        return tree
    axis = concrete(axes, "An axis of `vmap`")
    own: Copies = {}
    made = map_tree(lambda leaf: function(leaf, axis), tree, own)
    done.update({id(copy): (original, copy) for original, copy in own.values()})
    return made


def _order(axis: int, rank: int) -> list[int]:
    """The transposition that brings an axis to the front."""
    if not -rank <= axis < rank:
        remedy = "give a value that all examples share the axis None"
        raise raised(ValueError, f"vmap cannot use axis {axis} of a value with {rank} dimensions; {remedy}")
    return [axis % rank, *(other for other in range(rank) if other != axis % rank)]


@dataclass
class _Mapped:
    array: TracedArray
    order: list[int]
    batch: Value
    placeholder: Value
    example: Any


class _Examples:
    """The arguments for one example."""

    def __init__(self, args: tuple[Any, ...], in_axes: Any, kwargs: Any) -> None:
        self.mapped: list[_Mapped] = []
        self._copies: Copies = {}
        self.args, self.kwargs = _along_axes(self._example, (args, kwargs), (in_axes, 0), self._copies, True)
        sizes = sorted({each.batch.shape[0] for each in self.mapped})
        if len(sizes) != 1:
            remedy = "choose each argument's axis, or None, with `in_axes`"
            raise raised(ValueError, f"vmap needs mapped axes of one size, but their sizes are {sizes}; {remedy}")
        self.size = sizes[0]
        self._reads = {slot: slot.reads for each in self.mapped for slot in slots_of(each.array)}

    def _example(self, leaf: Any, axis: int) -> Any:
        if type(leaf) is Choice:
            leaf = with_one_type(leaf)
        if not is_numeric(leaf):
            return leaf
        order = _order(axis, leaf.ndim if isinstance(leaf, TracedArray) else 0)
        batch, staging = ops.transpose(leaf.value, order), current_staging()
        placeholder = Value(Type(batch.shape[1:], batch.dtype), staging.region, name="a mapped argument")
        example: Any = TracedScalar(placeholder)
        if placeholder.shape:
            example = new_array(placeholder)
            example.layout = leaf.layout and tuple(leaf.layout[axis] for axis in order[1:])
            example.writeable, example.cell.error_at_birth = leaf.writeable, staging.no_error
        self.mapped.append(_Mapped(leaf, order, batch, placeholder, example))
        return example

    def written(self, changed: Sequence[Slot]) -> list[_Mapped]:
        containers = [
            copy for _, copy in self._copies.values() if isinstance(copy, Mutable) and copy is not self.kwargs
        ]
        if any(slot in changed for copy in containers for slot in slots_of(copy)):
            raise refusal("Under `vmap`, a mapped list, dict or object is changed.", "Write into its arrays.")
        found = [each for each in self.mapped if any(slot in changed for slot in slots_of(each.example))]
        for each in found:
            own = set(slots_of(each.array))
            shared = any(other is not each and not own.isdisjoint(slots_of(other.array)) for other in self.mapped)
            if shared or any(slot.reads != self._reads[slot] for slot in own):
                raise written_under_two_names()
        if any(slot in changed for slot in self._reads):
            raise written_under_two_names()
        return found


class _State:
    """What some slots hold, as graph values."""

    def __init__(self, slots: Sequence[Slot], since: int) -> None:
        self.slots = slots
        flat = Flattened({slot: slot.value for slot in slots}, since)
        self._common = CommonForm(flat)
        self._common.leaves |= {key: VARYING for key, leaf in flat.leaves.items() if isinstance(leaf, Value)}
        self.values = self._common.pack(flat)
        self.held = [leaf for leaf in flat.leaves.values() if isinstance(leaf, Value)]  # with older arrays' contents

    def replace(self, values: Sequence[Value]) -> None:
        Unpacker(self._common, values).assign(self.slots, current_staging().store)


@dataclass
class _BatchedOutput:
    leaf: Leaf
    value: Value
    axis: int | None

    @staticmethod
    def of(leaf: Staged, axis: int | None) -> Staged:
        if is_numeric(leaf := with_one_type(leaf)):
            value = leaf.value if isinstance(leaf, TracedArray) and axis is not None else contents(leaf)
            return _BatchedOutput(Leaf.of(leaf, value), value, axis)
        if isinstance(leaf, (Mutable, Record)):
            raise refusal(f"`vmap` cannot stack results of type {type_of(leaf).__name__}.", "Return arrays.")
        return leaf

    def stacked(self, batcher: Batcher) -> Staged:
        if self.axis is not None:
            return new_array(ops.untranspose(batcher.batch_of(self.value), _order(self.axis, self.value.ndim + 1)))
        if not batcher.batched.isdisjoint([self.value, *self.leaf.lengths]):
            raise refusal("A result differs between examples, but its `out_axes` is None.", "Give it an axis.")
        return self.leaf.holding(self.value)


@own_model
def _vectorise(f: Any, in_axes: Staged, out_axes: Staged, args: tuple[Any, ...], kwargs: Any) -> Staged:
    staging, entered, examples = current_staging(), now(), _Examples(args, in_axes, kwargs)
    start, since, fails = Bookmark(), now(), False
    staging.mapped_since.append(entered)
    with staging.recording() as log:
        try:
            result = calls.call(f, *examples.args, **dict(dicts.pairs(examples.kwargs)))
            outputs = _along_axes(_BatchedOutput.of, result, out_axes, {}, False)
        except Raised as error:
            record_error(error)
            fails = True
        finally:
            staging.mapped_since.pop()
    changed = [slot for slot, old in log.items() if slot.born < since and slot.value is not old]
    written = [(each, each.example.value) for each in examples.written(changed)]
    errors = [slot for slot in (staging.error, staging.error_detail, staging.error_args) if slot in changed]
    own = [*errors, *(slot for each, _ in written for slot in slots_of(each.example))]
    streams = [slot for slot in changed if slot in staging.streams and slot not in own]
    own += streams
    failure, shared = _State(errors, since), _State([slot for slot in changed if slot not in own], since)
    batcher = Batcher(examples.size, {each.placeholder: each.batch for each in examples.mapped}, repeats_effects=True)
    batcher.rewrite(start.since())
    if not batcher.batched.isdisjoint([*shared.values, *shared.held]):
        refused = refusal(
            "Under `vmap`, a value that differs between examples is written to state that they share.",
            "Return the value, or write it to an array that is made inside the function or mapped.",
        )
        refused.is_final = True
        raise refused
    if examples.size:
        first = first_to_fail(batcher.batch_of(staging.error.value))
        failure.replace([entry(batcher.get(x), first) if x in batcher.batched else x for x in failure.values])
    else:
        for slot in errors:
            staging.store(slot, log[slot])
    for slot in streams:  # a shared generator goes on from where the example that drew most has left it
        if slot.value in batcher.batched:
            staging.store(slot, ops.reduce(batcher.get(slot.value), "max", [0]) if examples.size else log[slot])
    for each, value in written:
        each.array.write(ops.untranspose(batcher.batch_of(value), each.order), after_errors=True)
    if fails:
        raise Raised(None)
    return map_tree(lambda leaf: leaf.stacked(batcher) if isinstance(leaf, _BatchedOutput) else leaf, outputs)
