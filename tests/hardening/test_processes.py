"""Compiled functions in the children of `fork` and `spawn`."""

from processes import run_script

SCRIPT = """
    import multiprocessing, signal, threading, warnings
    from concurrent.futures import ProcessPoolExecutor

    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads

    def plain(a, count):
        count += numhlo.host_call(abs, 1.0, -1.0)
        return np.linalg.solve(np.sin(a @ a) + 9 * np.eye(len(a)), a[0]).sum() + np.cos(a).sum(0).max()

    compiled = numhlo.compile(plain, strict=True)

    def work(sizes):
        signal.alarm(500)
        before = np.asarray(count)[0]
        for size in sizes:
            a = np.full((size, size), 1 / size)
            np.testing.assert_allclose(float(compiled(a, count)), plain(a, np.zeros(1)))
        return float(np.asarray(count)[0] - before)

    def work_and_fork(sizes):
        return work(sizes), in_child("fork", work, sizes)

    def in_child(method, function, sizes):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            return pool.submit(function, sizes).result()

    count = numhlo.to_device(np.zeros(3000))
    if __name__ == "__main__":
        print(work([300]))
        thread = threading.Thread(target=compiled.cache.lock.acquire)  # as while it compiles
        thread.start(), thread.join()
        print(in_child("fork", work_and_fork, [300, 4, 300]), in_child("spawn", work, [300]), np.asarray(count)[0])
"""


def test_children_run_old_programs_and_compile_new_ones(tmp_path):
    printed = run_script(tmp_path / "children.py", SCRIPT, NUMHLO_CACHE=tmp_path / "cache")
    assert printed == "1.0\n(3.0, 3.0) 1.0 1.0\n"
