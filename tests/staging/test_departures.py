"""Corners of Python where an interpreter could quietly differ. Each is followed exactly, or refused."""

from __future__ import annotations

import collections
import copy
import fractions
import functools
import subprocess
import sys
import time
import types
import warnings

import numpy as np
import pytest
from oracle import assert_matches

import numhlo

TYPES = collections.Counter(["a", "b"])
MATRIX = np.ma.masked_array([1.0, 2.0])
LAZY = types.ModuleType("lazy")
LAZY.__getattr__ = lambda name: 3
CALLS = []
COUNTED = np.frompyfunc(lambda value: CALLS.append(value) or value, 1, 1)


class Scale:
    def __init__(self):
        self.factor = 2.0
        self.apply = self.scale

    def scale(self, x):
        return x * self.factor

    def __index__(self):
        return 1

    def __iter__(self):
        return iter([1.0])

    def __str__(self):
        return "scale"


class Positive(type):
    def __instancecheck__(cls, value):
        return value > 0


class PositiveNumber(metaclass=Positive):
    pass


class Failure(Exception):
    def __init__(self, code):
        super().__init__("failed", code)


def iterates_over_a_foreign_container(x):
    return "a" in TYPES, list(TYPES)


def compares_a_foreign_array(x):
    return bool((MATRIX == None).any()), bool(((1.0, 2.0) == MATRIX).all())  # noqa: E711, SIM300


def asks_whether_a_fraction_is_a_scalar(x, third=fractions.Fraction(1, 3)):
    return np.isscalar(third)


def uses_an_object_as_an_index(x):
    return [5, 6][Scale()]


def uses_an_object_as_a_bound(x):
    return len(range(Scale()))


def formats_an_object(x):
    return "%s" % Scale()  # noqa: UP031


def extends_a_list_by_an_object(x):
    items = [0.0]
    items += Scale()
    return items


def asks_for_the_class_of_a_method(x):
    return isinstance(Scale().scale, types.MethodType)


def asks_for_the_class_of_a_generator(x):
    return isinstance((v for v in x), types.GeneratorType)


def uses_an_instance_check(x):
    return isinstance(3, PositiveNumber)


def reads_from_a_metaclass(x):
    return len(Scale.__mro__), hasattr(Scale, "mro")


def reads_a_computed_module_attribute(x):
    return LAZY.size


def reads_a_wrapped_name(x):
    return functools.wraps(formats_an_object)(lambda: 0).__name__


def reads_rewritten_exception_arguments(x):
    try:
        raise Failure(3)
    except Failure as error:
        return error.args


def deep_copies_a_bound_method(x):
    original = Scale()
    twin = copy.deepcopy(original)
    original.factor = 5.0
    return twin.apply(x)


def resumes_an_iterator_after_a_break(x):
    limits = iter([0.0, 2.0, 4.0, 6.0])
    for limit in limits:
        if limit > x[0]:
            break
    return list(limits)


def breaks_out_of_a_map_with_effects(x):
    def visit(position):
        x[position] += 10
        return position

    for position in map(visit, [1, 2]):
        if position >= x[0]:
            break


def calls_a_ufunc_made_of_python(x):
    CALLS.clear()
    COUNTED(1)
    return len(CALLS)


def annotates_a_nested_function(x):
    def helper(value: NotImported) -> float:  # noqa: F821
        return value * (time.time() > 0)

    return helper(x)


class Lenient:
    def __init__(self, level):
        self.level = level

    @property
    def broken(self):
        raise AttributeError

    @property
    def high(self):
        if self.level < 2:
            raise AttributeError
        return True

    def __getattr__(self, name):
        return 5

    def __add__(self, other):
        return NotImplemented if self.level > 2 else 1


class Right:
    def __radd__(self, other):
        return 3


def falls_from_a_property_to_getattr(x):
    return Lenient(x[0]).broken


def falls_from_a_property_to_getattr_on_data(x):
    return Lenient(x[0]).high


def declines_an_operator_on_data(x):
    return Lenient(x[0]) + Right()


def compares_appended_arrays_by_identity(x):
    first, second = [], []
    for index in range(40):
        first.append(scaled := x * index)
        second.append(scaled)
    return first[-1] is second[-1]


def grows_a_dictionary_under_its_loop(x):
    table = {1: 1}
    for key in table:
        table[key + 1] = 2


def grows_a_built_list_under_its_loop(x):
    work = [x[0] + index for index in range(40)]
    for count, item in enumerate(work):
        if count < 2:
            work.append(item)
    return count


def changes_a_list_under_a_reversed_loop(x):
    items = [1, 2, 3]
    for item in reversed(items):
        items[0] += item
    return items


def sets_an_attribute_that_it_looked_for(x):
    made = Right()
    made.first = hasattr(made, "second")
    made.second = made.third = made.fourth = hasattr(made, "fourth") or hasattr(made, "third")
    return list(vars(made))


def searches_an_iterator(x):
    items = iter([1.0, 2.0, 3.0])
    return x[0] in items, list(items)


def zips_a_longer_map(x):
    seen = []
    list(zip(map(seen.append, x), range(2), strict=False))
    return seen


def names_no_class_in_a_handler(x):
    try:
        return x[0]
    except NotImported:  # noqa: F821
        return None


def enumerates_from_a_float(x):
    return list(enumerate(x, x[0]))


CASES = [
    value
    for value in list(globals().values())
    if isinstance(value, types.FunctionType) and value.__module__ == __name__
]


@pytest.mark.parametrize("function", CASES)
def test_follows_python_or_falls_back(function):
    with warnings.catch_warnings(action="ignore", category=numhlo.FallbackWarning):
        assert_matches(function, (np.ones(3),), (np.full(3, 3.0),), strict=False)


def test_loading_xla_leaves_the_random_stream_alone():
    script = "import numpy as np, numhlo; np.random.seed(0); numhlo.devices(); print(np.random.rand())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert float(printed) == np.random.RandomState(0).rand()
