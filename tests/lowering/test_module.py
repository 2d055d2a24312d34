import re
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
from numhlo.runtime.jaxlib_adapter import mlir, new_mlir_context

pytestmark = pytest.mark.engine("xla")


def iterate(matrix, x):
    for _ in range(50):
        x = np.tanh(matrix @ x)
    return x


def test_stablehlo_is_valid_portable_and_located():
    text = numhlo.compile(iterate).lower(np.eye(3), np.ones(3)).stablehlo
    with new_mlir_context():
        assert mlir.Module.parse(text).operation.verify()
    assert "stablehlo.dot_general" in text
    assert "stablehlo.while" in text
    assert f'"{__file__}":{iterate.__code__.co_firstlineno + 2}' in text
    assert not re.search("xla_cpu|custom_call|optimization_barrier", text)


def test_a_small_loop_is_one_kernel_with_no_matrix_product():
    text = numhlo.compile(iterate).lower(np.eye(3), np.ones(3)).optimized_hlo
    assert "xla_cpu_small_call" in text
    assert " dot(" not in text


def test_names_stay_text():
    def función(x):
        return {'"\n); import os': x + 1}

    función.__name__ = 'a "name"\\'
    assert "stablehlo.add" in assert_matches(función, (np.ones(2),)).lower(np.ones(2)).stablehlo


def test_lower_runs_nothing():
    x, seen = np.zeros(2), []
    g = numhlo.compile(lambda: seen.append(np.add(x, 1, out=x)))
    assert "add" in g.lower().optimized_hlo
    assert (x.tolist(), seen, g.cache_info()) == ([0, 0], [], (0, 0, 0))


def test_an_inner_loop_sees_the_outer_counter_of_its_own_trip():
    """XLA's optional region analysis for copies gets this wrong."""

    def f(x):
        for i in range(6):
            for j in range(i):
                if x[i] + x[j] < -8:
                    return
                x[j] += 1

    assert_matches(f, (np.zeros(6),))


def test_an_update_through_a_reshape_reads_the_old_elements():
    """XLA fuses these into a write in place that overtakes its own reads, unless it is kept from it."""

    def f(m, flat, square):
        m[:, 3] = m.reshape(-1)[1::3][:4] * 3
        flat.reshape(4, 4)[1:, 1] = flat[1:10:4] + 1
        square.reshape(-1)[4::4] = square[:3, 0] * 2
        for _ in range(3):
            flat.reshape(4, 4)[1:, 2] = flat[2:11:4] - 1

    args = np.arange(16, dtype=np.int16).reshape(4, 4), np.arange(16.0), np.arange(1, 17, dtype=np.int32).reshape(4, 4)
    on_device = numhlo.to_device(args)
    assert_matches(f, args)(*on_device)
    f(*args)
    assert_close(args, numhlo.to_numpy(on_device))


def test_import_is_light_and_running_is_quiet(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np, numhlo\n"
        "assert 'jaxlib' not in sys.modules\n"
        "assert numhlo.compile(lambda x: x / 3, strict=True)(np.ones(2)).dtype == np.float64\n"
        "import jax.numpy\n"
        "assert jax.numpy.ones(2).dtype == np.float32\n"
    )
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")
