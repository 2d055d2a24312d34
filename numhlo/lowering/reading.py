"""StableHLO to graph, the reverse of lowering.

An operation that has a primitive becomes that primitive, so that a loaded program gets the same tuning, and the same
protection from XLA's faults, as a traced one. Any other stays as it is, in a foreign call of its own.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.errors import UNKNOWN_LOCATION, Location
from numhlo.ir import (
    Builder,
    IRError,
    Primitive,
    Region,
    Type,
    Value,
    current_builder,
    dtypes,
    linalg,
    marks,
    matrices,
    ops,
)
from numhlo.ir import primitives as p
from numhlo.ir.foreign import Foreign, call
from numhlo.ir.graph import PRIMITIVES
from numhlo.lowering.module import element_type
from numhlo.runtime.jaxlib_adapter import func, mlir, modules, new_mlir_context, stablehlo

_ELEMENTWISE: dict[str, Primitive] = {
    **{
        name: PRIMITIVES[name]
        for name in ("add", "atan2", "abs", "floor", "ceil", "sqrt", "cbrt", "log", "tan", "tanh")
    },
    **{name: PRIMITIVES[name] for name in ("and", "or", "xor", "not", "real", "imag", "complex")},
    **{"subtract": p.sub, "multiply": p.mul, "divide": p.div, "remainder": p.rem, "power": p.pow_, "negate": p.neg},
    **{"maximum": p.max_, "minimum": p.min_, "round_nearest_even": p.rint, "sine": p.sin, "cosine": p.cos},
    **{"exponential": p.exp, "exponential_minus_one": p.expm1, "log_plus_one": p.log1p, "shift_left": p.shl},
    **{f"chlo.{x.name}": x for x in (p.sinh, p.cosh, p.asin, p.acos, p.atan, p.asinh, p.acosh, p.atanh, p.erf, p.erfc)},
    **{"chlo.erf_inv": p.erfinv, "chlo.lgamma": p.lgamma},
}
_COMBINERS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_COMPARISONS = {"EQ": ops.eq, "NE": ops.ne, "LT": ops.lt, "LE": ops.le, "GT": ops.gt, "GE": ops.ge}
_EFFECTS = ("infeed", "outfeed", "send", "recv")

# A rule takes the reader, the operation and its operands. It returns None, or raises `IRError`, for a use that the
# primitive does not cover.
_RULES: dict[str, Callable[..., Any]] = {}


def _reads(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def read_module(code: bytes | str, only_lapack: bool = False) -> Region:
    """The graph of the function `main`, or of the only public one. Raises `ValueError` if there is none to be had.

    With `only_lapack`, a custom call to anything else is an error too.
    """
    with new_mlir_context(), mlir.Location.unknown(), Builder() as builder:
        module = modules.parse(code)
        for target in sorted(modules.custom_call_targets(module)):
            if "callback" in target or (only_lapack and not modules.prepare_lapack(target)):
                raise ValueError(f"it calls {target!r}, which is not part of it")
        reader = _ModuleReader(module)
        block = reader.entry_point().regions[0].blocks[0]
        params = [builder.graph.add_param(reader.type_of(x), f"input {i}") for i, x in enumerate(block.arguments)]
        builder.graph.results = reader.block(block, params)
    return builder.graph


def as_text(code: bytes | str) -> str:
    with new_mlir_context():
        return modules.parse(code).operation.get_asm()


def _name(operation: Any) -> str:
    return operation.name.removeprefix("stablehlo.")


def _location(location: Any) -> Location | None:
    """The innermost named line."""
    if _is_of_kind(location, "CallSiteLoc", "is_a_callsite"):
        return _location(location.callee)
    if not _is_of_kind(location, "NameLoc", "is_a_name"):
        return None
    inner = location.child_loc
    if _is_of_kind(inner, "FileLineColLoc", "is_a_file"):
        return Location(inner.filename, inner.start_line, location.name_str)
    return _location(inner)


def _is_of_kind(location: Any, cls: str, test: str) -> bool:
    """jaxlib 0.10.0 has one class for all locations, and crashes if one is asked for a field of another kind."""
    return isinstance(location, getattr(mlir, cls)) if hasattr(mlir, cls) else getattr(location, test)()


class _ModuleReader:
    def __init__(self, module: Any) -> None:
        self.members = {
            x.attributes["sym_name"].value: x.operation for x in module.body.operations if "sym_name" in x.attributes
        }
        self.values: dict[Any, Value] = {}
        self._dtypes = {element_type(dtype): dtype for dtype in dtypes.SHORT_NAMES}
        self._open: list[str] = []

    def entry_point(self) -> Any:
        functions = {name: each for name, each in self.members.items() if each.name == "func.func"}
        public = [
            each
            for each in functions.values()
            if "sym_visibility" not in each.attributes or each.attributes["sym_visibility"].value == "public"
        ]
        if "main" not in functions and len(public) != 1:
            raise ValueError("it has no function called `main`")
        return functions["main"] if "main" in functions else public[0]

    def type_of(self, value: Any) -> Type:
        type = value.type
        if (
            not isinstance(type, mlir.RankedTensorType)
            or not type.has_static_shape
            or type.element_type not in self._dtypes
        ):
            raise ValueError(f"it has a value of type {type}, which is not an array of a fixed shape and a NumPy dtype")
        return Type(tuple(type.shape), self._dtypes[type.element_type])

    def block(self, block: Any, arguments: Sequence[Value] = ()) -> list[Value]:
        self.values.update(zip(block.arguments, arguments, strict=True))
        *body, end = (each.operation for each in block.operations)
        for operation in body:
            current_builder().location = _location(operation.location) or UNKNOWN_LOCATION
            self.values.update(zip(operation.results, self._translate(operation), strict=True))
        return [self.values[operand] for operand in end.operands]

    def function(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        if name in self._open or not len(self.members[name].regions[0].blocks):
            raise ValueError(f"its function `{name}` calls itself, or has no body")
        self._open.append(name)
        results = self.block(self.members[name].regions[0].blocks[0], arguments)
        self._open.pop()
        return results

    def _translate(self, operation: Any) -> Sequence[Value]:
        name, inputs = _name(operation), [self.values[operand] for operand in operation.operands]
        types = [self.type_of(result) for result in operation.results]
        if name in _EFFECTS:
            raise ValueError(f"it has the effect `{operation.name}`")
        if not any(type.size for type in types):
            return [ops.zeros(type) for type in types]
        try:
            found = _RULES[name](self, operation, *inputs) if name in _RULES else None
        except IRError:
            found = None
        found = [found] if isinstance(found, Value) else found
        if found is not None and [value.type for value in found] == types:
            return found
        code, operands = self._outlined(operation)
        inputs = [self.values[operand] for operand in operands]
        return call(Foreign(f"`{operation.name}`", [x.type for x in inputs], types, code), inputs)

    def _outlined(self, operation: Any) -> tuple[bytes, list[Any]]:
        """A module that does this one operation, and the values that it takes."""
        parts = list(modules.nested(operation))
        inside = {x for part in parts for x in part.results}
        inside |= {x for part in parts for region in part.regions for block in region for x in block.arguments}
        used = [x for x in dict.fromkeys(x for part in parts for x in part.operands) if x not in inside]
        # XLA lets the region of a reduction or a sort use constants from outside, and nothing else.
        constants = [x for x in used if isinstance(x, mlir.OpResult) and _name(x.owner.operation) == "constant"]
        operands = [x for x in used if x not in constants]
        module = mlir.Module.create()
        with mlir.InsertionPoint(module.body):
            if "@" in _text(operation):
                for name, member in self.members.items():
                    if name != "main":
                        member.clone()
            main = func.FuncOp("main", ([x.type for x in operands], [x.type for x in operation.results]))
        with mlir.InsertionPoint(entry := main.add_entry_block()):
            new = dict(zip(operands, entry.arguments, strict=True))
            new |= {x: x.owner.operation.clone().results[0] for x in constants}
            copy = operation.clone().operation
            for part in modules.nested(copy):
                for position, operand in enumerate(part.operands):
                    part.operands[position] = new.get(operand, operand)
            func.ReturnOp(list(copy.results))
        return modules.bytecode(module), operands


def _text(operation: Any) -> str:
    return operation.get_asm(large_elements_limit=1, print_generic_op_form=True, use_local_scope=True)


def _integers(operation: Any, key: str) -> tuple[int, ...]:
    return tuple(operation.attributes[key])


def _choice(operation: Any, key: str) -> str:
    """The case of an enumeration, from text like `#stablehlo<comparison_direction LT>`."""
    return str(operation.attributes[key]).split()[-1].rstrip(">") if key in operation.attributes else ""


def _combiner(operation: Any, dtype: np.dtype) -> str | None:
    """The reduction that the operation's region stands for."""
    block = operation.regions[0].blocks[0]
    *body, end = (each.operation for each in block.operations)
    if len(block.arguments) != 2 or len(body) > 1:
        return None
    if not body:
        return "set" if end.operands[0] == block.arguments[1] else None
    if set(body[0].operands) != set(block.arguments) or end.operands[0] != body[0].results[0]:
        return None
    logical = {"or": "max", "and": "min"} if dtype == dtypes.BOOL else {}
    return (_COMBINERS | logical).get(_name(body[0]))


