import operator

import numpy as np
import pytest

from numhlo.ir import Region
from numhlo.program.script import MISS, Script
from numhlo.tracer.guards import AT_MOST, EQUALS, IS, LACKS, Checks, Guards, Host, guard
from numhlo.tracer.terms import ARGS, KWARGS, applied, constant, own_their_memory

X, Y = np.zeros(3), np.zeros(3)


def verdicts(checks, *args):
    """Whether the call passes, by the generated source and by the records themselves."""
    launched = Script(checks).launcher(["return True"]).launch(None, args, {}) is not MISS
    return launched, next(checks.failures((None, args, {})), None) is None


def test_equal_terms_are_one_object():
    assert ARGS.item(0).attribute("shape") is ARGS.item(0).attribute("shape")
    assert ARGS.item(1) is not ARGS.item(True) and constant([]) is not constant([])


@pytest.mark.parametrize(
    ("args", "passes"),
    [
        ((X, Y, {"a": 1}), True),
        ((X, Y[:], {}), True),
        ((X, X, {}), False),
        ((X[:2], Y, {}), False),
        ((X, Y, {"b c": 1}), False),
        ((X, Y), False),
        ((None, Y, {}), False),
    ],
)
def test_the_source_and_the_records_agree(args, passes):
    checks = Checks()
    x, y, table = (checks.bind(ARGS.item(index)) for index in range(3))
    checks.require(x.attribute("shape"), EQUALS, (3,))
    checks.require(applied(own_their_memory, x, y), IS, True, guard(applied(np.shares_memory, x, y), EQUALS, False))
    checks.require(table, LACKS, "b c")
    assert verdicts(checks, *args) == (passes, passes)


def test_a_key_that_looks_like_code_stays_a_key():
    checks, key = Checks(), "a'] or exit() or ['"
    checks.require(ARGS.item(0).item(key), AT_MOST, 5)
    assert verdicts(checks, {key: 5}) == (True, True) and verdicts(checks, {key: 6}) == (False, False)


@pytest.mark.parametrize(("pinned", "same", "other"), [(0.0, 0.0, -0.0), (np.nan, float("nan"), 1.0), (1, 1, 1.0)])
def test_a_pin_tells_apart_what_equality_does_not(pinned, same, other):
    guards = Guards(Region())
    guards.pin(Host(ARGS.item(0), pinned, "x"))
    assert verdicts(guards, same) == (True, True) and verdicts(guards, other) == (False, False)


def test_a_long_chain_of_arithmetic_needs_no_recursion():
    guards, host = Guards(Region()), Host(ARGS.item(0), 0, "n")
    for step in range(20_000):
        host = Host.of(operator.add, [host, 1], step + 1)
    guards.pin(host)
    assert verdicts(guards, 0) == (True, True) and verdicts(guards, 1) == (False, False)
    assert len(host.label) <= 40


def test_terms_are_described_in_the_users_words():
    checks = Checks()
    model = checks.bind(KWARGS.item("model"), "model")
    assert checks.describe(applied(len, model.attribute("layers").item("hidden"))) == "len(model.layers['hidden'])"
    checks.require(applied(list, model.attribute("__dict__")), EQUALS, [])
    assert checks.inspected(len, list) == {model}
