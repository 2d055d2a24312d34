import pytest
from random_programs import verdict

from numhlo.staging import loops
from numhlo.tracer import state, windows


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_compiled_programs_match_plain_ones(first):
    verdicts = [verdict(seed) for seed in range(first, first + 20)]
    assert [details for kind, details in verdicts if kind == "different"] == []
    assert sum(kind == "refused" for kind, _ in verdicts) <= 2


@pytest.mark.parametrize("seed", [1314, 2870, 4455, 13155, 17887, 19034])
def test_programs_that_once_failed(seed):
    assert verdict(seed) == ("same", "")


PLANTED = {
    "writes after an error": (state.Trace, "ok", lambda self: state.ops.constant(True)),
    "a strided write that is dropped": (windows._Box, "write", lambda self, source, update: source),
    "a jump that skips nothing": (loops, "when_normal", lambda status, run: status.set(loops.NORMAL) or run()),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(*PLANTED[bug])
    assert any(verdict(seed)[0] == "different" for seed in range(300))