@_reads(*_ELEMENTWISE)
def _elementwise(reader: _ModuleReader, operation: Any, *inputs: Value) -> Value:
    return ops.elementwise(_ELEMENTWISE[_name(operation)], *inputs)


@_reads("func.call")
def _call(reader: _ModuleReader, operation: Any, *inputs: Value) -> Any:
    return reader.function(operation.attributes["callee"].value, inputs)


@_reads("composite")
def _composite(reader: _ModuleReader, operation: Any, *inputs: Value) -> Any:
    if (name := operation.attributes["name"].value) in _ELEMENTWISE and name.startswith("chlo."):
        return ops.elementwise(_ELEMENTWISE[name], *inputs)
    return reader.function(operation.attributes["decomposition"].value, inputs)


@_reads("constant")
def _constant(reader: _ModuleReader, operation: Any) -> Value | None:
    type = reader.type_of(operation.result)
    if type.dtype.kind == "c":  # the bindings give no access to complex numbers, but for their text
        parts = re.search(r"dense<\(([-+.\de]+), ?([-+.\de]+)\)>", _text(operation), re.IGNORECASE)
        return parts and ops.full(type.shape, complex(float(parts[1]), float(parts[2])), type.dtype)
    contents = operation.attributes["value"]
    if not isinstance(contents, mlir.DenseElementsAttr):
        return None
    if contents.is_splat and type.dtype in (dtypes.BOOL, dtypes.BFLOAT16):
        return ops.full(type.shape, contents.get_splat_value().value, type.dtype)
    if type.dtype == dtypes.BFLOAT16:
        return None
    elements = np.array(list(contents), bool) if type.dtype == dtypes.BOOL else np.asarray(memoryview(contents))
    if contents.is_splat:
        return ops.full(type.shape, elements.flat[0], type.dtype)
    return ops.constant(elements.astype(type.dtype).reshape(type.shape))


