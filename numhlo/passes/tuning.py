"""The stages that suit a graph to one device."""

from numhlo.passes import layouts, nan_extrema, products, scatters, true_lengths
from numhlo.passes.ordering import read_before_updating
from numhlo.passes.stages import Stage
from numhlo.runtime.versions import jaxlib_is_before

CPU_RULES = [
    true_lengths.reduce_over_true_length,
    true_lengths.dot_over_true_length,
    true_lengths.one_element_of_computed_vector,
    products.small_dot_to_multiply_adds,
    layouts.long_axis_last,
    layouts.reduce_before_transposing,
]


def device_stages(platform: str) -> list[Stage]:
    if platform != "cpu":
        return [Stage("ordered_scatters", [scatters.drop_overwritten_updates], required=True)]
    stages = [Stage("cpu_rules", CPU_RULES)]
    if jaxlib_is_before(0, 12):  # after the rules, so that it also sees what they made
        stages.append(Stage("nan_extrema", [nan_extrema.in_elementwise, nan_extrema.in_reduction], required=True))
    return [*stages, Stage("read_before_updating", read_before_updating)]
