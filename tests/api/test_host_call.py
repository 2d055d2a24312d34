"""Where each value of `host_call`'s result goes."""

import types

import pytest

import numhlo

PAIR = (0.0, 0.0)


@pytest.mark.parametrize(
    ("model", "result", "expected"),
    [
        ({"a": 0.0, "b": 0.0}, {"b": 2.0, "a": 1.0}, {"a": 1.0, "b": 2.0}),
        (types.SimpleNamespace(a=0.0, b=0.0), (1.0, 2.0), types.SimpleNamespace(a=1.0, b=2.0)),
        ([PAIR, PAIR], [(1.0, 2.0)] * 2, [(1.0, 2.0)] * 2),
    ],
)
def test_names_are_matched_and_shared_models_are_not_confused(model, result, expected):
    def f(model):
        return numhlo.host_call(make, model)

    def make():
        return result

    assert f(model) == numhlo.compile(f, strict=True)(model) == expected
