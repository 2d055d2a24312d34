"""Interpolation, distances, transforms and filters, and calls that run as one step."""

import numpy as np
import pytest
from scipy import fft, interpolate, ndimage, signal, special, stats
from scipy.spatial import distance
from scipy_checks import assert_gradient, assert_same, assert_same_error

import numhlo

RNG = np.random.default_rng(0)
KNOTS, AT = np.array([0, 0.5, 1.25, 2, 3, 4.5]), np.array([0, 0.1, 0.5, 0.875, 2.9, 4.5])
PLACES = np.array([[0, 0.3, 2.5, 5, -0.2, 1.5], [0, 3.2, 1.5, 5, 1, 5.1]])
LOW_PASS, SECTIONS = signal.butter(2, 0.3), signal.butter(4, 0.3, output="sos")

TOOLS = {
    **{
        f"interp1d {kind}": lambda y, kind=kind: interpolate.interp1d(KNOTS, y, kind)(AT)
        for kind in ("linear", "cubic", "nearest", "previous", "next")
    },
    "interp1d filled": lambda y: interpolate.interp1d(KNOTS, y, axis=0, bounds_error=False, fill_value=(1, 2))(
        2 * AT - 1
    ),
    "interp1d beyond": lambda y: interpolate.interp1d(KNOTS[::-1], y[0], fill_value="extrapolate")(5.5),
    "spline": lambda y: interpolate.CubicSpline(KNOTS, y)(2 * AT - 1),
    "natural spline": lambda y: interpolate.CubicSpline(KNOTS, y, 1, "natural")(AT, 1),
    "spline with given ends": lambda y: interpolate.CubicSpline(KNOTS, y[0], bc_type=((1, 2.0), (2, -1.0)))(AT),
    "grid": lambda y: interpolate.RegularGridInterpolator((KNOTS, KNOTS), y, "linear", False, None)(PLACES.T),
    "nearest grid": lambda y: interpolate.RegularGridInterpolator((KNOTS, KNOTS), y, "nearest")((AT, AT[::-1])),
    "map_coordinates": lambda y: ndimage.map_coordinates(y, PLACES, order=1),
    "nearest coordinates": lambda y: ndimage.map_coordinates(y, PLACES, order=0, mode="nearest"),
    **{
        f"cdist {metric}": lambda y, metric=metric: distance.cdist(y[:4], y[3:], metric)
        for metric in ("euclidean", "sqeuclidean", "cityblock", "cosine")
    },
    "pdist": lambda y: distance.pdist(y, "minkowski", p=3),
    "squareform": lambda y: distance.squareform(distance.pdist(y)),
    "a designed filter": lambda y: signal.sosfilt(signal.butter(2, 0.2, output="sos"), y),
    "dct": lambda y: fft.dct(y) + fft.dct(y, 3, axis=0) + fft.dct(y, norm="ortho"),
    "idct": lambda y: fft.idct(y) + fft.idct(y, 3, norm="ortho") + fft.idct(y, norm="forward"),
    "filtfilt": lambda y: signal.filtfilt(*LOW_PASS, y.ravel()) + signal.filtfilt(*LOW_PASS, y.ravel(), padtype="even"),
    "sosfilt": lambda y: signal.sosfilt(SECTIONS, y, axis=0) + signal.sosfilt(SECTIONS, y, zi=np.ones((2, 6, 2)))[0],
}


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_and_its_gradient(name):
    y, tool = np.random.default_rng(1).random((6, 6)), TOOLS[name]
    assert_same(tool, y, atol=1e-13)
    assert_gradient(lambda y: np.sum(np.sin(tool(y))), y)


@pytest.mark.parametrize("cls", [interpolate.interp1d, interpolate.CubicSpline, interpolate.PchipInterpolator])
def test_an_interpolator_that_was_made_outside(cls):
    curve = cls(KNOTS, np.sin(KNOTS))
    assert_same(lambda x: curve(x), AT, atol=1e-15)
    assert_gradient(lambda x: curve(x).sum(), [0.3, 2.2])


def test_a_point_outside_raises():
    assert_same_error(lambda x: interpolate.interp1d(KNOTS, KNOTS)(x), AT + 1)
    assert_same_error(lambda x: interpolate.RegularGridInterpolator((KNOTS,), KNOTS)(x), AT + 1)


def test_another_pure_function_is_one_step():
    def smooth(x):
        total = np.zeros_like(x)
        for _ in range(20):
            total += ndimage.median_filter(x + total / 9, size=3) + special.ellipk(x / 2) + stats.skew(x)
        return total

    compiled = assert_same(smooth, RNG.random(9))
    np.testing.assert_allclose(compiled(other := RNG.random(9)), smooth(other))
    assert compiled.cache_info().compilations == 1


def test_a_step_blocks_only_a_derivative_that_reaches_it():
    data = RNG.random(9)
    assert_gradient(lambda p: np.sum(p * ndimage.median_filter(data, 3)), np.ones(9))
    with pytest.raises(numhlo.NumhloError, match=r"(?s)ndimage\.median_filter.*(stop_gradient|custom_vjp)"):
        numhlo.grad(lambda x: ndimage.median_filter(x, 3).sum())(data)


@pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
def test_a_step_whose_shape_depends_on_the_data_stays_right():
    compiled = numhlo.compile(lambda x: signal.argrelmax(x)[0] * 2)
    for x in RNG.random((4, 12)):
        np.testing.assert_array_equal(compiled(x), signal.argrelmax(x)[0] * 2)


def test_a_missing_sample_spoils_only_its_own_intervals():
    assert_same(lambda y: interpolate.interp1d(KNOTS, y)(KNOTS), np.array([1, np.nan, 3, 4, -np.inf, 6]))
