import numpy as np
import pytest
from chosen_device import stand_in

import numhlo
from numhlo.native import costs
from numhlo.program import program
from numhlo.runtime import devices
from numhlo.runtime.jaxlib_adapter import plugins


def test_a_gpu_that_fails_to_start_is_not_passed_over_in_silence(monkeypatch):
    monkeypatch.delenv(devices.VARIABLE, raising=False)
    monkeypatch.setattr(devices, "devices", lambda: devices.devices_of("cpu"))
    monkeypatch.setattr(devices.Default, "device", None)
    monkeypatch.setattr(devices, "may_have_gpus", lambda: True)
    monkeypatch.setattr(devices.Default, "found", None)
    monkeypatch.setattr(plugins, "_problems", ["the driver is too old"])
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert devices.resolve_device(None).platform == "cpu"


def product_then_search(a):
    x = (np.tanh(a @ a) @ a).sum()
    while x < 1e9:
        x += 1
    return x


def scalar_loop(x):
    for i in range(1, len(x)):
        x[i] += np.sin(x[i - 1])


@pytest.mark.parametrize(
    ("function", "shape", "is_sent"),
    [
        (scalar_loop, (100_000,), False),
        (product_then_search, (2000, 2000), False),
        (lambda a: a @ a, (8, 8), False),
        (lambda a: a + 1, (2000, 2000), False),
        (lambda a: np.tanh(a @ a) @ a, (2000, 2000), True),
    ],
)
def test_only_large_work_on_whole_ndarrays_goes_to_a_gpu_unasked(monkeypatch, function, shape, is_sent):
    monkeypatch.delenv(devices.VARIABLE, raising=False)
    monkeypatch.setattr(devices.Default, "device", None)
    monkeypatch.setattr(devices.Default, "found", stand_in())
    monkeypatch.setattr(program, "may_have_gpus", lambda: True)
    monkeypatch.setattr(costs, "cores", lambda: 8)
    lowered = numhlo.compile(function, strict=True).lower(np.zeros(shape))
    assert (lowered._program.device is stand_in()) == is_sent
