"""Derivatives at the ordinary points where a composition switches between formulas."""

import math

import numpy as np
from oracle import assert_close
from scipy import special

import numhlo


def test_first_and_second_derivatives_at_zero():
    def terms(x):
        smooth = np.logaddexp(0, x[0]) + np.sinc(x[1]) + np.i0(x[2]) + special.log_expit(x[3]) + special.expit(x[4])
        return smooth + special.logsumexp([0, x[5]]) + np.log2(1 + x[6]) + math.gamma(1 + x[7])

    slopes, curvatures = numhlo.grad(terms), numhlo.grad(lambda x: numhlo.grad(terms)(x).sum())
    gamma, log = np.euler_gamma, math.log(2)
    assert_close(np.array([0.5, 0, 0, 0.5, 0.25, 0.5, 1 / log, -gamma]), slopes(np.zeros(8)))
    wanted = [0.25, -(np.pi**2) / 3, 0.5, -0.25, 0, 0.25, -1 / log, gamma**2 + np.pi**2 / 6]
    assert_close(np.array(wanted), curvatures(np.zeros(8)))


def test_skipped_nan_does_not_reach_a_gradient():
    def statistics(x):
        return np.nanmean(x) + np.nanvar(x) + np.nanmax(x) + np.nansum(x)

    assert_close(np.array([0.5, 0, 3.5]), numhlo.grad(statistics)(np.array([1, np.nan, 3])))
