"""Functions that write to a part of a matrix, and leave its second row alone if `k` is zero."""

import numpy as np


def rows_in_a_loop(x, k):
    for i in range(k, len(x), 2):
        x[i] = np.sqrt(x[i - 2] + 9)


def even_rows(x, k):
    x[::2] += 1


def masked(x, k):
    x[np.arange(len(x)) % 2 == k] = 7


def scattered(x, k):
    np.add.at(x, np.array([0, 2, 2]) + k, 1)


def run_time_length(x, k):
    x[: k + 1] = 3


def untaken_branch(x, k):
    x[0] = 1
    if x[0, 0] == k:
        x[1] = 5


def after_an_error(x, k):
    x[k] = 4
    x[2, k + len(x[0])] = 1
    x[1, 0], x[1, 1] = 5, 6
    x[1] = 5


PARTIAL_WRITERS = [rows_in_a_loop, even_rows, masked, scattered, run_time_length, untaken_branch, after_an_error]
