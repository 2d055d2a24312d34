import pytest

from numhlo.runtime import devices
from numhlo.runtime.jaxlib_adapter import plugins


def test_a_gpu_that_fails_to_start_is_not_passed_over_in_silence(monkeypatch):
    monkeypatch.delenv(devices.VARIABLE, raising=False)
    monkeypatch.setattr(devices, "devices", lambda: devices.devices_of("cpu"))
    monkeypatch.setattr(devices.Default, "device", None)
    monkeypatch.setattr(devices, "_may_have_gpus", lambda: True)
    monkeypatch.setattr(plugins, "_problems", ["the driver is too old"])
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert devices.resolve_device(None).platform == "cpu"
