"""`report` and `explain`."""

import numpy as np

import numhlo


def report(function, *args, **options):
    return numhlo.compile(function, **options).lower(*args).report()


def test_flops_by_line_and_memory():
    def layer(x, w):
        y = x @ w
        return np.tanh(y)

    found = report(layer, np.ones((64, 128), np.float32), np.ones((128, 256), np.float32))
    assert list(found.flops_by_line.values()) == [2 * 64 * 128 * 256, 64 * 256]
    assert (found.input_bytes, found.output_bytes) == (4 * 128 * (64 + 256), 4 * 64 * 256)
    assert found.temporary_bytes >= 0
    for part in (f"FLOPs: {found.flops:,}", "y = x @ w", "160 KiB of inputs", "Loops: none", "Donation: none"):
        assert part in found
    assert repr(found) == str(found)


def test_flops_of_other_operations():
    x = np.ones((16, 16))
    assert report(lambda x: x.sum(), x).flops == 256
    assert report(lambda x: np.fft.fft(x), x + 0j).flops == 5 * 256 * 4
    assert 16**3 // 3 <= report(lambda x: np.linalg.cholesky(x), x).flops < 16**3


def test_loops_and_callbacks():
    def f(x):
        while x.sum() < 100:
            for _ in range(50):
                x = np.sin(x) + x
            print(x)
        return x

    found = report(f, np.ones(10))
    assert [(loop.trips, loop.depth) for loop in found.loops] == [(None, 0), (50, 1)]
    assert found.loops[1].flops == 20
    assert 1000 <= found.flops < 1100
    assert [(call.name, call.in_loop) for call in found.callbacks] == [("print", True)]
    assert "one trip of each loop that has no limit" in found


def test_donation():
    def f(given, written, on_host):
        written += 1
        on_host += 1
        return given * 2

    x = np.ones(3)
    found = report(f, numhlo.to_device(x), numhlo.to_device(x), x, donate="given")
    assert (found.donated, found.updated, found.copied_back) == (["given"], ["written"], ["on_host"])
    assert "takes only `Array`s" in report(f, x, x.copy(), x.copy(), donate="given")
    assert x.tolist() == [1, 1, 1]


def test_a_call_that_must_raise_says_so():
    g = numhlo.compile(lambda a, b: a + b)
    for text in (g.explain(np.ones(2), np.ones(3)), g.lower(np.ones(2), np.ones(3)).report()):
        assert "always raises ValueError: operands could not be broadcast" in text


def test_explain_gives_the_new_value_and_a_remedy():
    g = numhlo.compile(lambda x: x)
    for size in (1, 2, 3):
        g(np.ones(size))
    assert "`x.shape` was (3,)\n`x.shape` keeps changing. Pad" in g.explain(np.ones(3))
