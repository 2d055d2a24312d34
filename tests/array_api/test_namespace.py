"""`numhlo.array_api`, outside and inside `compile`. The standard's own suite covers it function by function."""

import subprocess
import sys
import traceback

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
import numhlo.array_api as xp
from numhlo import Array, to_numpy, trees


def creation(x):
    made = xp.zeros((2, 3), dtype=x.dtype, device=x.device)
    made[0, :] = x[1, :]
    return (
        made,
        xp.arange(4, dtype=xp.int8),
        xp.arange(1.0, 2.0, 0.25),
        xp.asarray([[1, 2]], dtype=xp.float32),
        xp.asarray(x, copy=True),
        xp.asarray(xp.sum(x)),
        xp.eye(2, 3, k=1),
        xp.full((2,), True),
        xp.full_like(x, 3, dtype=xp.uint8),
        xp.ones(2) + xp.ones_like(x[:, 0]) + xp.linspace(0, 1, 2, endpoint=False),
        xp.from_dlpack(x, copy=True).to_device(x.device),
    )


def dtypes(x):
    info = xp.__array_namespace_info__()
    narrow = xp.astype(x, info.default_dtypes()["indexing"])
    facts = xp.isdtype(x.dtype, "real floating"), xp.can_cast(x, xp.float64), xp.iinfo(narrow).max
    return x * xp.finfo(x).eps, narrow, facts, xp.result_type(x, xp.int8), list(info.dtypes(kind="complex floating"))


def adapted(x):
    return (
        xp.sort(x, descending=True),
        xp.argsort(x, axis=0, descending=True),
        xp.clip(x, min=xp.asarray(1.5)),
        xp.count_nonzero(x),
        xp.reshape(x, (-1,)),
        xp.meshgrid(x[0, :], x[:, 0]),
    )


def extensions(x):
    square = x @ x.mT
    return (
        xp.linalg.eig(square).eigenvalues,
        xp.linalg.pinv(x),
        xp.linalg.solve(square, x),
        xp.fft.irfftn(xp.fft.rfftn(x), s=(2, 3)),
        xp.fft.fftfreq(4, dtype=xp.float32),
    )


def sample():
    return xp.asarray([[2, 0, 2], [2, 3, 1]], dtype=xp.float32)


@pytest.mark.parametrize("function", [creation, dtypes, adapted, extensions])
def test_compiled_code_does_what_eager_code_does(function):
    want, got = function(sample()), numhlo.compile(function, strict=True)(sample())
    assert not any(isinstance(leaf, (np.ndarray, np.generic)) for _, leaf in trees.leaves((want, got)))
    assert_close(to_numpy(want), to_numpy(got))


def test_where_the_standard_differs_from_numpy():
    descending, order, clipped, count, *_ = adapted(sample())
    assert descending.tolist() == [[2, 2, 0], [3, 2, 1]] and order.tolist() == [[0, 1, 0], [1, 0, 1]]
    assert clipped.dtype == xp.float32 and int(count) == 5
    assert extensions(sample())[0].dtype == xp.complex64 and type(xp.finfo(xp.float32).eps) is float


def test_the_namespace_of_an_argument_is_that_of_the_plain_function():
    def softmax(x):
        own = x.__array_namespace__()
        weights = own.exp(x - own.max(x)) * own.ones(x.shape, dtype=x.dtype, device=x.device)
        return weights / own.sum(weights), own is xp, own.sum(x).__array_namespace__() is own

    compiled = assert_matches(softmax, (np.arange(3.0),))
    assert_close(to_numpy(softmax(sample())), to_numpy(compiled(sample())))
    with pytest.raises(ValueError, match="not supported"):
        sample().__array_namespace__(api_version="1999.01")


def test_gradients_pass_through_it():
    gradient = numhlo.grad(lambda x: xp.sum(xp.clip(x, max=2.5) * xp.full(3, 2.0)))(sample())
    assert gradient.tolist() == [[2, 2, 2], [2, 0, 2]]


def test_copies_are_made_as_asked():
    x, source = sample(), np.ones(2)
    assert xp.asarray(x) is x and xp.from_dlpack(x) is x and xp.astype(x, x.dtype, copy=False) is x
    copies = xp.asarray(x, copy=True), xp.asarray(source), xp.from_dlpack(source)
    x += 1
    source += 1
    assert [float(xp.max(each)) for each in copies] == [3, 1, 1] and all(type(each) is Array for each in copies)
    with pytest.raises(ValueError, match="avoid a copy"):
        xp.asarray(x, dtype=xp.int8, copy=False)
    with pytest.raises(BufferError):
        xp.from_dlpack(source, copy=False)


def test_an_error_in_compiled_code_is_at_the_users_line():
    def flatten(x):
        return xp.reshape(x, (5,))

    with pytest.raises(ValueError) as caught:
        numhlo.compile(flatten, strict=True)(sample())
    assert traceback.extract_tb(caught.tb)[-1].line == "return xp.reshape(x, (5,))"


def test_importing_it_does_not_load_xla():
    subprocess.run(
        [sys.executable, "-c", "import sys, numhlo.array_api; assert 'jaxlib' not in sys.modules"], check=True
    )
