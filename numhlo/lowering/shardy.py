"""Annotations for Shardy, from which XLA partitions a program. Names of axes are identifiers, so they parse safely."""

import math
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numhlo.ir import Region, Value
from numhlo.ir.sharding import Axes, Partitioning
from numhlo.runtime.jaxlib_adapter import mlir, sdy


def _names(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _division(axes: Sequence[Sequence[str] | None], rank: int) -> str:
    entries = ["{?}" if names is None else f"{{{_names(names)}}}" for names in [*axes, *[()] * (rank - len(axes))]]
    return f"<@mesh, [{', '.join(entries)}]>"


def _sharding(axes: Sequence[Sequence[str] | None], rank: int) -> Any:
    return mlir.Attribute.parse(f"#sdy.sharding{_division(axes, rank)}")


def declare_mesh(module: Any, partitioning: Partitioning) -> None:
    sdy.register_dialect(module.context)
    count, sizes = math.prod(partitioning.sizes.values()), partitioning.sizes.items()
    module.operation.attributes["mhlo.num_partitions"] = mlir.IntegerAttr.get(mlir.IntegerType.get_signless(32), count)
    axes = ", ".join(f'"{name}"={size}' for name, size in sizes)
    with mlir.InsertionPoint(module.body):
        sdy.MeshOp("mesh", mlir.Attribute.parse(f"#sdy.mesh<[{axes}]>"))


def annotate(main: Any, graph: Region, partitioning: Partitioning) -> None:
    def add(attribute: str, values: Sequence[Value], fixed: Mapping[int, Axes]) -> None:
        present = main.attributes[attribute] if attribute in main.attributes else [()] * len(values)
        marks = [{each.name: each.attr for each in mark} for mark in present]
        for position, axes in fixed.items():
            marks[position]["sdy.sharding"] = _sharding(axes, values[position].ndim)
        main.attributes[attribute] = mlir.ArrayAttr.get([mlir.DictAttr.get(mark) for mark in marks])

    add("arg_attrs", graph.params, partitioning.params)
    add("res_attrs", graph.results, partitioning.results)


def constrain(x: Any, axes: Sequence[Sequence[str] | None]) -> Any:
    return sdy.sharding_constraint(x, _sharding(axes, x.type.rank))


def on_every_device(
    partitioning: Partitioning, inputs: Sequence[Any], types: Sequence[Any], body: Callable[..., Any]
) -> Any:
    """What `body` emits runs on each device, on the whole of `inputs`. It must give the same results on all."""

    def whole(types: Sequence[Any]) -> Any:
        return mlir.Attribute.parse(f"#sdy.sharding_per_value<[{', '.join(_division((), x.rank) for x in types)}]>")

    given = [x.type for x in inputs]
    axes = mlir.Attribute.parse(f"#sdy<manual_axes{{{_names(list(partitioning.sizes))}}}>")
    computation = sdy.ManualComputationOp(types, inputs, whole(given), whole(types), axes)
    block = computation.body.blocks.append(*given)
    with mlir.InsertionPoint(block):
        sdy.ReturnOp(list(body(*block.arguments)))
    return computation.results


def mark_stacked(call: Any, stack: int) -> None:
    """Say that a custom call maps over `stack` leading axes, so that each device can work on its own matrices."""
    letters = string.ascii_lowercase[8:]  # Shardy names its factors from "i" on
    sizes = list(call.operands[0].type.shape[:stack])

    def factors(values: Sequence[Any]) -> str:
        lists = []
        for value in values:
            own = range(len(sizes), len(sizes) + value.type.rank - stack)
            sizes.extend(value.type.shape[stack:])
            lists.append(", ".join(map(name, [*range(stack), *own])))
        return ", ".join(f"[{each}]" for each in lists)

    def name(factor: int) -> str:
        return letters[factor] if factor < len(letters) else f"z_{factor - len(letters) + 1}"

    mapping = f"({factors(call.operands)})->({factors(call.results)})"
    listed = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(sizes))
    call.attributes["sdy.sharding_rule"] = mlir.Attribute.parse(
        f"#sdy.op_sharding_rule<{mapping} {{{listed}}}, custom>"
    )
    call.attributes["mhlo.frontend_attributes"] = mlir.DictAttr.get({"num_batch_dims": mlir.StringAttr.get(str(stack))})
