"""What crosses into or out of numhlo stays current, and leaves the rest of the process as it was."""

import faulthandler
import signal
import types

import jax
import numpy as np
import pytest

import numhlo
from numhlo import interop, nn

LARGE = 100_000
SCALE = 2.0


@pytest.mark.parametrize("size", [3, LARGE])
@pytest.mark.parametrize("place", [np.asarray, numhlo.to_device])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1:], lambda x: x.reshape(1, -1).T])
def test_a_result_that_was_locked_can_be_unlocked(size, place, view):
    x = place(np.ones(size))
    for result in (view(numhlo.compile(lambda x: x + 1)(x)), numhlo.compile(lambda x: view(x + 1))(x)):
        result.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            result[...] = 0
        result.flags.writeable = True
        result += 1
        assert (np.asarray(result) == 3).all()


def test_a_view_of_an_array_can_be_unlocked_only_after_the_whole():
    result = numhlo.to_device(np.ones(3))
    result.setflags(write=False)
    view = result[1:]
    with pytest.raises(ValueError, match="cannot be made writeable"):
        view.setflags(write=True)
    result.setflags(write=True)
    view.setflags(write=True)
    view[0] = 7
    assert result[1] == 7
    with pytest.raises(ValueError, match="cannot be made writeable"):
        np.broadcast_to(result, (2, 3)).setflags(write=True)


@pytest.mark.parametrize("size", [3, LARGE])
def test_a_view_in_another_dtype_follows_writes(size):
    def scenario(z):
        views, seen = (z.real, np.imag(z[1:]), z.view(np.float64), z.real.view(np.int64)[::2]), []
        for write in (add_one, numhlo.compile(add_one), lambda z: z.__setitem__(1, 5j), numhlo.compile(add_one)):
            write(z)
            seen += [np.array(view) for view in views] + [np.array(views[0] * 2)]
        return seen

    def add_one(z):
        z += 1 + 2j

    z = np.arange(size) * (1 - 1j)
    for got, want in zip(scenario(numhlo.to_device(z)), scenario(z), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_view_in_another_dtype_stays_locked_and_is_donated_with_its_array():
    z = numhlo.to_device(np.ones(3, complex))
    real = z.real
    with pytest.raises(ValueError, match="cannot be made writeable"):
        real.setflags(write=True)
    numhlo.compile(lambda z: -z, donate=0)(z)
    with pytest.raises(numhlo.DonatedArrayError):
        real + 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
@pytest.mark.parametrize("function", [lambda a: a @ a, lambda a: numhlo.host_call(np.sort, a, a)])
def test_a_call_keeps_signal_handlers_that_c_installed(tmp_path, number, function):
    earlier = signal.signal(number, signal.default_int_handler)
    with open(tmp_path / "log", "w") as log:
        faulthandler.register(number, log)
        try:
            numhlo.compile(function, strict=True)(np.ones((600, 600)))
            signal.raise_signal(number)
        except KeyboardInterrupt:
            pass
        finally:
            faulthandler.unregister(number)
            signal.signal(number, earlier)
    assert "most recent call first" in (tmp_path / "log").read_text()


def scaled(x):
    return x * SCALE


class Shifted:
    def __init__(self):
        self.by, self.calls = jax.numpy.ones(2), 0

    def apply(self, x):
        return x + self.by


def test_a_spliced_function_sees_what_it_captures_now(monkeypatch):
    table, settings, shifted, power = np.ones(2, "f"), types.SimpleNamespace(gains={"a": [1.0]}), Shifted(), 1

    def f(x):
        return shifted.apply(jax.nn.relu(scaled(x)) * table * settings.gains["a"][0]) ** power

    spliced, x = interop.splice_jax(f), np.float32([1, 2])
    outer = numhlo.compile(lambda x: spliced(x) + 1, strict=True)
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: table.fill(2),
        lambda: settings.gains["a"].insert(0, 4.0),
        lambda: setattr(shifted, "by", jax.numpy.zeros(2)),
    ):
        change()
        assert spliced(x).tolist() == f(x).tolist() == (outer(x) - 1).tolist()
    power, shifted.calls = 2, 1
    assert spliced(x).tolist() == f(x).tolist()
    compilations, shifted.calls = spliced.cache_info().compilations, 2
    assert spliced(x).tolist() == f(x).tolist() and spliced.cache_info().compilations == compilations


def test_a_loaded_function_refuses_a_function_with_other_arrays_as_defaults(tmp_path):
    first, second = [lambda x, w=w: x * w for w in np.eye(2)]
    numhlo.export(lambda f, x: f(x), tmp_path / "file", first, np.ones(2))
    loaded = numhlo.load(tmp_path / "file")
    assert loaded(first, np.ones(2)).tolist() == [1, 0]
    with pytest.raises(numhlo.TraceError, match="other defaults"):
        loaded(second, np.ones(2))


def test_a_derivative_in_jax_never_goes_past_a_custom_rule():
    derivative = interop.jax_function(nn.sigmoid)
    for want in (1 / 4, 0, -1 / 8, 0):  # its body has a kink at zero, which only its rule hides
        derivative = jax.grad(derivative)
        assert derivative(np.float32(0)) == pytest.approx(want)
    with pytest.raises(numhlo.TraceError, match="up to order 4"):
        jax.grad(derivative)(np.float32(0))
