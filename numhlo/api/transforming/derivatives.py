"""`grad`, `value_and_grad`, `jvp`, `vjp`, `jacobian` and `hessian`.

They are plain Python that the interpreter can run, so they work the same inside `compile`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numhlo.api.transforming import differentiation, pullbacks
from numhlo.api.transforming.common import transformed


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `f`'s result and its gradient with respect to the arguments at `argnums`.

    `f` returns a real scalar or, with `has_aux`, a pair of one and anything else. A gradient has the structure of its
    argument, with None for leaves that are not floating point.
    """

    def value_and_gradient(*args: object, **kwargs: object) -> Any:
        return differentiation.value_and_gradient(f, argnums, has_aux, args, kwargs)

    return transformed(value_and_gradient, f)


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, but the function returns only the gradient or, with `has_aux`, the pair (gradient, aux)."""

    def gradient(*args: Any, **kwargs: Any) -> object:
        result, gradients = differentiation.value_and_gradient(f, argnums, has_aux, args, kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return transformed(gradient, f)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`f(*primals)`, its derivative in the direction `tangents` and, with `has_aux`, the auxiliary result.

    `tangents` has the structure of `primals`. None stands for zeros, and suits leaves that are not floating point.
    """

    def with_tangent(primals: Sequence[object], tangents: Sequence[object]) -> object:
        return differentiation.value_and_tangent(f, has_aux, primals, tangents)

    return transformed(with_tangent, f)(primals, tangents)


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`f(*primals)`, its pullback and, with `has_aux`, the auxiliary result.

    The pullback maps a cotangent of the result to a tuple with one for each primal. It does not run `f` again.
    """

    def forward(*primals: object) -> Any:
        return pullbacks.value_and_residuals(f, has_aux, primals)

    def backward(residuals: Any, cotangent: object) -> object:
        return pullbacks.pull(residuals, cotangent)

    def pullback(cotangent: object) -> Any:
        return compiled_backward(residuals, cotangent)

    result, aux, residuals = transformed(forward, f)(*primals)
    compiled_backward = transformed(backward, f)
    return (result, pullback, aux) if has_aux else (result, pullback)


def jacobian(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns all derivatives of `f`'s result or, with `has_aux`, the pair (Jacobian, aux).

    It has the structure of the result, with that of the argument at each leaf. A block's axes are those of the result's
    leaf and then those of the argument's. Forward mode is used unless the result has fewer elements than the argument.
    """

    def jacobian_of(*args: object, **kwargs: object) -> object:
        return differentiation.jacobian(f, argnums, has_aux, args, kwargs)

    return transformed(jacobian_of, f)


def hessian(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The Jacobian of the Jacobian."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
