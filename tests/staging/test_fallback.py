"""What cannot compile runs in Python, once, and says so. With `strict=True` it is an error, and nothing happens."""

import functools
import importlib
import itertools
import linecache
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo


def falls_back(function, *calls):
    with pytest.warns(numhlo.FallbackWarning) as caught:
        compiled = assert_matches(function, *calls, strict=False)
    assert len(caught) == 1
    assert compiled.cache_info().fallbacks == len(calls)
    return compiled, str(caught[0].message)


def reads_the_clock(x):
    x += 1
    return x * (time.time() > 0)


def test_warning_names_the_line_and_the_reason():
    _, message = falls_back(reads_the_clock, (np.ones(2),), (np.ones(2),))
    assert "`time.time` cannot be compiled" in message
    assert f"line {reads_the_clock.__code__.co_firstlineno + 2}, in reads_the_clock" in message


def test_strict_changes_nothing_and_shows_only_the_users_frames():
    x, g = np.ones(2), numhlo.compile(reads_the_clock, strict=True)
    for call in (g, g, g.lower):
        with pytest.raises(numhlo.TraceError, match="Call it outside") as caught:
            call(x)
        assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}
        assert traceback.extract_tb(caught.tb)[-1].line == "return x * (time.time() > 0)"
        assert caught.value.__context__ is None
    assert_close(np.ones(2), x)


def test_run_time_errors_show_the_users_line_and_numpys_message():
    def f(x, i):
        return x[i]

    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 2") as caught:
        numhlo.compile(f)(np.ones(2), np.array([0, 7]))
    assert [frame.line for frame in traceback.extract_tb(caught.tb)][1:] == ["return x[i]"]


def test_checks_can_be_dropped():
    def f(x, i):
        assert i < 2
        return x[i]

    assert "i32" not in str(numhlo.compile(f, checks=False).lower(np.ones(2), np.int64(1)).graph)


def smooth(x, passes=30):
    for _ in range(passes):
        x[1:-1] = (x[:-2] + x[2:]) / 2
    return x.sum()


def counts_values(x):
    counts = {}
    for value in x:
        counts[str(value)] = counts.get(str(value), 0) + 1
    for step in range(300):
        x[step % 4] += 0.01
        if x[0] > 3.5:
            return counts, step
    return counts, smooth(x), step


def test_loops_and_calls_around_a_refusal_are_compiled():
    compiled, _ = falls_back(counts_values, *((np.array([first, 2.0, 2.0, 7.0]),) for first in (1.0, 3.0, 1.5, 3.25)))
    assert compiled.cache_info().compilations == 2
    explanation = compiled.explain(np.ones(4))
    assert "the loop runs in Python. A key that changes" in explanation
    assert "the loop is compiled" in explanation
    assert "the call is compiled" in explanation


def halves(x):
    if len(x) < 3 or x.std() < 0.5:
        return [smooth(x.copy()), time.time() * 0]
    return halves(x[x < x.mean()]) + halves(x[x >= x.mean()])


def grows(x):
    while x.sum() < 40:
        x = (x + smooth(x.ravel().copy(), 3) / 8 + 1)[None]
    return x


class Ticketed:
    def __init__(self):
        self.tickets = itertools.cycle(range(100))

    def __eq__(self, other):
        return next(self.tickets) == next(other.tickets)

    def __call__(self, x, *, scale=2):
        for i in range(3):
            x[i] += next(self.tickets)
        return smooth(x) * scale


@pytest.mark.parametrize("function", [halves, grows])
def test_what_is_no_single_program(function):
    falls_back(function, (np.array([1.0, 8.0, 2.0, 9.0, 3.0]),), (np.array([4.0, 1.0, 2.0, 2.0, 6.0]),))


def test_no_effect_happens_twice(capsys):
    def f(rng, x):
        for _ in range(5):
            x += rng.random()
            print("drawn")
        return Ticketed()(x)

    falls_back(f, *((np.random.default_rng(1), np.zeros(4)) for _ in range(8)))
    assert capsys.readouterr().out.count("drawn") == 2 * 8 * 5


def test_a_function_passed_to_scipy_is_compiled():
    optimize = pytest.importorskip("scipy.optimize")

    def f(x):
        return optimize.bisect(lambda shift: smooth(x + shift) - 3, -9, 9)

    compiled, _ = falls_back(f, (np.arange(5.0),))
    assert compiled.cache_info().compilations == 1


def test_a_python_int_that_overflows():
    def f(x):
        product = 1
        for value in x:
            x[0] += 1
            product *= int(value)
        return product

    falls_back(f, (np.full(30, 9.0),))
    with pytest.raises(OverflowError, match="64 bits"):
        numhlo.compile(f, strict=True)(np.full(30, 9.0))


def test_floating_point_errors_that_raise():
    g = numhlo.compile(lambda x: 1 / x)
    assert g(np.zeros(1)) == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError), pytest.warns(numhlo.FallbackWarning):
        g(np.zeros(1))


def test_an_unknown_call_is_never_baked_in():
    tickets = itertools.count()
    with pytest.warns(numhlo.FallbackWarning):
        assert list(map(numhlo.compile(lambda _: next(tickets)), "abc")) == [0, 1, 2]


def test_no_source():
    _, message = falls_back(eval("lambda x: x + 1"), (np.ones(2),))
    assert "source of `<lambda>` is not available" in message


def test_a_file_edited_after_import(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_later.py").write_text("def f(x):\n    return x + 1\n")
    module = importlib.import_module("edited_later")
    (tmp_path / "edited_later.py").write_text("def f(x):\n    return x + 2\n")
    assert "changed after it was imported" in falls_back(module.f, (np.ones(2),))[1]


def test_a_notebook_cell(monkeypatch):
    """IPython keeps a cell's text in `linecache`, and compiles its statements one by one."""
    import ast

    text = "import numpy as np\n\ndef f(x):\n    return np.sum([v * 2 for v in x if v in {1, 2}])\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    namespace = {}
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), "<cell 1>", "exec"), namespace)
    assert_matches(namespace["f"], (np.arange(3.0),))


def test_lambdas_decorators_and_partials():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    first, second = (lambda x: x + 1), (lambda x: (lambda y: y * 3)(x))
    for function in (first, second, doubled(smooth), functools.partial(smooth, passes=2)):
        assert_matches(function, (np.arange(4.0) ** 2,))


def test_explain_gives_the_cause_of_each_compilation():
    g = numhlo.compile(smooth)
    for args in ((np.ones(4), 2), (np.ones(4), 3), (np.ones(5), 3)):
        g(*args)
    explanation = g.explain(np.ones(4), 2)
    for part in ("one program", "a compiled loop", "the first call", "passes == 2", "x.shape == (4,)"):
        assert part in explanation
    assert g.cache_info() == (3, 3, 0)


class Settings:
    pass


@pytest.mark.parametrize("holder", [lambda target: threading.local(), weakref.proxy])
def test_attributes_that_are_stored_elsewhere(holder):
    def scale(x):
        settings.factor = getattr(settings, "factor", 5.0) + 1
        return x * settings.factor

    target = Settings()
    settings = holder(target)
    settings.factor = 2.0
    with pytest.warns(numhlo.FallbackWarning, match="`settings` is of type"):
        assert numhlo.compile(scale)(np.ones(1)) == settings.factor == 3.0
