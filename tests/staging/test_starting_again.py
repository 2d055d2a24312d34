"""A call that meets what its program cannot hold goes on in Python or a larger program, with each effect once."""

import contextlib
import io
import logging
import random
import sys
import threading
import warnings
from warnings import warn

import numpy as np
import pytest
from oracle import assert_close

import numhlo
from numhlo import thresholds
from numhlo.staging.effects import redo

pytestmark = pytest.mark.filterwarnings("ignore::numhlo.FallbackWarning")
LOG = logging.getLogger("tests.starting_again")


def factorial(n):
    product = 1
    for k in range(1, n):
        product *= k
    return product


def halvings(x):
    """Its list outgrows the first room, and for a large `x` the second too."""
    seen = []
    while x > 1:
        x = x - 1
        seen.append(x)
    return np.array(seen).sum()


def both_ways(f, scenario, **options):
    """The scenario must give the same, and show the same, with `f` and with its compiled form."""
    outcomes, compiled = [], numhlo.compile(f, **options)
    for function in (f, compiled):
        with contextlib.redirect_stdout(io.StringIO()) as out:
            outcomes.append((scenario(function), out.getvalue(), vars(out)))
    assert_close(*outcomes)
    assert not redo.CREDITS
    return compiled


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_is_rewound(make):
    def f(rng, n):
        total = 0.0
        for k in range(n):
            total += rng.random() * 8**k
        return total

    def scenario(g):
        rng = make(0)
        return g(rng, 1), g(rng, 40), g(rng, 50), rng.random()

    assert both_ways(f, scenario).cache_info().fallbacks == 2


def test_the_global_streams_are_rewound():
    def f(drive):
        times = []
        for t in range(100):
            if np.random.normal() + random.gauss(0, 1) + drive > 50:
                times.append(t)
        return np.array(times)

    def scenario(g):
        np.random.seed(1)
        random.seed(1)
        return g(0.0), g(50.0), np.random.normal(), random.gauss(0, 1)

    assert both_ways(f, scenario).cache_info().fallbacks == 1


def reseeded():
    np.random.seed()
    return np.random


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random, reseeded])
def test_a_generator_with_no_seed_repeats_what_was_shown(make, capsys):
    def f(n):
        drawn = make().random()
        print(drawn)
        return drawn, factorial(n)

    g = numhlo.compile(f)
    drawn = [g(n)[0] for n in (40, 41)]
    assert capsys.readouterr().out.split() == list(map(str, drawn))
    assert drawn[0] != drawn[1]
    assert g.cache_info().compilations


def test_output_is_shown_once(caplog):
    class Shouter:
        def __init__(self, n):
            print("made", n, sep="-", end="!\n")

    def f(n, stream):
        Shouter(n)
        print()
        product = 1
        for k in range(1, n):
            product *= k
            print(k, product, file=stream)
            stream.write(f"{k}\n")
            LOG.info("trip %d", k)
            LOG.debug("hidden")
            logging.warning("root %d", k)
            warn(f"at {k % 3}", stacklevel=1)
        print("done")
        return product

    def scenario(g):
        caplog.clear()
        stream = io.StringIO()
        with caplog.at_level(logging.INFO), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            results = g(35, stream), g(5, stream), g(40, stream)
        shown = [str(each.message) for each in caught if each.category is UserWarning]
        return results, stream.getvalue(), [(each.getMessage(), each.funcName) for each in caplog.records], shown

    assert both_ways(f, scenario).cache_info().fallbacks == 2
    assert "handle" not in vars(LOG)


def test_other_threads_lose_no_output():
    class Crowded(io.StringIO):
        def flush(self):
            other = threading.Thread(target=self.write, args=("other\n",))
            other.start()
            other.join()
            self.flushes = getattr(self, "flushes", 0) + 1

    def f(n, stream):
        for k in range(3):
            print("mine", k, file=stream, flush=True)
        return factorial(n)

    stream = Crowded()
    assert numhlo.compile(f)(40, stream) == factorial(40)
    lines = stream.getvalue().splitlines()
    assert [line for line in lines if line != "other"] == ["mine 0", "mine 1", "mine 2"]
    assert lines.count("other") == stream.flushes > 3


def test_a_stream_with_no_attributes_of_its_own():
    shown = []

    class Sink:
        __slots__ = ()

        def write(self, text):
            shown.append(text)

    def f(n, sink):
        print("start", file=sink)
        return factorial(n)

    assert numhlo.compile(f)(40, Sink()) == factorial(40)
    assert shown == ["start", "\n"]


def test_the_second_attempt_may_raise():
    def f(n, x):
        print("start")
        x[0] += 1
        if factorial(n) > 10**30:
            raise KeyError("too large")

    def scenario(g):
        x = np.zeros(1)
        with pytest.raises(KeyError, match="too large"):
            g(40, x)
        print("after")
        return x

    both_ways(f, scenario)


