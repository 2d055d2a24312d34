"""`donate=`: what a call gives up, and what it refuses before it launches."""

import time
import types

import numpy as np
import pytest

import numhlo
from numhlo import DonatedArrayError, to_device


def ones():
    return to_device(np.ones(500))


@numhlo.compile(strict=True, donate="state")
def advance(state, counter):
    counter += 1
    return {"w": state["w"] * 2}


def test_the_result_takes_over_the_buffer():
    state = {"w": ones()}
    before = state["w"].storage.buffer.unsafe_buffer_pointer()
    for _ in range(3):
        state = advance(state, ones())
    assert state["w"].storage.buffer.unsafe_buffer_pointer() == before and float(state["w"][0]) == 8


def test_later_use_names_the_path_and_the_call():
    w, counter = ones(), ones()
    tail = w[1:]
    advance({"w": w}, counter)
    uses = [
        lambda: advance({"w": w}, counter),
        lambda: advance({"w": ones()}, w),
        lambda: numhlo.compile(lambda: tail + 1)(),
        *(lambda use=use: use(tail) for use in (np.asarray, np.sum, numhlo.wait, numhlo.to_numpy, list, np.transpose)),
    ]
    for use in uses:
        with pytest.raises(DonatedArrayError, match=r"as `state\['w'\]` to `advance`, called at .*test_donation.py:\d"):
            use()
    assert float(counter[0]) == 2 and "donated" in repr(w)


def test_a_buffer_that_is_passed_twice_is_refused():
    w, counter = ones(), ones()
    advance({"w": ones()}, ones())
    for state, other in [({"w": w}, w), ({"w": w}, w[::-1]), ({"w": w, "again": w[:]}, counter)]:
        with pytest.raises(DonatedArrayError, match=r"`state\['\w+'\]` cannot be donated, because `\S+` shares"):
            advance(state, other)
    assert float(w.sum()) == float(counter.sum()) == 500


def test_a_buffer_that_is_also_captured_is_refused():
    captured = ones()
    f = numhlo.compile(lambda x, unused=None: x + captured, donate=(0, "unused"), strict=True)
    for _ in range(2):  # before and after a program exists
        for args in [(captured,), (captured[::-1],), (other := ones(), [captured])]:
            with pytest.raises(DonatedArrayError, match="because `captured` shares"):
                f(*args)
        assert float(f(ones(), [ones()]).sum()) == 1000
    assert float(captured.sum()) == float(other.sum()) == 500


def test_a_capture_with_the_parameters_name_is_not_donated():
    def read():
        return state["w"] * 2

    state, f = {"w": ones()}, numhlo.compile(lambda state: read(), donate="state", strict=True)
    assert float(f({"w": ones()}).sum() + state["w"].sum()) == 1500


def test_ndarrays_are_left_alone():
    w = np.ones(500)
    assert advance({"w": w}, np.zeros(1))["w"][0] == 2 and w[0] == 1


def test_a_call_that_raises_gives_nothing_up():
    f = numhlo.compile(lambda x, index: x * x[index], donate=0, strict=True)
    x = ones()
    with pytest.raises(IndexError):
        f(x, np.int64(500))
    assert float(f(x, np.int64(1)).sum()) == 500
    with pytest.raises(DonatedArrayError):
        x + 1


def test_a_donated_array_can_be_written_and_returned():
    @numhlo.compile(donate=0, strict=True)
    def bump(x):
        x += 1
        return x, x[:2]

    old = ones()
    new, head = bump(old)
    new += 1
    assert head.tolist() == [3, 3]
    with pytest.raises(DonatedArrayError):
        old.sum()


@pytest.mark.parametrize("wrap", [lambda state: state, lambda state: [state], lambda state: (state,)])
def test_a_donated_object_that_is_returned_is_whole(wrap):
    @numhlo.compile(donate=0, strict=True)
    def step(tree):
        state = tree if isinstance(tree, types.SimpleNamespace) else tree[0]
        state.replaced = state.replaced + state.read
        state.written += 1
        return tree

    state = types.SimpleNamespace(replaced=ones(), written=ones(), read=ones(), untouched=ones())
    old, tree = state.replaced, wrap(state)
    for _ in range(2):
        tree = step(tree)
    assert [float(each[0]) for each in vars(state).values()] == [3, 3, 1, 1]
    with pytest.raises(DonatedArrayError):
        old.sum()


def test_a_method_can_donate_by_name_or_position():
    class Scaler:
        factor = 3.0

        @numhlo.compile(donate=1, strict=True)
        def scale(self, x):
            return x * self.factor

    x = ones()
    assert float(Scaler().scale(x=x)[0]) == 3
    with pytest.raises(DonatedArrayError, match="as `x` to `scale`"):
        x.sum()


def test_an_unknown_name_is_an_error():
    with pytest.raises(ValueError, match="not a parameter"):
        numhlo.compile(lambda x: x, donate="y")


@pytest.mark.parametrize("donate", [True, False, None, [0.0]])
def test_what_is_no_name_or_position_is_an_error(donate):
    with pytest.raises(TypeError, match="names or positions"):
        numhlo.compile(lambda x, y: x, donate=donate)


@pytest.mark.parametrize(("donate", "taken"), [("args", 1), ("more", 2)])
def test_starred_parameters(donate, taken):
    arrays = ones(), ones(), ones()
    numhlo.compile(lambda x, *args, **more: x + args[0] + more["y"], donate=donate)(*arrays[:2], y=arrays[2])
    assert [index for index, array in enumerate(arrays) if "donated" in repr(array)] == [taken]


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_a_donating_call_inside_one_that_falls_back():
    add = numhlo.compile(lambda a, b: a + b, donate="a")
    outer = numhlo.compile(lambda a, b: time.time() and add(a, b), donate=("a", "b"))
    assert outer(a := ones(), b := ones()).tolist() == [2] * 500
    assert "to `<lambda>`" in repr(a) and "as `b`" in repr(b)
