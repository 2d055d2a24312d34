"""The likeliest mistakes. Each message fits a screen, and gives the user's line, the cause and the remedy.

The line that a message must lead to ends in `# here`. An error that plain NumPy raises too keeps NumPy's words.
"""

import os
import re
import time
import traceback
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize

import numhlo
from numhlo import DonatedArrayError, TraceError, grad, to_device, vmap
from numhlo.errors import Location
from numhlo.program.tracing import trace_call
from numhlo.tracer.state import Experience

X = np.arange(4.0)
MISTAKES = {}
strict = numhlo.compile(strict=True)


def mistake(kind, cause, remedy=""):
    return lambda function: MISTAKES.setdefault(function.__name__, (function, kind, cause, remedy))


# What cannot be one program


@mistake(TraceError, "`time.time` cannot be compiled", "pass its result in")
def reading_the_clock():
    strict(lambda x: x * time.time())(X)  # here


@mistake(TraceError, "`os.environ.get` cannot be compiled", "pass its result in")
def reading_the_environment():
    strict(lambda x: x * float(os.environ.get("SCALE", "1")))(X)  # here


@mistake(TraceError, "it depends on the data", "from shapes")
def drawing_a_size():
    strict(lambda run: np.hanning(np.random.randint(3, 9)))(X)  # here


@mistake(TraceError, "A key that changes with the data must be", "not a text")
def keying_by_text():
    def label(x):
        found = {}
        for value in x:
            found[f"at {value}"] = 1  # here

    strict(label)(X)


@mistake(TraceError, "`scipy.integrate.solve_ivp` cannot be compiled with `dense_output`", "Leave out `dense_output`")
def asking_for_a_curve():
    strict(lambda x: scipy.integrate.solve_ivp(lambda t, y: y, (0, 1), x, rtol=0.1, dense_output=True))(X)  # here


@mistake(TraceError, "`scipy.optimize.bisect` cannot be compiled", "host_call")
def calling_a_solver():
    strict(lambda x: scipy.optimize.bisect(lambda t: t, -1, x[1]))(X)  # here


@mistake(TraceError, "open` cannot be compiled", "Call it outside")
def writing_a_file():
    def save(x):
        with open(os.devnull, "w") as file:  # here
            file.write(str(x))

    strict(save)(X)


@mistake(TraceError, "`breakpoint` cannot be compiled", "numhlo.debug.plain")
def setting_a_breakpoint():
    strict(lambda x: breakpoint())(X)  # here


@mistake(TraceError, "change on every trip", "before the loop")
def adding_an_axis_on_each_trip():
    def grow(x):
        while x.sum() < 40:  # here
            x = x[None] + 1
        return x

    strict(grow)(X)


@mistake(TraceError, "recursion on data", "shapes stay the same")
def recursing_on_data():
    def double(x, label=""):  # here
        return x if x.sum() > 50 else double(2 * x, label + "!")

    strict(double)(X)


@mistake(TraceError, "key that changes with the data must be a real number", "Use the number itself")
def keying_a_dictionary_by_data():
    strict(lambda x: {f"{x[0]}": 1})(X)  # here


@mistake(TraceError, "`names` is an array of dtype <U1", "Convert it")
def passing_strings():
    strict(lambda names: names == "a")(np.array(["a"]))  # here


@mistake(TraceError, "`x` is of type MaskedArray", "Convert it")
def passing_a_subclass():
    strict(lambda x: x + 1)(np.ma.array(X))  # here


@mistake(TraceError, "`values` has more than", "as an array")
def passing_a_long_list():
    strict(lambda values: sum(values))((1.0,) * 100_000)  # here


@mistake(TraceError, "source of `<lambda>` is not available", "in a file or a notebook")
def compiling_without_source():
    strict(eval("lambda x: x + 1"))(X)  # here


@mistake(TraceError, "`to_numpy`", "on the result after it")
def moving_arrays_inside():
    strict(lambda x: numhlo.to_numpy(x))(X)  # here


# What NumPy rejects too


@mistake(ValueError, "shapes (4,) (3,)")
def shapes_that_do_not_match():
    strict(lambda x: x + np.ones(3))(X)  # here


@mistake(IndexError, "index 9 is out of bounds for axis 0 with size 4")
def an_index_out_of_range():
    def pick(x, i):
        return x[i]  # here

    strict(pick)(X, np.int64(9))


@mistake(ValueError, "truth value of an array", "a.any() or a.all()")
def branching_on_an_array():
    strict(lambda x: x if x > 0 else -x)(X)  # here


@mistake(TypeError, "missing required argument: 'y'")
def a_missing_argument():
    strict(lambda x, y: x + y)(X)  # here


# Derivatives and vmap


@mistake(TraceError, "real scalar, but this one returns f64[4]", ".sum()")
def the_gradient_of_an_array():
    grad(lambda x: x * x)(X)  # here


