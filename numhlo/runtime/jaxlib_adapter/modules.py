"""Whole MLIR modules: reading them, writing them for the long term, and linking one into another."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxlib import _jax

from numhlo.runtime.jaxlib_adapter import XlaError, func, lapack_target, mlir, sdy, stablehlo
from numhlo.runtime.jaxlib_adapter.stored import bytecode

_BYTECODE = b"ML\xefR"
_LAPACK_DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}


def parse(code: bytes | str) -> Any:
    """A module in the current context, from text, bytecode or a portable artifact. Raises `ValueError`."""
    sdy.register_dialect(mlir.Context.current)  # JAX marks some operations with its attributes
    try:
        if isinstance(code, bytes) and code.startswith(_BYTECODE) and b"StableHLO_v" in code[:32]:
            return stablehlo.deserialize_portable_artifact(mlir.Context.current, code)
        return mlir.Module.parse(code)
    except (mlir.MLIRError, XlaError) as error:
        raise ValueError(str(error)) from None


def portable_artifact(module: Any, version: str) -> bytes:
    """Bytecode that every StableHLO from `version` on can read. CHLO's operations become composites."""
    return _jax.mlir.serialize_portable_artifact(bytecode(module), version)


def nested(operation: Any) -> Iterator[Any]:
    """`operation` and all that it contains."""
    yield operation
    for region in operation.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from nested(inner.operation)


def custom_call_targets(module: Any) -> set[str]:
    calls = (each for each in nested(module.operation) if each.name == "stablehlo.custom_call")
    return {each.attributes["call_target_name"].value for each in calls}


def prepare_lapack(target: str) -> bool:
    """Whether a custom call is a routine of LAPACK. If so, this loads it, without which running the call is a crash."""
    letter, routine = target[7:8], target[8:].removesuffix("_ffi")
    if not target.startswith("lapack_") or letter not in _LAPACK_DTYPES:
        return False
    return lapack_target(routine, np.dtype(_LAPACK_DTYPES[letter])) == target


def call_linked(code: bytes | str, into: Any, inputs: Sequence[Any], symbols: Any = None) -> list[Any]:
    """Emit a call of the `main` in `code`, whose symbols first join the module `into`, once, under a prefix."""
    prefix = "m" + hashlib.sha256(code if isinstance(code, bytes) else code.encode()).hexdigest()[:16]
    symbols, main = symbols or mlir.SymbolTable(into.operation), f"{prefix}_main"
    if main not in symbols:
        source = parse(code)
        members = [each.operation for each in source.body.operations]
        for member in members:
            name = member.attributes["sym_name"].value
            mlir.SymbolTable.replace_all_symbol_uses(name, f"{prefix}_{name}", source.operation)
            member.attributes["sym_name"] = mlir.StringAttr.get(f"{prefix}_{name}")
        for member in members:
            if member.name == "func.func":
                member.attributes["sym_visibility"] = mlir.StringAttr.get("private")
                for marks in ("arg_attrs", "res_attrs"):  # donation and placement mean something only on an entry point
                    if marks in member.attributes:
                        del member.attributes[marks]
            into.body.append(member)
            symbols.insert(member)
    results = mlir.FunctionType(symbols[main].attributes["function_type"].value).results
    return list(func.CallOp(list(results), main, list(inputs)).results)
