"""Graph to graph: simplification for every device, then tuning for one."""

from numhlo.ir import Region
from numhlo.passes import branches, cleanup, layouts, nan_extrema, products, scatters, true_lengths
from numhlo.passes.dead_code import remove_dead_code
from numhlo.passes.ordering import read_before_updating
from numhlo.passes.rewriting import Rule, rewrite
from numhlo.runtime.versions import jaxlib_is_before

GENERAL_RULES: list[Rule] = [
    cleanup.drop_derivative_marks,
    cleanup.fold_transpose_into_dot,
    cleanup.drop_overwritten_update,
    branches.cond_to_select,
]
CPU_RULES: list[Rule] = [
    true_lengths.reduce_over_true_length,
    true_lengths.dot_over_true_length,
    true_lengths.one_element_of_computed_vector,
    products.small_dot_to_multiply_adds,
    layouts.long_axis_last,
    layouts.reduce_before_transposing,
]
GPU_RULES: list[Rule] = [scatters.drop_overwritten_updates]


def simplify(graph: Region) -> Region:
    """The same parameters and results from fewer, cheaper nodes."""
    return remove_dead_code(rewrite(remove_dead_code(graph), GENERAL_RULES))


def tune(graph: Region, platform: str) -> Region:
    graph = rewrite(graph, CPU_RULES if platform == "cpu" else GPU_RULES)
    if platform == "cpu" and jaxlib_is_before(0, 12):  # last, so that it also sees what the other rules made
        graph = rewrite(graph, [nan_extrema.in_elementwise, nan_extrema.in_reduction])
    return remove_dead_code(read_before_updating(graph) if platform == "cpu" else graph)
