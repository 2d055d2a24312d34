"""A compiled function that is called on JAX's tracers becomes part of JAX's program."""

import sys
from collections.abc import Callable
from typing import ClassVar

from numhlo import trees
from numhlo.api.cache import Declined
from numhlo.errors import TraceError


class ForJax(Declined):
    run: ClassVar[Callable]  # The package sets it, as the bridge lies above this layer.


def decline_jax_tracers(args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    """This is asked only when no program serves a call, so other calls pay nothing for it."""
    if "jax" not in sys.modules:
        return
    from numhlo.runtime.jaxlib_adapter import jax_bridge

    if jax_bridge.is_tracing() and any(jax_bridge.is_tracer(leaf) for _, leaf in trees.leaves((args, kwargs))):
        raise ForJax(TraceError("JAX's tracers are among the arguments."))
