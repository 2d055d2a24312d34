"""Lists that a loop fills with numbers that are now Python's and now NumPy's."""

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

CALLS = [(np.array([7.0, 9.0, 3.0, 4.0, 1.0]),), (np.full(5, 8.0),)]


def best_so_far(x):
    best, history = 5.0, []
    for i in range(1000):
        best = min(best, x[i // 200])
        history.append((i, best))
    return history, history[0][1], history[-1][1] * np.float32(2), np.array(history)


def test_each_item_keeps_its_type():
    compiled = assert_matches(best_so_far, *CALLS)
    for call in CALLS:
        assert [type(best) for _, best in compiled(*call)[0]] == [type(best) for _, best in best_so_far(*call)[0]]
    assert len(list(compiled.lower(*CALLS[0]).graph.walk())) < 300


def stepper(x):
    t, step, times = 0.0, 0.1, [0.0]
    while t < 3:
        step = min(step, 3 - t, 0.5)
        t += step
        times.append(step)
        step *= 1 + x[0] / 16
    return times


def test_an_adaptive_stepper(tmp_path):
    compiled = assert_matches(stepper, *CALLS)
    assert list(map(type, compiled(*CALLS[1]))) == list(map(type, stepper(*CALLS[1])))
    with pytest.raises(numhlo.TraceError, match=r"changes with the data.*cannot be exported"):
        numhlo.export(compiled, tmp_path / "f", *CALLS[0])


def test_the_gradient_passes_through_them():
    gradient = numhlo.grad(lambda x: best_so_far(x)[3][:, 1].sum())(*CALLS[0])
    assert gradient.tolist() == [0, 0, 400, 0, 200]