@_reads("shift_right_arithmetic", "shift_right_logical")
def _shift_right(reader: _ModuleReader, operation: Any, a: Value, b: Value) -> Value | None:
    is_natural = (a.dtype.kind == "i") == operation.name.endswith("arithmetic")
    return ops.elementwise(p.shr, a, b) if is_natural else None


@_reads("compare")
def _compare(reader: _ModuleReader, operation: Any, a: Value, b: Value) -> Value | None:
    natural = {"i": "SIGNED", "u": "UNSIGNED", "b": "UNSIGNED"}.get(a.dtype.kind, "FLOAT")
    if _choice(operation, "compare_type") not in ("", "NOTYPE", natural):
        return None
    return _COMPARISONS[_choice(operation, "comparison_direction")](a, b)


@_reads("broadcast_in_dim")
def _broadcast(reader: _ModuleReader, operation: Any, x: Value) -> Value:
    shape, axes = reader.type_of(operation.result).shape, _integers(operation, "broadcast_dimensions")
    order = sorted(range(x.ndim), key=axes.__getitem__)
    kept = [axes[axis] for axis in order if x.shape[axis] == shape[axes[axis]]]
    return ops.broadcast(ops.reshape(ops.transpose(x, order), [shape[axis] for axis in kept]), shape, kept)


@_reads("iota")
def _iota(reader: _ModuleReader, operation: Any) -> Value:
    type = reader.type_of(operation.result)
    return ops.convert(ops.iota(type.shape, operation.attributes["iota_dimension"].value), type.dtype)