def test_several_overflows_in_one_call():
    @numhlo.compile
    def inner(rng, n):
        print("inner", rng.integers(100))
        return factorial(n)

    def f(rng, x, n):
        print("first", rng.integers(100))
        total = halvings(x)
        for k in range(40):
            print("trip", k, rng.integers(100))
        large = inner(rng, n)
        total += halvings(x / 2)
        return total, large, inner(rng, n + 1)

    both_ways(f, lambda g: g(np.random.default_rng(0), np.float64(10_000), 40))


def test_a_list_outgrows_its_room_in_a_strict_function():
    def f(rng, x, counter):
        print("start", rng.integers(100))
        counter += 1
        return halvings(x + rng.random())

    def scenario(g):
        rng, counter = np.random.default_rng(0), numhlo.to_device(np.zeros(3))
        return float(g(rng, np.float64(90_000), counter)), np.asarray(counter), rng

    assert both_ways(f, scenario, strict=True).cache_info().compilations == 3


def test_the_parts_of_a_fallback():
    def part(rng, n):
        print("part", rng.integers(100))
        return factorial(n)

    def f(rng, n):
        sys.getrefcount(n)
        product = 1
        for k in range(1, n):
            print(k, rng.integers(100))
            product *= k
        return product, part(rng, n), part(rng, 5)

    compiled = both_ways(f, lambda g: [g(np.random.default_rng(0), n) for n in (40, 5, 41)])
    assert compiled.cache_info().compilations >= 2


@pytest.mark.parametrize("memory", [thresholds.RECORD_BYTES, 2000])
def test_host_calls_are_made_once(memory, monkeypatch):
    monkeypatch.setattr(thresholds, "RECORD_BYTES", memory)
    calls, reused = [], np.zeros(2)

    def measure(k, own):
        calls.append(k)
        if k == 7:
            raise LookupError(k)
        reused[:] = np.random.random(), own.random()
        return reused

    def f(n):
        total, product, own = np.zeros(2), 1, np.random.default_rng(5)
        for k in range(1, n):
            product *= k
            numhlo.host_call(calls.append, None, -k)
            with contextlib.suppress(LookupError):
                total += numhlo.host_call(measure, total, k, own) * np.random.random() + own.random()
        return total, product

    def scenario(g):
        calls.clear()
        np.random.seed(0)
        return g(40), calls.copy(), np.random.random()

    assert both_ways(f, scenario).cache_info().compilations


@pytest.mark.parametrize("size", [8, 5000])
@pytest.mark.parametrize("donate", [(), "whole"])
def test_arrays_are_written_once(size, donate):
    def f(whole, window, scattered, looped, small, n):
        whole *= 2
        window[n % 4] += 1
        window[2:5] += 1
        np.add.at(scattered, np.array([1, 1, n % 8]), 1)
        for each in small:
            each += 1
        for k in range(n):
            looped[k % 8] += 1
        return whole + factorial(n) % 7

    def scenario(g):
        arrays = [numhlo.to_device(np.ones(size)) for _ in range(4)]
        small = [numhlo.to_device(np.ones(2)) for _ in range(6)]
        for n in (5, 40, 6):
            arrays[0] = g(*arrays, small, n)
        return list(map(np.asarray, arrays + small))

    assert both_ways(f, scenario, donate=donate).cache_info().fallbacks == 1


def test_progress_bars():
    tqdm = pytest.importorskip("tqdm").tqdm

    def f(n, outer, screen):
        for _ in tqdm(range(3), desc="short", file=screen, position=0, mininterval=99):
            tqdm.write("note", file=screen)
        product = 1
        for k in tqdm(range(1, n), desc="long", file=screen, position=0, mininterval=99):
            product *= k
            outer.update(1)
        return product

    screen = io.StringIO()
    with tqdm(file=io.StringIO()) as outer:
        assert numhlo.compile(f)(40, outer, screen) == factorial(40)
        assert outer.n == 39
    lines = [line.split("\r")[-1] for line in screen.getvalue().split("\n")[:-1]]
    assert [line.partition("|")[0] for line in lines] == ["note"] * 3 + ["short: 100%", "long: 100%"]
    assert not redo.CREDITS


def test_a_program_that_always_ends_in_python_is_spared(monkeypatch):
    abandoned, abandon = [], redo.Journal.abandon
    monkeypatch.setattr(redo.Journal, "abandon", lambda self: abandoned.append(abandon(self)))

    def f(rng, k):
        return rng.random() * 2 ** int(k)

    g, rng = numhlo.compile(f), np.random.default_rng(0)
    for _ in range(200):
        g(rng, np.int64(-1))
    assert len(abandoned) < 20
    for _ in range(200):
        g(rng, np.int64(1))
    before = g.cache_info().fallbacks
    g(rng, np.int64(1))
    assert g.cache_info().fallbacks == before


def test_a_strict_function_raises_where_it_needs_python(capsys):
    def f(n):
        print("start")
        return factorial(n)

    with pytest.raises(OverflowError, match="64 bits"):
        numhlo.compile(f, strict=True)(40)
    print("after")
    assert capsys.readouterr().out == "start\nafter\n"
