"""Many small `Array`s that one call writes travel packed. Nothing but the speed may show it."""

import copy

import numpy as np
import pytest

import numhlo

SHAPES = [(3,), (2, 2), (), (5,), (1, 4), (7,)]
KINDS = [(shape, dtype) for dtype in ("f8", "f2", "c8") for shape in SHAPES] + [((2000,), "f8")]


def advance(arrays, limit):
    for array in arrays[:4]:
        array += 1
    assert arrays[0][0] < limit
    for array in arrays[4:]:
        array += 1


compiled = numhlo.compile(advance, strict=True)


def fresh():
    return [np.zeros(*kind) for kind in KINDS]


def test_they_are_no_arguments_of_their_own():
    arrays = numhlo.to_device(fresh(), "cpu")
    assert compiled.lower(arrays, 9.0).optimized_hlo.partition("\n")[0].count("-alias)") == 1


def test_snapshots_keep_and_views_follow_whatever_else_happens():
    plain, rng, kept = fresh(), np.random.default_rng(0), []
    arrays = numhlo.to_device(plain)
    view, exports = arrays[1].T, [np.asarray, copy.copy, numhlo.to_numpy, lambda x: x + 0]
    exports += [np.from_dlpack] * (arrays[0].device.platform == "cpu")
    for _ in range(60):
        for _ in range(rng.integers(3)):
            compiled(arrays, 1e9), advance(plain, 1e9)
        which = rng.integers(2)
        if rng.random() < 0.3:
            arrays[which] += 2
            plain[which] += 2
        else:
            kept.append((exports[rng.integers(len(exports))](arrays[which]), plain[which].copy()))
    for got, want in [*kept, *zip(arrays, plain, strict=True), (view, plain[1].T)]:
        np.testing.assert_array_equal(np.asarray(got), want, strict=True)


def test_an_exception_keeps_the_earlier_writes():
    arrays = numhlo.to_device(fresh())
    compiled(arrays, 2.0)
    with pytest.raises(AssertionError):
        compiled(arrays, 2.0)
    assert [np.asarray(array).flat[0] for array in arrays] == [2] * 4 + [1] * (len(KINDS) - 4)


def test_they_can_be_donated_afterwards():
    arrays = numhlo.to_device(fresh())
    compiled(arrays, 9.0)
    doubled = numhlo.compile(lambda x: x * 2, donate="x")(arrays[0])
    assert np.asarray(doubled).tolist() == [2] * 3
    with pytest.raises(numhlo.DonatedArrayError):
        compiled(arrays, 9.0)
