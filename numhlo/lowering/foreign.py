"""Lowering of foreign calls."""

from typing import Any

from numhlo.errors import TraceError
from numhlo.ir import Node
from numhlo.ir.foreign import foreign
from numhlo.lowering.module import Lowerer, lowers
from numhlo.runtime.jaxlib_adapter import modules


@lowers(foreign)
def _foreign(lowerer: Lowerer, node: Node, *inputs: Any) -> Any:
    function, platform = node.params["function"], lowerer.target.library
    code = function.module(platform)
    targets = modules.custom_call_targets(modules.parse(code))
    if any("callback" in target for target in targets):
        cause = f"A part of {function.name} calls Python."
        raise TraceError(cause, "Make that call with `numhlo.host_call`, outside it.", (node.location,))
    if [target for target in targets if modules.prepare_lapack(target)] and platform not in ("cpu", None):
        cause = f"A part of {function.name} calls LAPACK, so it cannot run on {platform}."
        raise TraceError(cause, "Run it on the CPU.", (node.location,))
    return modules.call_linked(code, lowerer.module, inputs)