@mistake(TraceError, "returns tuple", "has_aux=True")
def forgetting_has_aux():
    grad(lambda x: (x.sum(), x))(X)  # here


@mistake(TraceError, "returns NoneType", "`return`")
def forgetting_to_return():
    def loss(x):  # here
        x.sum()

    grad(loss)(X)


@mistake(UserWarning, "not floating point", "3.0")
def the_gradient_at_an_integer():
    grad(lambda x: x * x)(3)  # here


@mistake(TraceError, "0 positional arguments", "by position")
def differentiating_a_keyword():
    grad(lambda x: x.sum())(x=X)  # here


@mistake(TraceError, "No derivative is known", "custom_vjp")
def differentiating_a_host_call():
    grad(lambda x: numhlo.host_call(np.sum, x[0], x))(X)  # here


@mistake(TraceError, "backward rule of `total`", "a tuple")
def a_backward_rule_that_returns_no_tuple():
    @numhlo.custom_vjp
    def total(x):
        return x.sum()

    total.defvjp(lambda x: (x.sum(), x), lambda x, change: change * np.ones_like(x))  # here
    grad(total)(X)


@mistake(ValueError, "sizes are [3, 4]", "in_axes")
def mapping_over_unequal_sizes():
    vmap(lambda a, b: a + b)(X, X[:3])  # here


@mistake(ValueError, "0 dimensions", "None")
def mapping_over_a_scalar():
    vmap(lambda a, b: a + b)(X, 2.0)  # here


@mistake(TraceError, "written to state that they share", "Return the value")
def writing_shared_state_under_vmap():
    def keep(value):  # here
        last[0] = value

    last = np.zeros(1)
    vmap(keep)(X)


# Calling and donating


@mistake(DonatedArrayError, "was donated as `state`", "Use that call's result")
def using_a_donated_array():
    step, state = numhlo.compile(lambda state: state + 1, donate="state"), to_device(X)
    step(state)
    step(state)  # here


@mistake(DonatedArrayError, "`b` shares its buffer", "Pass a copy")
def donating_what_is_passed_twice():
    x = to_device(X)
    numhlo.compile(lambda a, b: a + b, donate="a")(x, x)  # here


@mistake(TypeError, "needs a function, not ndarray", "compile(f)(x)")
def compiling_a_result():
    numhlo.compile(np.sin(X))  # here


@mistake(numhlo.RecompilationWarning, "`x.shape` keeps changing", "Pad the arrays")
def a_new_shape_on_every_call():
    spectrum = numhlo.compile(lambda x: np.fft.fft(x))
    for size in range(1, 11):
        spectrum(np.ones(size))  # here


@mistake(numhlo.RecompilationWarning, "applied to it again for each call", "outside the loop")
def compiling_inside_a_loop():
    for _ in range(10):
        numhlo.compile(lambda x: x)(X)  # here


@mistake(TraceError, "outside the call that made it. It was made here", "Return it")
def using_a_tracer_after_its_trace():
    def f(x):
        y = np.sin(x)  # here
        return y

    trace_call(f, (X,), {}, Experience(), True).result + 1


@pytest.mark.parametrize("name", MISTAKES)
def test_message(name):
    function, kind, cause, remedy = MISTAKES[name]
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if issubclass(kind, Warning):
            function()
            (warning,) = (each for each in warned if each.category is kind)
            message, shown = str(warning.message), warnings.formatwarning("", kind, warning.filename, warning.lineno)
        else:
            with pytest.raises(kind) as caught:
                function()
            message = str(caught.value)
            shown = "".join(traceback.format_exception(kind, caught.value, caught.tb.tb_next))
    assert cause in message
    assert remedy in message
    assert "# here" in shown
    assert len(message) < 700
    assert shown.count("\n") <= 24
    assert not re.search(r"stablehlo|mlir|jaxlib|numhlo/staging|numhlo/tracer", shown, re.IGNORECASE)


@pytest.mark.parametrize("use", [float, np.asarray, np.sum, lambda x: 2 * x, lambda x: np.stack([X, x]), strict(abs)])
def test_every_use_of_an_escaped_tracer_says_where_it_came_from(use):
    def f(x, scale):
        return np.cos(x), x, scale

    made, argument, number = trace_call(f, (X, 2.0), {}, Experience(), True).result
    for tracer, origin in ((made, "return np.cos"), (argument, "stood for `x`"), (number, "stood for `scale`")):
        with pytest.raises(TraceError, match=origin):
            use(tracer)


def test_a_refusal_inside_a_library_shows_the_users_line():
    inner = [Location(f"/env/site-packages/tables/part_{k}.py", 1, "f") for k in range(6)]
    message = str(TraceError("No.", "", (Location("model.py", 7, "fit"), *inner)))
    assert message.startswith("This use of tables cannot be compiled")
    assert '"model.py", line 7' in message and "part_5" in message and "part_4" not in message


def test_a_negative_power_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        assert strict(lambda x: x**-1)(np.array([1.0, 2.0])).tolist() == [1, 0.5]
