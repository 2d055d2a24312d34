"""Derivatives and batching of the catalog's smooth cases, and the completeness of the rule tables.

A seeded sample runs by default, and NUMHLO_ALL_DERIVATIVES=1 runs every case. The transformed graphs are evaluated node
by node; a few are compiled as well.
"""

import functools
import os
import random

import catalog
import numpy as np
import pytest
from graph_evaluator import evaluate
from oracle import outcome

import numhlo
from numhlo import lowering
from numhlo.ir import marks
from numhlo.ir import primitives as p
from numhlo.ir.batching import BATCHING
from numhlo.ir.effects import callback
from numhlo.ir.graph import PRIMITIVES
from numhlo.ir.threefry import example_key, threefry
from numhlo.transforms.rules.partials import FLAT, PARTIALS
from numhlo.transforms.rules.tables import FORWARD

STEPS = (2e-4, 2e-6)  # the second is for points near a pole
SMOOTH = [case for case in catalog.load() if case.smooth and case.shapes and np.float64 in case.dtypes]
EVALUATED = SMOOTH if os.environ.get("NUMHLO_ALL_DERIVATIVES") else random.Random(0).sample(SMOOTH, 40)
COMPILED = [next(case for case in SMOOTH if case.function is each) for each in (np.arctan2, np.cumprod, np.linalg.det)]


def weighted_sum(result):
    """One number that every element of a result has its own weight in. Finite differences need double precision."""
    if isinstance(result, (tuple, list)):
        return sum([weighted_sum(item) * (1 + place / 7) for place, item in enumerate(result)], 0.0)
    if result is None or isinstance(result, (str, np.dtype, type)) or np.asarray(result).dtype.char not in "dD":
        return 0.0
    array = np.asarray(result)
    array = array.real + 0.7 * array.imag if array.dtype.kind == "c" else array
    array = np.where(np.isfinite(array), array, 0)
    for size in array.shape[::-1]:
        array = np.sum(array * (1 + np.arange(size) / (array.ndim + 3)), axis=-1)
    return array + 0.0


def loss_of(call):
    def loss(args):
        args = [np.array(arg) for arg in args]
        return weighted_sum(call(*args)) + weighted_sum(args[:1])

    return loss


def measurements(call, args, direction, batch):
    """The first and second derivative along `direction`, in forward and in reverse mode, and the losses of a batch."""
    loss = loss_of(call)

    def along(gradients):
        return sum([np.sum(gradient * change) for gradient, change in zip(gradients, direction, strict=True)])

    forward = numhlo.jvp(lambda x: numhlo.jvp(loss, (x,), (direction,))[1], (args,), (direction,))
    first, gradients = numhlo.value_and_grad(lambda x: along(numhlo.grad(loss)(x)))(args)
    return np.concatenate([np.array([*forward, first, along(gradients)]), numhlo.vmap(loss)(batch)])


def check(case, run):
    args, rng, loss = case.arguments(np.float64), np.random.default_rng(0), loss_of(case.call)
    direction = tuple(np.asarray(rng.uniform(-1, 1, arg.shape)) for arg in args)

    def moved(distance):
        return [np.asarray(x + distance * change) for x, change in zip(args, direction, strict=True)]

    def differences(step):
        behind, ahead = loss(moved(-step)), loss(moved(step))
        return np.array([(ahead - behind) / (2 * step), (ahead - 2 * value + behind) / step**2])

    with np.errstate(all="ignore"):
        value, other = loss(args), loss(moved(0.01))
        estimates = [np.tile(4 * differences(step) - differences(2 * step), 2) / 3 for step in STEPS]
    found = run(case.call, args, direction, tuple(map(np.stack, zip(args, moved(0.01), strict=True))))
    rounding = 1e-6 * (1 + abs(value) + abs(estimates[0][0]))
    assert any(np.allclose(found[:4], slopes, rtol=1e-5, atol=rounding) for slopes in estimates), (found, estimates)
    np.testing.assert_allclose(found[4:], [value, other], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("case", EVALUATED, ids=lambda case: case.name)
def test_second_order_and_vmap(case):
    if "raised" in outcome(case.call, case.arguments(np.float64)):
        pytest.skip("NumPy rejects float64 here")
    check(case, functools.partial(evaluate, measurements))


@pytest.mark.parametrize("case", COMPILED, ids=lambda case: case.name)
def test_compiled(case):
    check(case, numhlo.compile(measurements, strict=True))


# The transforms themselves know these. A callback is batched by a loop, and gets its derivative from the user.
BUILT_IN = {p.cond, p.while_, callback, example_key, marks.checkpoint, *marks.CUSTOM}
WITHOUT_INPUTS = {p.constant, p.iota}
DISCRETE = {p.and_, p.or_, p.xor, p.not_, p.shl, p.shr, p.eq, p.ne, p.lt, p.le, p.argsort, p.bounded, threefry}


@pytest.mark.parametrize("primitive", PRIMITIVES.values(), ids=repr)
def test_primitive_has_every_rule(primitive):
    assert callable(primitive.infer)
    assert primitive in lowering.RULES or primitive in (p.constant, example_key)
    if primitive not in BUILT_IN | WITHOUT_INPUTS:
        assert primitive in {*PARTIALS, *FLAT, *FORWARD, *DISCRETE}
        assert primitive.elementwise or primitive in BATCHING
