"""Graph to graph: simplification for every device, then tuning for one."""

from numhlo.ir import Region
from numhlo.passes import branches, cleanup, raising, tuning
from numhlo.passes.dead_code import remove_dead_code
from numhlo.passes.stages import Observer, Stage, disabled, run

__all__ = ["Observer", "disabled", "simplify", "tune"]

DEAD_CODE = Stage("dead_code", remove_dead_code)
RULES = Stage(
    "rules",
    [
        cleanup.drop_derivative_marks,
        cleanup.fold_transpose_into_dot,
        cleanup.drop_overwritten_update,
        branches.cond_to_select,
    ],
)


def general_stages() -> list[Stage]:
    return [DEAD_CODE, RULES, DEAD_CODE, *raising.STAGES]


def simplify(graph: Region, observer: Observer | None = None) -> Region:
    """The same parameters and results from fewer, cheaper nodes."""
    return run(general_stages(), graph, observer)


def tune(graph: Region, platform: str, observer: Observer | None = None) -> Region:
    return run([*tuning.device_stages(platform), DEAD_CODE], graph, observer)
