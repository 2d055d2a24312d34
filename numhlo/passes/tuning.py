"""The stages that suit a graph to one device."""

from numhlo.passes import gpu
from numhlo.passes.cpu import axis_order, matrix_forms, products
from numhlo.passes.cpu.complex_parts import split_complex_arithmetic
from numhlo.passes.cpu.reductions import fold_reductions
from numhlo.passes.cpu.shared_values import store_shared_values
from numhlo.passes.cpu.stores import update_in_place
from numhlo.passes.cpu.vector_products import matrix_by_vector
from numhlo.passes.rules import convolutions, dots, transposes
from numhlo.passes.stages import Stage
from numhlo.passes.workarounds import byte_arithmetic, casts, complex_numbers, denormals, nan_extrema, scatters, sums
from numhlo.passes.workarounds.products import round_products, round_products_for_extrema
from numhlo.runtime import faults

CPU_RULES = [
    convolutions.cheaper_convolutions,
    matrix_forms.plain_kernel_gradient,
    transposes.transpose_after_converting,
    dots.fold_transpose_into_dot,
    products.small_dot_to_multiply_adds,
    matrix_forms.dot_of_matrices,
    axis_order.long_axis_last,
    transposes.transpose_after_reducing,
]


def cpu_workarounds() -> list[Stage]:
    """For faults of XLA's library kernels. They come after the rules, so that they also see what those made."""
    stages = [
        Stage("byte_arithmetic", [byte_arithmetic.through_int16], required=True),
        Stage("denormals", [denormals.rescale_denormals], required=True),
    ]
    if faults.LOSES_NAN_IN_EXTREMA:
        keep_nan = [nan_extrema.in_elementwise, nan_extrema.in_reduction, nan_extrema.in_window]
        stages.append(Stage("nan_extrema", keep_nan, required=True))
    return stages


def gpu_stages(fast_math: bool) -> list[Stage]:
    needed = [gpu.convolve_without_cudnn, *[gpu.round_exactly] * (not fast_math)]
    return [Stage("gpu_rules", [gpu.scatter_parts, gpu.count_despite_errors]), Stage("gpu_gaps", needed, required=True)]


def device_stages(platform: str, fast_math: bool = False) -> list[Stage]:
    running_sums = sums.accumulate_in_order if platform == "cpu" else sums.accumulate_monotonically
    as_in_numpy = [casts.floats_to_integers, casts.round_once_to_half, complex_numbers.in_real_arithmetic, running_sums]
    first = Stage("as_in_numpy", as_in_numpy, required=True)
    last = Stage("rounded_products", round_products_for_extrema if fast_math else round_products, required=True)
    if platform != "cpu":
        ordered = Stage("ordered_scatters", [scatters.drop_overwritten_updates], required=True)
        return [first, ordered, *gpu_stages(fast_math) * (platform == "gpu"), last]
    stages = [
        first,
        Stage("fused_reductions", fold_reductions),
        Stage("long_products", [sums.long_products_in_blocks], required=True),
        Stage("complex_parts", [split_complex_arithmetic]),
        Stage("cpu_rules", CPU_RULES),
        *[Stage("vector_products", [matrix_by_vector])] * bool(faults.SLOW_MATRIX_BY_VECTOR),
        Stage("shared_values", store_shared_values),
    ]
    return [*stages, *cpu_workarounds(), last, Stage("update_in_place", update_in_place)]