@_reads("pad")
def _pad(reader: _ModuleReader, operation: Any, x: Value, fill: Value) -> Value:
    low, high, interior = (
        _integers(operation, key) for key in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    return ops.emit(p.pad, x, fill, low=low, high=high, interior=interior)


def _starts(starts: Sequence[Value]) -> list[Value]:
    if any(start.dtype == dtypes.UINT64 for start in starts):
        raise IRError("a start may not fit in an int64")
    return [ops.as_index(start) for start in starts]


def _indices(vectors: Value, numbers: Any, indexed: list[int], *same: list[int]) -> list[Value]:
    """The indices of a gather or scatter that addresses the leading axes, by vectors along the last axis."""
    leading = list(range(len(indexed)))
    if numbers.index_vector_dim != vectors.ndim - 1 or not leading or any(x != leading for x in (indexed, *same)):
        raise IRError("other axes are indexed")
    columns = [ops.slice_axis(vectors, vectors.ndim - 1, axis, axis + 1) for axis in leading]
    return _starts([ops.reshape(column, vectors.shape[:-1]) for column in columns])


@_reads("gather")
def _gather(reader: _ModuleReader, operation: Any, x: Value, vectors: Value) -> Value | None:
    numbers = stablehlo.GatherDimensionNumbers(operation.attributes["dimension_numbers"])
    indices = _indices(vectors, numbers, numbers.start_index_map, numbers.collapsed_slice_dims)
    trailing = list(range(vectors.ndim - 1, operation.result.type.rank))
    return ops.gather(x, indices) if numbers.offset_dims == trailing and not numbers.operand_batching_dims else None


@_reads("scatter")
def _scatter(reader: _ModuleReader, operation: Any, *inputs: Value) -> Value | None:
    if (combine := _combiner(operation, inputs[0].dtype)) is None:
        return None
    x, vectors, updates = inputs
    numbers = stablehlo.ScatterDimensionNumbers(operation.attributes["scatter_dimension_numbers"])
    indices = _indices(vectors, numbers, numbers.scattered_dims_to_operand_dims, numbers.inserted_window_dims)
    is_plain = numbers.update_window_dims == list(range(vectors.ndim - 1, updates.ndim))
    return ops.scatter(x, updates, indices, combine) if is_plain and not numbers.input_batching_dims else None


@_reads("reduce")
def _reduce(reader: _ModuleReader, operation: Any, *inputs: Value) -> Value | None:
    combine = _combiner(operation, inputs[0].dtype)
    if combine in (None, "set") or ops.uniform(inputs[1]) != dtypes.identity(combine, inputs[0].dtype):
        return None
    return ops.reduce(inputs[0], combine, sorted(_integers(operation, "dimensions")))


@_reads("dot_general")
def _dot(reader: _ModuleReader, operation: Any, a: Value, b: Value) -> Value | None:
    numbers = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
    contract = tuple(numbers.lhs_contracting_dimensions), tuple(numbers.rhs_contracting_dimensions)
    batch = tuple(numbers.lhs_batching_dimensions), tuple(numbers.rhs_batching_dimensions)
    return None if "algorithm" in operation.attributes else ops.dot(a, b, contract, batch)


@_reads("cholesky")
def _cholesky(reader: _ModuleReader, operation: Any, a: Value) -> Value | None:
    if "lower" not in operation.attributes or not operation.attributes["lower"].value:
        return None
    factor, failed = current_builder().emit(linalg.CHOLESKY, [a])
    return ops.select(matrices.per_matrix(failed, factor), float("nan"), matrices.triangle(factor, lower=True))


@_reads("triangular_solve")
def _triangular_solve(reader: _ModuleReader, operation: Any, a: Value, b: Value) -> Value | None:
    left, lower, unit = (operation.attributes[key].value for key in ("left_side", "lower", "unit_diagonal"))
    how = _choice(operation, "transpose_a")
    if not left or how == "ADJOINT":
        return None
    return ops.emit(linalg.TRIANGULAR_SOLVE, a, b, lower=lower, transpose=how == "TRANSPOSE", unit=unit)


def _regions(reader: _ModuleReader, operation: Any) -> list[Callable[..., Sequence[Value]]]:
    return [lambda *arguments, block=region.blocks[0]: reader.block(block, arguments) for region in operation.regions]


@_reads("while")
def _while(reader: _ModuleReader, operation: Any, *initial: Value) -> Sequence[Value]:
    test, body = _regions(reader, operation)
    return ops.while_(initial, lambda *carried: test(*carried)[0], body)


@_reads("case")
def _case(reader: _ModuleReader, operation: Any, index: Value) -> Sequence[Value]:
    *branches, chain = _regions(reader, operation)  # the last one takes every other index
    for position, branch in enumerate(branches):
        chain = functools.partial(ops.cond, ops.eq(index, position), branch, chain)
    return chain()


_RULES.update(
    {
        "if": lambda reader, op, predicate: ops.cond(predicate, *_regions(reader, op)),
        "select": lambda reader, op, predicate, a, b: ops.select(predicate, a, b),
        "convert": lambda reader, op, x: ops.convert(x, reader.type_of(op.result).dtype),
        "bitcast_convert": lambda reader, op, x: ops.bitcast(x, reader.type_of(op.result).dtype),
        "reshape": lambda reader, op, x: ops.reshape(x, reader.type_of(op.result).shape),
        "transpose": lambda reader, op, x: ops.transpose(x, _integers(op, "permutation")),
        "reverse": lambda reader, op, x: ops.reverse(x, _integers(op, "dimensions")),
        "slice": lambda reader, op, x: ops.slice_(
            x, *(_integers(op, key) for key in ("start_indices", "limit_indices", "strides"))
        ),
        "concatenate": lambda reader, op, *parts: ops.concatenate(parts, op.attributes["dimension"].value),
        "dynamic_slice": lambda reader, op, x, *at: ops.dynamic_slice(x, _starts(at), _integers(op, "slice_sizes")),
        "dynamic_update_slice": lambda reader, op, x, update, *at: ops.update_slice(x, update, _starts(at)),
        "optimization_barrier": lambda reader, op, *inputs: current_builder().emit(marks.barrier, inputs),
    }
)
