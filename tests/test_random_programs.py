import numpy as np
import pytest
from random_programs import MODES, switched_off, verdict, verdicts

import numhlo
from numhlo.ir import ops
from numhlo.ir import primitives as p
from numhlo.passes import tuning
from numhlo.passes.rules import slices
from numhlo.staging.control import loops
from numhlo.tracer import state, windows
from numhlo.transforms.rules import partials


@pytest.mark.parametrize("mode", MODES)
def test_compiled_programs_match_plain_ones(mode):
    seeds = range(
        {"statements": 50, "arrays": 20, "nests": 20, "aliases": 10, "layouts": 15, "draws": 15, "exact": 30}.get(
            mode, 5
        )
    )
    found = [verdict(seed, mode, switched_off(seed), as_large=seed % 2 == 1) for seed in seeds]
    assert [details for kind, details in found if kind == "different"] == []
    assert sum(kind != "same" for kind, _ in found) <= max(1, len(found) // 10), found


@pytest.mark.parametrize("seed", [1314, 2870, 4455, 13155, 17887, 19034, 111469])
def test_programs_that_once_failed(seed):
    assert verdict(seed) == ("same", "")


PLANTED = {
    "writes after an error": (state.Trace, "ok", lambda self: state.ops.constant(True)),
    "a strided write that is dropped": (windows._Cuboid, "write", lambda self, source, update: source),
    "a jump that skips nothing": (loops, "when_normal", lambda status, run: status.set(loops.NORMAL) or run()),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(*PLANTED[bug])
    assert any(verdict(seed)[0] == "different" for seed in range(300))


def test_a_planted_bug_in_a_derivative_is_caught(monkeypatch):
    monkeypatch.setitem(partials.PARTIALS, p.sin, partials.PARTIALS[p.cos])
    assert any(verdict(seed, "grad")[0] == "different" for seed in range(100, 105))


def test_a_planted_bug_in_a_rule_is_caught_only_while_the_rule_is_on(monkeypatch):
    monkeypatch.setattr(slices.merge_slices, "apply", lambda node: ops.zeros(node.output.type))
    seed = next(seed for seed in range(20) if verdict(seed, "arrays")[0] == "different")
    assert verdict(seed, "arrays", ["merge_slices"]) == ("same", "")


@pytest.mark.engine("xla")
def test_a_fused_product_is_caught(monkeypatch):
    monkeypatch.setattr(tuning, "round_products", lambda graph: graph)
    monkeypatch.setenv("NUMHLO_CACHE", "off")
    tenths = np.full(9, 0.1)
    if numhlo.compile(lambda a, b: a * a - b)(tenths, tenths * tenths)[0] == 0:
        pytest.skip("this processor does not fuse products with sums")
    assert any(verdict(seed, "exact", engines=["xla"])[0] == "different" for seed in range(30))


def test_a_run_outlives_a_worker():
    tasks = [(0, "arrays", ()), (1, "no such mode", ()), (2, "arrays", ())]
    assert [kind for _, (kind, _) in verdicts(tasks, jobs=1)] == ["same", "crashed", "same"]


def test_reversed_columns_do_not_abort_llvms_vectoriser():
    assert verdict(722520, "sizes", ["all"], engines=["native"]) == ("same", "")
