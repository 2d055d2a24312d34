import numpy as np

import numhlo

FUNCTIONS = (
    *(np.sqrt, np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh),
    *(np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh),
)


def apply_all(z):
    return [function(z) for function in FUNCTIONS]


def test_each_part_matches_numpy_at_infinity_and_nan():
    parts = [0.0, -0.0, 1.25, -3.5, np.inf, -np.inf, np.nan]
    z = np.array([complex(real, imag) for real in parts for imag in parts])
    z = z[~np.isfinite(z)]
    with np.errstate(all="ignore"):
        expected = apply_all(z)
    for function, want, got in zip(FUNCTIONS, expected, numhlo.compile(apply_all, strict=True)(z), strict=True):
        np.testing.assert_allclose(got.view(float), want.view(float), rtol=1e-12, err_msg=function.__name__)
