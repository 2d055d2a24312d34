"""Compiled functions over the disk cache: what hits, what must miss, and what a new process needs."""

import numpy as np
import pytest
from processes import output_of, run_script, start_script

import numhlo
from numhlo import passes
from numhlo.ir import Builder, Type, ops
from numhlo.ir.fingerprint import fingerprint
from numhlo.runtime import disk_cache, jaxlib_adapter, toolchain

pytestmark = pytest.mark.engine("xla")


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """`compiles(function, *args, **options)`: whether a call of a newly compiled function needs XLA's compiler."""
    monkeypatch.setenv("NUMHLO_CACHE", str(tmp_path / "cache"))
    built, build = [], jaxlib_adapter.compile_module
    monkeypatch.setattr(jaxlib_adapter, "compile_module", lambda *args: built.append(1) or build(*args))

    def call(function, *args, **options):
        built.clear()
        np.testing.assert_allclose(numhlo.compile(function, strict=True, **options)(*args), function(*args))
        return bool(built)

    return call


def scaled(x, n):
    return x * n / 3


def test_whatever_changes_the_program_is_a_miss(compiles, monkeypatch):
    x = np.arange(3.0)
    assert compiles(scaled, x, 2)
    assert not compiles(scaled, x + 1, 2)
    assert compiles(scaled, x, 5)
    assert compiles(scaled, x[:2], 2)
    assert compiles(scaled, x, 2, fast_math=True)
    with passes.disabled("all"):
        assert compiles(scaled, x, 2)
    for name in ("_own_code", "_processor"):
        with monkeypatch.context() as patch:
            patch.setattr(toolchain, name, lambda: "another")
            assert compiles(scaled, x, 2)
    assert not compiles(scaled, x, 2)


def test_flags_and_cores_are_in_the_key(monkeypatch):
    usual = toolchain.describe()
    monkeypatch.setenv("NUMHLO_CACHE_MB", "5")
    assert toolchain.describe() == usual
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    assert toolchain.describe() not in (usual, None)
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_to=somewhere")
    assert toolchain.describe() is None
    monkeypatch.undo()
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(999), raising=False)
    assert toolchain.describe() != usual


def test_code_that_changed_after_import_uses_no_cache(monkeypatch):
    monkeypatch.setattr(toolchain, "IMPORTED_AT", 0)
    assert toolchain._own_code.__wrapped__() is None


def test_a_damaged_entry_is_rebuilt(compiles):
    assert compiles(scaled, np.ones(2), 2)
    (entry,) = disk_cache.folder().glob("*.numhlo")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert compiles(scaled, np.ones(2), 2)
    assert not compiles(scaled, np.ones(2), 2)
    disk_cache.write(bytes.fromhex(entry.stem), b"[[], []]\nnot what XLA wrote")
    assert compiles(scaled, np.ones(2), 2)
    assert not compiles(scaled, np.ones(2), 2)


def test_a_folder_that_cannot_be_made_costs_only_speed(compiles, monkeypatch):
    monkeypatch.setenv("NUMHLO_CACHE", f"{__file__}/cache")
    assert compiles(scaled, np.ones(2), 2)
    assert compiles(scaled, np.ones(2), 2)


def test_a_loaded_program_calls_this_functions_callbacks(compiles):
    def chain(x, first, second):
        return numhlo.host_call(second, x, numhlo.host_call(first, x, x) + 1)

    assert compiles(chain, np.arange(3.0), np.sin, np.exp)
    compiles(chain, np.arange(3.0), np.exp, np.sin)
    assert not compiles(chain, np.arange(3.0), np.sin, np.exp)


def test_fingerprints():
    def digest(constant, swap=False, context=None):
        with Builder() as builder:
            x = builder.graph.add_param(Type(constant.shape, constant.dtype))
            builder.graph.results = [ops.constant(constant) - x if swap else x - ops.constant(constant)]
        return fingerprint(builder.graph, context)

    zeros, one_differs = np.zeros(5000), np.zeros(5000)
    one_differs[2500] = -0.0
    assert digest(zeros) == digest(zeros.copy())
    others = digest(one_differs), digest(zeros, swap=True), digest(zeros.astype(int)), digest(zeros, context=1)
    assert len({each.digest for each in (digest(zeros), *others)}) == 5
    assert digest(zeros, context=scaled) is None  # its name does not say what it does


PROGRAM = """
    import sys

    @numhlo.compile(strict=True)
    def work(small, large, total):
        solution = np.linalg.solve(small, small[0])
        print("solved", round(solution.sum(), 6))
        total += (large @ large[0]).sum()
        large[0] += np.random.rand()
        return solution * 2

    np.random.seed(0)
    total, large = numhlo.to_device(np.zeros(2)), np.ones((300, 300))
    solution = np.asarray(work(np.eye(3) + 1, large, total)).round(6)
    print(solution, total, large[0, 0], numhlo.compile(lambda a: (a @ a[0])[1])(np.ones((300, 300))))
    print("jax" in sys.modules, np.random.rand())
    print("jaxlib.mlir.ir" in sys.modules)
    if sys.argv[1:]:
        import jax.numpy as jnp

        assert jnp.linalg.solve(jnp.eye(2), jnp.ones(2)).sum() == 2 and total[0] + 1 == 90001
"""


def test_a_new_process_loads_programs_without_mlir_or_jax(tmp_path):
    script, cache = tmp_path / "program.py", tmp_path / "cache"
    racing = [start_script(script, text, NUMHLO_CACHE=cache) for text in (PROGRAM, None)]
    first, second = (output_of(process).splitlines() for process in racing)
    warm = run_script(script, None, "then jax", NUMHLO_CACHE=cache).splitlines()
    draws = np.random.RandomState(0).rand(2)
    expected = ["solved 1.0", f"[2. 0. 0.] [90000. 90000.] {1 + draws[0]} 300.0", f"False {draws[1]}"]
    assert first[:-1] == second[:-1] == warm[:-1] == expected
    assert warm[-1] == "False"
