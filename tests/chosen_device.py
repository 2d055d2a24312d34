"""The devices that `--device` can name."""

import functools
import os

import pytest

import numhlo
from numhlo.runtime import devices


@functools.cache
def stand_in():
    """A CPU that runs ahead of Python, and gets a GPU's calling convention and passes."""
    from numhlo.runtime.jaxlib_adapter import make_cpu_client

    return devices.Device("gpu", make_cpu_client(asynchronous=True).local_devices()[0], "cpu", "stand-in:0")


def choose(name):
    try:
        if name == "stand-in":
            numhlo.set_default_device(stand_in())
        elif name == "mesh":
            numhlo.set_default_device(numhlo.sharding.Mesh("cpu", data=4))
        elif os.path.isfile(name):
            numhlo.set_default_device(devices.load_plugin(name)[0])
        else:
            numhlo.set_default_device(name)
            os.environ[devices.VARIABLE] = name  # for the processes that tests start
    except (ValueError, numhlo.NumhloError) as error:
        raise pytest.UsageError(f"--device: {error}") from None
