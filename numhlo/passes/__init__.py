"""Graph to graph: simplification for every device, then tuning for one."""

import functools
import warnings
from collections.abc import Callable, Sequence

from numhlo import collector
from numhlo.ir import Region
from numhlo.passes import keeping, raising, scalars, tuning, updates
from numhlo.passes.dead_code import remove_dead_code
from numhlo.passes.invariants import hoist_invariants, keep_endless_loops_inside, sink_broadcasts
from numhlo.passes.rewriting import Rule
from numhlo.passes.rules import branches, checks, cleanup, dots, gathers, loops, shapes, slices
from numhlo.passes.stages import (
    EVERYTHING,
    NATIVE,
    WHILE_BUILDING,
    XLA,
    Observer,
    Stage,
    disabled,
    enabled,
    run,
    switched_off,
)

__all__ = ["Observer", "before_derivatives", "disabled", "simplify", "simplify_for_kernels", "switches", "tune"]

RULES = [
    cleanup.drop_derivative_marks,
    cleanup.drop_alternatives,
    cleanup.index_arithmetic,
    cleanup.negations,
    cleanup.round_trips,
    cleanup.finite_values,
    checks.known_predicates,
    checks.proven_comparisons,
    checks.proven_extrema,
    checks.tests_of_codes,
    checks.nested_selects,
    shapes.moves_of_broadcasts,
    shapes.moves_of_unit_axes,
    shapes.merge_reversals,
    shapes.merge_pads,
    shapes.merge_concatenations,
    shapes.single_elements,
    shapes.compute_before_broadcasting,
    shapes.reduce_before_broadcasting,
    slices.merge_slices,
    slices.slice_before_moving,
    slices.slice_of_parts,
    slices.slice_of_constant,
    slices.forward_writes,
    slices.drop_idle_writes,
    gathers.gather_to_slice,
    gathers.scatter_to_update,
    dots.fold_transpose_into_dot,
    dots.swap_factors,
    dots.dot_without_sum,
    dots.dot_before_broadcasting,
    branches.known_branches,
    branches.cond_to_select,
    branches.results_from_outside,
    loops.constant_carries,
    loops.fixed_exit_tests,
    loops.short_loops,
    loops.final_counts,
    cleanup.identities,  # last, as it emits the node whether or not it changes it
]


def _followed_by_rules(function: Callable[[Region, Sequence[Rule]], Region]) -> Stage:
    @functools.wraps(function)
    def work(graph: Region) -> Region:
        return function(graph, enabled(RULES, "rules"))

    return Stage(function.__name__, work)


DEAD_CODE = Stage("dead_code", remove_dead_code)
CLEANING = [Stage("rules", RULES), DEAD_CODE, _followed_by_rules(updates.drop_overwritten_writes)]
FINISHING = [_followed_by_rules(updates.join_neighbouring_writes), Stage("hoist_invariants", hoist_invariants)]
SCALARS = _followed_by_rules(scalars.vectorise_scalars)  # after the calling convention has packed them
LAST = [
    DEAD_CODE,
    Stage("endless_loops", keep_endless_loops_inside, required=True),
    Stage("sink_broadcasts", sink_broadcasts),
]


@collector.paused
def simplify(graph: Region, observer: Observer | None = None) -> Region:
    """The same parameters and results from fewer, cheaper nodes."""
    if switched_off() and (unknown := switched_off() - {EVERYTHING, NATIVE, XLA, *switches("cpu"), *switches("gpu")}):
        warnings.warn(f"No pass that can be switched off is called {', '.join(sorted(unknown))}.", stacklevel=2)
    graph = run([DEAD_CODE, *CLEANING], graph, observer)
    raised = run(raising.STAGES, graph, observer)
    return run(FINISHING if raised is graph else [*CLEANING, *FINISHING], raised, observer)


def simplify_for_kernels(traced: Region, simplified: Region, is_changed: bool) -> Region:
    """Simplify again, if a kernel gains from something that `simplified` has lost."""
    with keeping.for_kernels(traced, simplified) as gains:
        return simplify(traced) if gains or is_changed else simplified


def before_derivatives(graph: Region) -> Region:
    """Raise loops, so that their derivatives are array operations too. Marks and branches stay."""
    keeps_derivatives = [each for each in RULES if each not in (cleanup.drop_derivative_marks, branches.cond_to_select)]
    return run([Stage("rules", keeps_derivatives), DEAD_CODE, *raising.BEFORE_DERIVATIVES, DEAD_CODE], graph)


@collector.paused
def tune(graph: Region, platform: str, observer: Observer | None = None, fast_math: bool = False) -> Region:
    return run([SCALARS, *tuning.device_stages(platform, fast_math), *LAST], graph, observer)


def switches(platform: str = "cpu") -> list[str]:
    """The names of the stages and rules that can be switched off."""
    stages = [
        *CLEANING,
        *raising.STAGES,
        *raising.BEFORE_DERIVATIVES,
        *FINISHING,
        SCALARS,
        *tuning.device_stages(platform),
        *LAST,
    ]
    return [*dict.fromkeys(name for stage in stages for name in stage.names()), *WHILE_BUILDING]
