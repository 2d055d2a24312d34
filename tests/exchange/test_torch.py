import numpy as np
import pytest

import numhlo
from numhlo import interop

torch = pytest.importorskip("torch")


def layer(p, x, *, shift):
    y = np.tanh(p["w"] @ x + shift)
    y[1:] += p["tied"][0, :2] * y[:-1]
    return {"y": y, "again": y, "total": y.sum(), "best": y.argmax(), "x": x, "name": "a"}


def tensors(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=dtype, generator=generator, requires_grad=True) for shape in shapes]


def test_gradients_match_finite_differences():
    f = interop.torch_function(layer)

    def flat(w, x, shift):
        result = f({"w": w, "tied": w}, x, shift=shift)
        assert result["name"] == "a" and result["best"].dtype == torch.int64
        return result["y"] + 2 * result["again"], result["total"], result["x"] * 1

    assert torch.autograd.gradcheck(flat, tensors((3, 4), (4,), ()))
    assert "Numhlo" in type(flat(*tensors((3, 4), (4,), ()))[1].grad_fn).__name__


def test_complex_gradients_and_calls_without_any():
    f = interop.torch_function(lambda z: z * z * (1 + 2j))
    (z,) = tensors((2,), dtype=torch.complex128)
    assert torch.autograd.gradcheck(f.apply, [z])
    with torch.no_grad():
        assert torch.allclose(f(z), z * z * (1 + 2j)) and f(z).grad_fn is None


def test_writes_are_never_lost():
    def write(x):
        x[0] = 1

    def store(d):
        d["new"] = d["x"]

    with pytest.raises(ValueError, match="read-only"):
        interop.torch_function(write)(torch.zeros(3))
    with pytest.raises(numhlo.NumhloError, match="changes an argument"):
        interop.torch_function(store)({"x": torch.zeros(3)})


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_tensors_cross_without_a_copy_and_survive_writes(dtype):
    theirs = torch.ones(8, 8, dtype=dtype)
    ours = interop.from_dlpack(theirs)
    assert np.asarray(ours).ctypes.data == theirs.data_ptr()
    ours += 1
    back = interop.to_torch(ours)
    assert np.asarray(ours).ctypes.data == back.data_ptr() == torch.from_dlpack(ours).data_ptr()
    result = numhlo.compile(lambda x: x + x, donate=0)(ours)
    assert (theirs[0, 0], back[0, 0], float(result[0, 0])) == (1, 2, 4)
    assert interop.from_dlpack(theirs.T[1:]).shape == (7, 8)
