"""Compiles MLIR modules with the XLA options that keep NumPy's results."""

from collections.abc import Sequence
from typing import Any

from numhlo.runtime import jaxlib_adapter
from numhlo.runtime.devices import Device


def xla_options(device: Device, fast_math: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if not fast_math:
        # The algebraic simplifier turns x / c into x * (1 / c), log(exp(x)) into x, and more of the kind.
        options["xla_disable_hlo_passes"] = "algsimp"
    if device.platform == "cpu":
        options["xla_cpu_prefer_vector_width"] = 512
        options["xla_cpu_enable_fast_min_max"] = False
        # Not xla_cpu_copy_insertion_use_region_analysis: with it, an inner loop can see its outer counter advanced.
    return options


class Executable:
    """A loaded program. `run` maps a list of buffers to a list of buffers, and checks nothing but their sizes."""

    def __init__(
        self,
        module: Any,
        result_types: Sequence[Any],
        device: Device,
        fast_math: bool = False,
        callbacks: Sequence[Any] = (),
    ) -> None:
        self._loaded = jaxlib_adapter.compile_module(device.handle, module, xla_options(device, fast_math), callbacks)
        self.run = jaxlib_adapter.make_runner(self._loaded, device.handle, result_types)

    def optimized_text(self) -> str:
        return jaxlib_adapter.optimized_text(self._loaded)
