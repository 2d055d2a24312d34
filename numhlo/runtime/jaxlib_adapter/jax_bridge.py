"""A JAX primitive that calls a function given as a module, and JAX's lowering of its own functions. Imports jax.

The primitive's `function` has `inputs` and `results` (shapes and dtypes), and the methods `module`, `tangent`,
`cotangent`, `transposed` and `batched`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numhlo.runtime.jaxlib_adapter import import_jax, modules

jax = import_jax()

# isort: split
from jax._src import core, dispatch  # noqa: E402
from jax._src.interpreters import ad, batching, mlir  # noqa: E402
from jaxlib import _jax  # noqa: E402

_call = core.Primitive("numhlo")
_call.multiple_results = True
_call.def_impl(functools.partial(dispatch.apply_primitive, _call))


def call(function: Any, operands: Sequence[Any]) -> list[Any]:
    return _call.bind(*operands, function=function)


def is_tracing() -> bool:
    return not core.trace_state_clean()


def is_tracer(x: Any) -> bool:
    return isinstance(x, core.Tracer)


def is_inexact(x: Any) -> bool:
    return jax.numpy.issubdtype(x.dtype, jax.numpy.inexact)


@_call.def_abstract_eval
def _result_types(*operands: Any, function: Any) -> list[Any]:
    return [core.ShapedArray(*type) for type in function.results]


def _lower(context: Any, *operands: Any, function: Any) -> list[Any]:
    outer = context.module_context
    is_one_cpu = tuple(outer.platforms) == ("cpu",) and getattr(outer.axis_context, "num_devices", 0) == 1
    return modules.call_linked(
        function.module("cpu" if is_one_cpu else None), outer.module, operands, outer.symbol_table
    )


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, function: Any) -> tuple[list[Any], list[Any]]:
    active = tuple(type(t) is not ad.Zero and is_inexact(x) for x, t in zip(primals, tangents, strict=True))
    results = call(function, primals)
    given = [tangent for tangent, flag in zip(tangents, active, strict=True) if flag]
    found = iter(call(function.tangent(active), [*primals, *given]) if given else ())
    return results, [
        next(found) if given and is_inexact(x) else ad.Zero(core.typeof(x).to_tangent_aval()) for x in results
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, function: Any) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, operands))
    given = [ad.instantiate_zeros(x) for x, type in zip(cotangents, function.results, strict=True) if is_inexact(type)]
    known = [x for x, flag in zip(operands, linear, strict=True) if not flag]
    found = iter(call(function.transposed(linear), [*known, *given]))
    return [next(found) if flag else None for flag in linear]


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, function: Any) -> tuple[list[Any], list[Any]]:
    has_batch = tuple(dim is not None for dim in dims)
    if not any(has_batch):
        return call(function, operands), [None] * len(function.results)
    moved = [x if dim is None else jax.numpy.moveaxis(x, dim, 0) for x, dim in zip(operands, dims, strict=True)]
    return call(function.batched(axis.size, has_batch), moved), [0] * len(function.results)


mlir.register_lowering(_call, _lower)
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.fancy_primitive_batchers[_call] = _batch


def module_of(function: Callable[..., Any], specs: Sequence[Any], platform: str | None) -> bytes:
    """A JAX function of arrays, lowered. Every array is a parameter, used or not."""
    platforms = (platform if platform in ("cuda", "rocm") else "cpu",)
    lowered = jax.jit(function, keep_unused=True).trace(*specs).lower(lowering_platforms=platforms)
    return modules.bytecode(lowered.compiler_ir())


def stream_of(device: Any) -> int | None:
    """The stream on which another library must have its array ready, if the device has streams."""
    return None if device.client.platform == "cpu" else device.get_stream_for_external_ready_events()


def adopt_buffer(capsule: Any, device: Any) -> Any:
    """A buffer of ours on the memory of a DLPack capsule, which was made for `stream_of(device)`."""
    with jax.enable_x64(True):  # for this thread and this block only
        return _jax.dlpack_managed_tensor_to_buffer(capsule, device, stream_of(device))
