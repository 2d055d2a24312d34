"""A view that a branch or loop makes and leaves in two places is one object in both."""

import numpy as np
import pytest
from oracle import assert_matches


def in_a_branch(m, count, box):
    u = m[1]
    if count:
        u = box["x"] = m[0, ::2]
    u += 1
    return u, u is box["x"]


def in_a_loop(m, count, box):
    u = m[1, :2]
    for i in range(count):
        u = m[i, ::2]
        if i < 2:
            box["x"] = u
    return u


@pytest.mark.parametrize("function", [in_a_branch, in_a_loop])
def test_it_keeps_its_identity(function):
    assert_matches(function, *((np.ones((3, 4)), np.int64(count), {"x": np.zeros(2)}) for count in range(4)))
