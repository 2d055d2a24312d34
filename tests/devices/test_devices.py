import json
import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from chosen_device import stand_in
from oracle import assert_matches

import numhlo
from numhlo.interop import arrays
from numhlo.runtime import devices, dlpack_capsules, failures
from numhlo.runtime.jaxlib_adapter import jax_bridge, plugins


@pytest.mark.parametrize(
    ("installed", "count", "named", "not_named"),
    [
        ([], None, [".[cuda]", "libcuda"], []),
        ([], 1, [".[cuda]"], ["driver"]),
        (["cuda"], None, ["libcuda"], ["pip"]),
        (["cuda"], 0, ["CUDA_VISIBLE_DEVICES"], ["pip"]),
    ],
)
def test_asking_for_a_gpu_says_what_is_missing(monkeypatch, installed, count, named, not_named):
    monkeypatch.setattr(devices, "_found", {})
    monkeypatch.setattr(plugins, "_installed_backends", lambda: installed)
    monkeypatch.setattr(plugins, "count_cuda_devices", lambda: count)
    with pytest.raises(numhlo.NumhloError, match="no GPU was found") as caught:
        numhlo.compile(np.sin, device="gpu")(np.ones(2))
    assert [word for word in named + not_named if word in str(caught.value)] == named


def test_devices_by_name(monkeypatch):
    cpu = devices.resolve_device("cpu")
    assert devices.resolve_device("cpu:0") is pickle.loads(pickle.dumps(cpu)) is cpu
    for name in ("cpu:99", "abacus", 0):
        with pytest.raises(ValueError, match="unknown device"):
            numhlo.set_default_device(name)
    monkeypatch.setattr(devices.Default, "device", None)
    monkeypatch.setenv("NUMHLO_DEVICE", "cpu:99")
    with pytest.raises(ValueError, match="cpu:99"):
        numhlo.to_device(np.ones(1))


def test_a_bad_plugin_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        devices.load_plugin(tmp_path / "absent.so")
    (tmp_path / "text.so").write_text("not a library")
    with pytest.raises(numhlo.NumhloError, match=r"text\.so.*did not start"):
        devices.load_plugin(tmp_path / "text.so")


def test_a_device_that_runs_ahead_of_python(capsys):
    def f(small, large, rng):
        for _ in range(20):
            large[1:] = np.tanh(large[:-1] @ large) + rng.random()
        small += large[0, :3]
        print(round(float(small[0]), 6))
        return large * 2, small.sum()

    def arguments():
        return np.ones(3), np.eye(200), np.random.default_rng(0)

    assert_matches(f, arguments, arguments, device=stand_in())
    assert len(set(capsys.readouterr().out.split())) == 1
    host = np.ones((300, 300))
    result = numhlo.compile(lambda a, b: a @ a @ a @ b)(numhlo.to_device(host, stand_in()), host)
    host[...] = 0  # the program may not have begun
    assert (np.asarray(numhlo.wait(result)) == 300**3).all()


class Foreign:
    """Another library's array, which says that it is in memory of some kind."""

    def __init__(self, array, kind, index=0):
        self.array, self.dtype, self.place = array, array.dtype, (kind, index)

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_memory_of_a_gpu_is_not_shared_with_other_libraries(monkeypatch):
    gpu, x, cuda, pinned, metal = stand_in(), np.arange(4.0), 2, 3, 8
    lent = gpu.put(x)
    monkeypatch.setattr(dlpack_capsules, "_ALIGNMENT", x.itemsize)  # so that the vector that is adopted is all of `x`
    monkeypatch.setattr(arrays, "devices_of", lambda platform: [gpu])
    monkeypatch.setattr(arrays, "resolve_device", lambda name: devices.resolve_device("cpu"))
    monkeypatch.setattr(jax_bridge, "adopt_buffer", lambda source, device: lent)
    ours = numhlo.interop.from_dlpack(Foreign(x, cuda, gpu.handle.local_hardware_id))
    addresses = {lent.unsafe_buffer_pointer(), ours.storage.live_buffer().unsafe_buffer_pointer()}
    assert ours.device is gpu and ours.tolist() == x.tolist() and len(addresses) == 2
    assert arrays._Lent(ours).array.storage is not ours.storage
    assert numhlo.interop.from_dlpack(Foreign(x, pinned)).device.platform == "cpu"
    for place, words in [((cuda, 5), "GPU 5"), ((metal, 0), "cannot use")]:
        with pytest.raises(BufferError, match=words):
            numhlo.interop.from_dlpack(Foreign(x, *place))


def test_out_of_memory_gives_the_sizes_and_keeps_the_arrays():
    def f(x, count):
        count += 1
        return x[:, None] * x

    x, count = numhlo.to_device((np.ones(5_000_000), np.zeros(2)), "cpu")
    with pytest.raises(MemoryError, match=r"allocate [\d.]+ TiB.*38.15 MiB for arguments"):
        numhlo.compile(f, strict=True)(x, count)
    assert count.tolist() == [0, 0]


def test_a_gpu_reports_exhaustion_in_its_own_words():
    class Gpu:
        def memory_stats(self):
            return {"bytes_limit": 60 << 30, "bytes_in_use": 59 << 30}

    for amount, words in (("2147483648 bytes", "2 GiB"), ("2.00GiB", "2.00GiB")):
        error = RuntimeError(f"RESOURCE_EXHAUSTED: Out of memory while trying to allocate {amount}.")
        explained = failures.explain(error, Gpu())
        assert isinstance(explained, MemoryError)
        assert f"{words}. Of the device's 60 GiB, 59 GiB are in use" in str(explained)
    other = RuntimeError("INTERNAL: something else")
    assert failures.explain(other) is other


USE_NUMHLO = """
import numhlo
from numhlo import sharding
def f(x):
    return np.linalg.solve(np.eye(4) * 2, numhlo.host_call(np.sin, x, x))
for x in np.ones(4), sharding.shard(np.ones(4), sharding.Mesh("cpu", data=4), "data"):
    assert numhlo.compile(f, strict=True)(x).dtype == np.float64
"""
SET_UP_JAX = """
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true"
import jax
jax.config.update("jax_num_cpu_devices", 3)  # an error once jax has started
jax.devices("cpu")
"""
OBSERVE_JAX = """
import jax.numpy as jnp
from jax._src import xla_bridge
x = jax.jit(lambda x: jnp.linalg.solve(jnp.eye(2), jax.pure_callback(np.sin, x, x)) / 3)(np.ones(2))
print(json.dumps({
    "result": [str(x.dtype), x.tolist(), type(x).__name__, repr(x.sharding)],
    "devices": [repr(jax.devices("cpu")), sorted(xla_bridge._backend_factories), jax.process_count()],
    "settings": {name: repr(value) for name, value in jax.config.values.items()},
    "environment": dict(os.environ),
}))
"""


def test_jax_sees_no_difference(tmp_path):
    def observe(*parts):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent("".join(["import json, os\nimport numpy as np\n", *parts, OBSERVE_JAX])))
        variables = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
        done = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True, timeout=200)
        assert not done.returncode, done.stderr
        return json.loads(done.stdout), done.stderr

    alone = observe(SET_UP_JAX)
    assert observe(USE_NUMHLO, SET_UP_JAX) == alone
    assert observe(SET_UP_JAX, USE_NUMHLO) == alone
