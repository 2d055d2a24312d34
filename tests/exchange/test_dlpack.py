"""DLPack off the CPU: on the stand-in device always, and with each library's memory where there is a real GPU."""

import gc
import pickle

import jax
import ml_dtypes
import numpy as np
import pytest
from chosen_device import stand_in

import numhlo
from numhlo import interop
from numhlo.arrays import dlpack
from numhlo.interop import arrays
from numhlo.runtime import devices

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.swapaxes(0, 2),
    "misaligned": lambda x: x.reshape(-1)[1:],
    "gaps": lambda x: x[:, 1:, ::2],
    "one element": lambda x: x[1, 1, 1:2].reshape(()),
    "empty": lambda x: x[:, :0],
}


def block(dtype=np.float32):
    return (np.arange(30).reshape(2, 3, 5) % 7).astype(dtype)


def assert_same(want, got):
    np.testing.assert_array_equal(np.asarray(got), want, strict=True)


class OnGpu:
    """Host memory that says it is a GPU's, and knows only the protocol from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return dlpack.CUDA, stand_in().handle.local_hardware_id

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class OnNewerGpu(OnGpu):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.fixture
def as_the_gpu(monkeypatch):
    monkeypatch.setattr(arrays, "devices_of", lambda platform: [stand_in()])
    monkeypatch.setattr(arrays, "resolve_device", lambda name: stand_in())


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda x: x[::-1, :, ::-2]], ids=[*VIEWS, "reversed"])
@pytest.mark.parametrize(("kind", "dtype"), [(OnGpu, bool), (OnGpu, np.float64), (OnNewerGpu, np.complex64)])
def test_any_view_is_adopted_in_its_order(as_the_gpu, view, kind, dtype):
    theirs = block(dtype)
    ours = interop.from_dlpack(kind(view(theirs)))
    theirs[...] = 0
    assert ours.device is stand_in() and ours.flags.writeable and ours.flags.c_contiguous
    assert_same(view(block(dtype)), ours)


def test_bfloat16_is_adopted(as_the_gpu):
    x = block(ml_dtypes.bfloat16)
    assert_same(x, interop.from_dlpack(OnNewerGpu(numhlo.to_device(x, "cpu"))))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_on_the_host_crosses_both_ways(view):
    assert_same(view(block()), interop.from_dlpack(view(block())))
    assert_same(view(block()), jax.numpy.from_dlpack(view(numhlo.to_device(block(), "cpu"))))


@pytest.mark.parametrize(("place", "dtype"), [(stand_in, np.float32), (lambda: "cpu", ml_dtypes.bfloat16)])
def test_a_consumer_may_name_the_device(place, dtype, monkeypatch):
    monkeypatch.setattr("jax._src.xla_bridge.get_backend", None)
    x = numhlo.to_device(block(dtype), place())
    for copy in (None, True, False):
        assert "dltensor" in repr(x.__dlpack__(dl_device=x.__dlpack_device__(), max_version=(1, 0), copy=copy))
    with pytest.raises(BufferError, match="only there or to the host"):
        x.__dlpack__(dl_device=(dlpack.CUDA, 7))


def test_a_program_takes_a_copy_of_a_buffer_that_is_lent():
    x, y = numhlo.to_device((block(), block()), stand_in())
    x.__dlpack__(copy=False)
    lent, other = x.storage.buffer, y.storage.buffer
    given = dlpack.sparing_lent(list, stand_in(), {0, 2})([lent, lent, other])
    assert given[0] is not lent and given[1] is lent and given[2] is other
    assert_same(block(), given[0])


def test_unpickling_opens_no_gpu_that_was_ruled_out(monkeypatch):
    monkeypatch.setattr(devices, "open_gpus", None)
    monkeypatch.delitem(devices._found, "gpu", raising=False)
    monkeypatch.setattr(devices.Default, "device", None)
    assert pickle.loads(pickle.dumps(numhlo.to_device(block(), "cpu"))).device.platform == "cpu"
    monkeypatch.setenv(devices.VARIABLE, "cpu")
    assert pickle.loads(pickle.dumps(numhlo.to_device(block(), stand_in()))).device.platform == "cpu"


@pytest.fixture(params=["torch", "cupy", "jax"])
def library(request):
    """How a library puts an ndarray on the default GPU, takes a DLPack array, and gives an ndarray."""
    device = devices.resolve_device(None)
    if device.mesh is not None or device.backend not in ("cuda", "rocm"):
        pytest.skip("needs a GPU")
    module, index = pytest.importorskip(request.param), device.handle.local_hardware_id
    if request.param == "torch":
        if not module.cuda.is_available():
            pytest.skip("needs a PyTorch that can use the GPU")
        return lambda x: module.tensor(x, device=f"cuda:{index}"), module.from_dlpack, lambda x: x.cpu().numpy()
    if request.param == "cupy":
        module.cuda.Device(index).use()
        return module.asarray, module.from_dlpack, module.asnumpy
    return lambda x: jax.device_put(x, jax.devices("gpu")[index]), jax.numpy.from_dlpack, np.asarray


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.complex64])
def test_views_cross_to_and_from_a_real_gpu(library, view, dtype):
    put, take, fetch = library
    want = view(block(dtype))
    ours = interop.from_dlpack(view(put(block(dtype))))
    gc.collect()
    assert ours.device.platform == "gpu"
    assert_same(want + want, ours + ours)
    assert_same(want, fetch(take(view(numhlo.to_device(block(dtype))))))


def test_a_real_gpu_waits_for_the_work_of_the_other_side(library):
    put, take, fetch = library
    theirs = put(np.ones(1 << 24, np.float32))
    for _ in range(50):
        theirs = theirs + 1
    ours = interop.from_dlpack(theirs)
    for _ in range(50):
        ours += 1
    assert (fetch(take(ours)) == 101).all()


class Shared:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None, **options):
        return self.array.__dlpack__(stream=stream, dl_device=self.__dlpack_device__(), copy=False)


def test_a_write_on_a_real_gpu_spares_what_was_shared(library):
    _, take, fetch = library
    x, y = numhlo.to_device((block(), block()))
    shared = take(Shared(x)), take(Shared(y))
    x += 1
    assert_same(block() + 1, x)
    assert_same(-block(), numhlo.compile(lambda y: -y, donate=0)(y))
    for each in shared:
        assert_same(block(), fetch(each))
    assert_same(block() + 1, np.from_dlpack(x, device="cpu"))
