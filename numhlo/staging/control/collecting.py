"""Has a loop free the containers that its earlier trips have dropped."""

from collections.abc import Iterable

from numhlo.ir import Region, Value, arena, ops
from numhlo.staging.context import current_staging
from numhlo.staging.control.merging import Case, Key
from numhlo.staging.values.families import Address
from numhlo.staging.values.structure import Structure
from numhlo.transforms.editing import inserting


def _is_handle(key: Key) -> bool:
    kind = key.position.parent.kind if isinstance(key, Case) and key.position.parent else None
    return isinstance(kind, Structure) and issubclass(kind.cls, Address)


def collect_garbage(body: Region, carried: Iterable[Key]) -> None:
    """At the start of a trip, all that the loop has made and still needs is reached from what it carries."""
    staging = current_staging()
    if staging.derivative_order or not any(x.op is arena.call and x.params["name"] == "new" for x in body.walk()):
        return
    state, yes = staging.arena(), ops.constant(True)
    allowance = arena.ALLOWANCES + arena.WORD * len(staging.trip_limits)

    def read(offset: int) -> Value:
        return ops.emit(arena.load, state, offset=offset, dtype=state.dtype, owner="state")

    def collect() -> list[Value]:
        for key, param in zip(carried, body.params, strict=True):
            if _is_handle(key):
                ops.emit(arena.call, yes, state, param, name="mark")
        ops.emit(arena.call, yes, state, since, name="collect")
        ops.emit(
            arena.store, yes, state, read(arena.BYTES) * 2 + arena.FIRST_ALLOWANCE, offset=allowance, owner="state"
        )
        return []

    since = read(arena.CLOCK)
    with inserting(body, body.nodes[0]):
        ops.cond(read(arena.BYTES) > read(allowance), collect, list)
